"""A Damiao motor as its frames show it. It packs bits by itself, so that it checks the driver."""

import math

from drivers.sim.scene import DRIVES
from drivers.sim.world import World
from drivers.yam.gripper import GRIPPER, MOTORS
from drivers.yam.protocol import (
    DISABLED,
    ENABLED,
    TIMED_OUT,
    Operation,
    Register,
    Special,
    register_frame,
    register_value,
)
from rtcore.config import SimConfig

TIMEOUT_TICK_S = 50e-6
ROOM_C, TRIP_C = 30.0, 100.0
RATED_RISE_C = 45.0  # steady state above the room at the rated torque; an assumption
# Measured on a DM4310 stalled at 7.7 N·m. The thermal time constant is fitted to reproduce it.
STALL_TORQUE_NM, STALL_START_C, STALL_END_C, STALL_DURATION_S = 7.7, 43.0, 65.0, 5.0
STALL_STEADY_C = ROOM_C + RATED_RISE_C * (STALL_TORQUE_NM / DRIVES["DM4310"].rated_torque_nm) ** 2
THERMAL_TIME_CONSTANT_S = STALL_DURATION_S / math.log(
    (STALL_STEADY_C - STALL_START_C) / (STALL_STEADY_C - STALL_END_C)
)
COIL_TOO_HOT = 0xC
WIDE_OPEN_RAD = 0.001  # three codes, or 0.00015 of the stroke


class EmulatedMotor:
    def __init__(self, world: World, actuator: int, config: SimConfig) -> None:
        arm, index = world.arms[actuator // MOTORS], actuator % MOTORS
        self.id, drive = index + 1, DRIVES[arm.spec.joints[index].motor]
        self.registers: dict[int, float] = {
            Register.REPLY_ID: self.id + 0x10,
            Register.TIMEOUT: 8000,
            Register.CONTROL_MODE: 1,
            Register.GEAR_RATIO: drive.gear_ratio,
            Register.POSITION_RANGE: 12.5,
            Register.VELOCITY_RANGE: drive.velocity_range,
            Register.TORQUE_RANGE: drive.torque_range,
        }
        self.offset = 0.0  # added to the joint's angle: whole turns after power-on, or a set zero
        self.timeout_at = math.inf
        self.temperature_c = ROOM_C
        self.answers = True
        self.widest = math.inf  # of a gripper's commands, which open it by turning back
        self._arm = arm.side if index == GRIPPER else None
        self._rated_nm = drive.rated_torque_nm
        self._world, self._actuator = world, actuator
        self._idle_damping = drive.winding_damping_nm_s if config.winding_damping else 0.0
        self._steady_state_error_rad = (*config.steady_state_error_rad, 0.0)[index]
        self._unanswered_frames = config.unanswered_frames
        self.stop(DISABLED)

    @property
    def reply_id(self) -> int:
        return int(self.registers[Register.REPLY_ID])

    def stop(self, status: int = TIMED_OUT) -> None:
        """Leave the enabled state. Any status but DISABLED stays until it is cleared."""
        self.status = status
        self.timeout_at = math.inf
        self._world.drive(self._actuator, 0, 0, self._idle_damping)

    def heat(self, seconds: float) -> None:
        """The coil heats with the square of the torque, and trips the motor when too hot."""
        load = self._world.torques.item(self._actuator) / self._rated_nm
        settled_c = ROOM_C + RATED_RISE_C * load * load * (self.status == ENABLED)
        self.temperature_c += (settled_c - self.temperature_c) * seconds / THERMAL_TIME_CONSTANT_S
        if self.temperature_c >= TRIP_C and self.status == ENABLED:
            self.stop(COIL_TOO_HOT)

    def on_command(self, data: bytes) -> bytes | None:
        """Answer a frame to this motor's own id."""
        frame_type = None
        if data[:7] == b"\xff" * 7 and Special.CLEAR_ERROR <= data[7] <= Special.SET_ZERO:
            self._on_special(Special(data[7]))
            frame_type = Special(data[7]).name.lower()
        elif self.status == DISABLED:
            frame_type = "command_while_disabled"
        elif self.status == ENABLED and self.registers[Register.CONTROL_MODE] == 1:
            self._on_mit(int.from_bytes(data))
        if self.status == ENABLED:
            ticks = self.registers[Register.TIMEOUT] or math.inf
            self.timeout_at = self._world.time + ticks * TIMEOUT_TICK_S
        return None if frame_type in self._unanswered_frames else self._feedback()

    def on_register(self, data: bytes) -> bytes | None:
        """Answer a frame to the register id that names this motor."""
        operation, register = data[2:4]
        if operation == Operation.REFRESH:
            return None if "refresh" in self._unanswered_frames else self._feedback()
        if operation == Operation.SAVE:
            return data[:4]
        if operation == Operation.WRITE and register != Register.GEAR_RATIO:
            self.registers[register] = register_value(data)
        if operation in (Operation.READ, Operation.WRITE):
            return register_frame(self.id, operation, register, self.registers.get(register, 0))
        return None

    def _on_special(self, special: Special) -> None:
        if special == Special.ENABLE and self.status == DISABLED:
            self.status = ENABLED
            self._world.drive(self._actuator, 0, 0, 0)
        elif special == Special.CLEAR_ERROR or (
            special == Special.DISABLE and self.status == ENABLED
        ):
            self.stop(DISABLED)
        elif special == Special.SET_ZERO:
            self.offset = -self._world.angles.item(self._actuator)

    def _on_mit(self, word: int) -> None:
        registers = self.registers
        position = ((word >> 48) / 0xFFFF * 2 - 1) * registers[Register.POSITION_RANGE]
        velocity = ((word >> 36 & 0xFFF) / 0xFFF * 2 - 1) * registers[Register.VELOCITY_RANGE]
        kp = (word >> 24 & 0xFFF) / 0xFFF * 500
        kd = (word >> 12 & 0xFFF) / 0xFFF * 5
        torque = ((word & 0xFFF) / 0xFFF * 2 - 1) * registers[Register.TORQUE_RANGE]
        torque += kp * (position + self._steady_state_error_rad - self.offset) + kd * velocity
        self._world.drive(self._actuator, torque, kp, kd)
        if self._arm and kp:  # a driver's 1.0 is the widest that it ever asks for
            self.widest = min(self.widest, position)
            self._world.wide_open[self._arm] = position - self.widest < WIDE_OPEN_RAD

    def _feedback(self) -> bytes:
        world, index, registers = self._world, self._actuator, self.registers
        angle = world.angles.item(index) + self.offset
        word = (
            self.status << 44
            | self.id << 40
            | _code(angle, registers[Register.POSITION_RANGE], 0xFFFF) << 24
            | _code(world.speeds.item(index), registers[Register.VELOCITY_RANGE], 0xFFF) << 12
            | _code(world.torques.item(index), registers[Register.TORQUE_RANGE], 0xFFF)
        )
        return (word << 16 | 0x101 * min(round(self.temperature_c), 255)).to_bytes(8)


def _code(value: float, limit: float, top: int) -> int:
    code = int((value + limit) * top / (2 * limit))
    return 0 if code < 0 else top if code > top else code
