"""An upright arm's mechanics: the torques that hold it still, and the space that it takes."""

import numpy as np

from libc.math cimport cos, sin

from drivers.yam._table cimport RT_MAX_SPHERES

from drivers.yam.model import GRASP_POINT, GRAVITY
from drivers.yam.spec import ArmSpec

cdef struct Frame:
    Vector origin, x, y, z

cdef Vector grasp_point = vector(GRASP_POINT)
cdef double gravity = GRAVITY


def gravity_torque(q, gripper="linear_4310", model="yam"):
    """Six torques in N·m for six angles in rad, with closed fingers, before the gravity factors."""
    cdef const double[::1] angles = np.ascontiguousarray(q, dtype=np.float64)
    cdef double[LINKS] torques
    if len(angles) != LINKS:
        raise ValueError(f"an arm has 6 angles, not {len(angles)}")
    cdef Mechanics arm = mechanics_of(ArmSpec(model, gripper))
    holding_torques(&arm, &angles[0], 0, torques)
    return np.array(torques)


def grasp_frames(const double[:, ::1] poses, spec):
    """For each row that begins with six angles: the grasp point, then the hand's x, y and z axes."""
    if poses.shape[1] < LINKS:
        raise ValueError(f"an arm has 6 angles, not {poses.shape[1]}")
    frames = np.empty((len(poses), 4, 3))
    cdef double[:, :, ::1] out = frames
    cdef Mechanics arm = mechanics_of(spec)
    cdef Frame frame
    cdef int row, link
    for row in range(len(poses)):
        frame = mounted(Base(0, 0, 0, 0))
        for link in range(LINKS):
            frame = next_frame(frame, &arm.links[link], poses[row, link])
        frame.origin = placed(frame, frame.origin, grasp_point)
        (<Frame*> &out[row, 0, 0])[0] = frame
    return frames


cdef void holding_torques(
    const Mechanics* arm, const double* angles, double payload_kg, double* torques
) noexcept nogil:
    cdef const Link* links = &arm.links[0]
    cdef Vector[LINKS] up  # in each link's frame
    cdef Vector direction = Vector(0, 0, gravity)
    cdef int i
    for i in range(LINKS):
        direction = up[i] = rotated(direction, links[i].axis, -angles[i])

    # Of all that the joint carries, in its link's frame.
    cdef Vector moment = plus(Vector(0, 0, 0), payload_kg, grasp_point)
    cdef double mass = payload_kg
    for i in reversed(range(LINKS)):
        moment = plus(moment, 1, links[i].moment)
        mass += links[i].mass
        torques[i] = dot(links[i].axis, cross(moment, up[i]))
        moment = plus(rotated(moment, links[i].axis, angles[i]), mass, links[i].origin)


cdef int cover_arm(
    const Mechanics* arm, const Base* base, const double* angles, rt_sphere* spheres
) noexcept nogil:
    cdef const Ball* balls = &arm.balls[0]
    cdef Frame frame = mounted(base[0])
    cdef Vector centre
    cdef int i, link = -1
    for i in range(arm.ball_count):
        while link < balls[i].link:
            link += 1
            frame = next_frame(frame, &arm.links[link], angles[link])
        centre = placed(frame, frame.origin, balls[i].centre)
        spheres[i] = rt_sphere(centre.x, centre.y, centre.z, balls[i].radius)
    return arm.ball_count


cdef inline Frame mounted(Base base) noexcept nogil:
    cdef double sine = sin(base.yaw), cosine = cos(base.yaw)
    return Frame(
        Vector(base.x, base.y, base.z), Vector(cosine, sine, 0), Vector(-sine, cosine, 0), Vector(0, 0, 1)
    )


cdef inline Frame next_frame(Frame parent, const Link* link, double angle) noexcept nogil:
    cdef Vector axis = placed(parent, Vector(0, 0, 0), link.axis)
    return Frame(
        placed(parent, parent.origin, link.origin),
        rotated(parent.x, axis, angle),
        rotated(parent.y, axis, angle),
        rotated(parent.z, axis, angle),
    )


cdef inline Vector placed(Frame frame, Vector start, Vector v) noexcept nogil:
    return plus(plus(plus(start, v.x, frame.x), v.y, frame.y), v.z, frame.z)


cdef inline Vector rotated(Vector v, Vector axis, double angle) noexcept nogil:
    cdef Vector across = cross(axis, v)
    return plus(plus(v, sin(angle), across), 1 - cos(angle), cross(axis, across))


cdef inline Vector plus(Vector a, double factor, Vector b) noexcept nogil:
    return Vector(a.x + factor * b.x, a.y + factor * b.y, a.z + factor * b.z)


cdef inline Vector cross(Vector a, Vector b) noexcept nogil:
    return Vector(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


cdef inline double dot(Vector a, Vector b) noexcept nogil:
    return a.x * b.x + a.y * b.y + a.z * b.z


cdef Vector vector(xyz):
    return Vector(xyz[0], xyz[1], xyz[2])


cdef Mechanics mechanics_of(spec) except *:
    cdef Mechanics arm
    for i, body in enumerate(spec.links):
        moment = body.mass * np.array(body.centre)
        arm.links[i] = Link(vector(body.origin), vector(body.axis), vector(moment), body.mass)
    cdef Link* hand = &arm.links[LINKS - 1]
    for finger in spec.gripper.fingers:
        hand.moment = plus(hand.moment, finger.mass, vector(np.add(finger.origin, finger.centre)))
        hand.mass += finger.mass
    cover = spec.cover
    arm.ball_count = len(cover)
    assert arm.ball_count <= RT_MAX_SPHERES
    for i, sphere in enumerate(cover):
        arm.balls[i] = Ball(sphere.link, vector(sphere.centre), sphere.radius)
    return arm
