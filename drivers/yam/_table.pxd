cdef extern from "driver.h":
    const char* RT_DRIVER_CAPSULE
    enum:
        RT_MAX_SPHERES
    ctypedef struct rt_feedback:
        double position, velocity, torque, temperature_c, time_s, target
        int status, healthy, loose
    ctypedef struct rt_target:
        double position, velocity
    ctypedef struct rt_sphere:
        double x, y, z, radius
    ctypedef struct rt_driver:
        void* context
        int joints
        void (*read)(void*, double, rt_feedback*) noexcept nogil
        int (*write)(void*, double, const rt_target*) noexcept nogil
        int (*cover)(void*, const double*, rt_sphere*) noexcept nogil
