ctypedef unsigned char byte

cdef struct Ranges:
    double position, velocity, torque

cdef struct Command:
    double position, velocity, kp, kd, torque

cdef struct Reading:
    int motor_id, status
    double position, velocity, torque
    int temp_mos, temp_coil

cdef Ranges ranges_of(str motor_type) except *
cdef bint pack(const Ranges* ranges, const Command* command, byte* data) noexcept nogil
cdef Reading unpack(const Ranges* ranges, const byte* data) noexcept nogil
