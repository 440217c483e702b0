"""Damiao MIT command and feedback frames: bit fields of one big-endian 64-bit word."""

from collections import namedtuple

from libc.math cimport fmax, fmin, isfinite
from libc.stdint cimport uint64_t

from drivers.yam.model import MOTOR_TYPES

Feedback = namedtuple("Feedback", "motor_id status position velocity torque temp_mos temp_coil")


def encode_command(
    str motor_type, double position, double velocity, double kp, double kd, double torque
):
    """The 8 bytes that ask for `kp * (position - p) + kd * (velocity - v) + torque`."""
    cdef Ranges ranges = ranges_of(motor_type)
    cdef Command command = Command(position, velocity, kp, kd, torque)
    cdef byte[8] data
    if not pack(&ranges, &command, data):
        raise ValueError(f"a motor command must be finite, not {command}")
    return data[:8]


def decode_feedback(str motor_type, const byte[::1] data not None):
    """A motor's answer, in rad, rad/s, N·m and °C."""
    cdef Ranges ranges = ranges_of(motor_type)
    if len(data) != 8:
        raise ValueError(f"a feedback frame has 8 bytes, not {len(data)}")
    return Feedback(**unpack(&ranges, &data[0]))


cdef Ranges ranges_of(str motor_type) except *:
    if motor_type not in MOTOR_TYPES:
        raise ValueError(f"unknown motor {motor_type!r}; there are {', '.join(MOTOR_TYPES)}")
    position, velocity, torque = MOTOR_TYPES[motor_type]
    return Ranges(position, velocity, torque)


cdef bint pack(const Ranges* ranges, const Command* command, byte* data) noexcept nogil:
    """False, with nothing written, if a value is not finite."""
    if not (
        isfinite(command.position) and isfinite(command.velocity) and isfinite(command.torque)
        and isfinite(command.kp) and isfinite(command.kd)
    ):
        return False
    cdef uint64_t word = (
        code(command.position, -ranges.position, ranges.position, 0xFFFF) << 48
        | code(command.velocity, -ranges.velocity, ranges.velocity, 0xFFF) << 36
        | code(command.kp, 0, 500, 0xFFF) << 24
        | code(command.kd, 0, 5, 0xFFF) << 12
        | code(command.torque, -ranges.torque, ranges.torque, 0xFFF)
    )
    cdef int i
    for i in range(8):
        data[i] = <byte>(word >> (56 - 8 * i))
    return True


cdef Reading unpack(const Ranges* ranges, const byte* data) noexcept nogil:
    return Reading(
        motor_id=data[0] & 0xF,
        status=data[0] >> 4,
        position=value(data[1] << 8 | data[2], ranges.position, 0xFFFF),
        velocity=value(data[3] << 4 | data[4] >> 4, ranges.velocity, 0xFFF),
        torque=value((data[4] & 0xF) << 8 | data[5], ranges.torque, 0xFFF),
        temp_mos=data[6],
        temp_coil=data[7],
    )


cdef inline uint64_t code(double x, double low, double high, int top) noexcept nogil:
    # The vendor's order of operations; any other can be one count off.
    return <uint64_t>((fmin(fmax(x, low), high) - low) * top / (high - low))


cdef inline double value(int count, double limit, int top) noexcept nogil:
    return count * (2 * limit) / top - limit
