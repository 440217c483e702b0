from drivers.yam._table cimport RT_MAX_SPHERES, rt_sphere

cdef enum:
    LINKS = 6

cdef struct Base:
    double x, y, z, yaw

cdef struct Vector:
    double x, y, z

cdef struct Link:
    Vector origin, axis
    Vector moment  # mass times centre of mass
    double mass

cdef struct Ball:
    int link
    Vector centre
    double radius

cdef struct Mechanics:
    Link[LINKS] links
    Ball[RT_MAX_SPHERES] balls  # in the order of their links
    int ball_count

cdef Mechanics mechanics_of(spec) except *
cdef void holding_torques(
    const Mechanics* arm, const double* angles, double payload_kg, double* torques
) noexcept nogil
cdef int cover_arm(
    const Mechanics* arm, const Base* base, const double* angles, rt_sphere* spheres
) noexcept nogil
