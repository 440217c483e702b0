"""Damiao status codes, special frames and register frames. None is used inside the tick."""

import struct
from enum import IntEnum

REGISTER_ID = 0x7FF
DISABLED, ENABLED, TIMED_OUT = 0x0, 0x1, 0xD
STATUS_NAMES = {
    DISABLED: "disabled",
    ENABLED: "enabled",
    0x8: "over-voltage",
    0x9: "under-voltage",
    0xA: "over-current",
    0xB: "MOSFET too hot",
    0xC: "coil too hot",
    TIMED_OUT: "communication lost",
    0xE: "overload",
}


class Special(IntEnum):
    CLEAR_ERROR = 0xFB
    ENABLE = 0xFC
    DISABLE = 0xFD
    SET_ZERO = 0xFE  # overwrites the calibration: the driver never sends it

    @property
    def data(self) -> bytes:
        return b"\xff" * 7 + bytes([self])


class Operation(IntEnum):
    READ = 0x33
    WRITE = 0x55
    SAVE = 0xAA
    REFRESH = 0xCC  # asks for feedback without commanding


class Register(IntEnum):
    REPLY_ID = 7
    TIMEOUT = 9  # in ticks of 50 µs; 0 turns it off
    CONTROL_MODE = 10  # 1 is MIT
    GEAR_RATIO = 20
    POSITION_RANGE = 21
    VELOCITY_RANGE = 22
    TORQUE_RANGE = 23


INTEGER_REGISTERS = {7, 8, 9, 10, 13, 14, 15, 16, 35, 36}


def describe_status(status: int) -> str:
    return f"motor status {status:X}, {STATUS_NAMES.get(status, 'unknown fault')}"


def register_frame(motor_id: int, operation: int, register: int = 0, value: float = 0) -> bytes:
    return _layout(register).pack(motor_id, operation, register, value)


def register_value(data: bytes) -> float:
    value: float = _layout(data[3]).unpack(data)[3]
    return value


def _layout(register: int) -> struct.Struct:
    return struct.Struct("<HBBI" if register in INTEGER_REGISTERS else "<HBBf")
