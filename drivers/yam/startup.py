"""What must be known about an arm before it is enabled. Nothing here enables or writes a motor."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import can

from drivers.yam import model
from drivers.yam._frames import Feedback
from drivers.yam.bus import read_pending_frames
from drivers.yam.gripper import GRIPPER, GRIPPERS, MOTORS
from drivers.yam.interface import get_restart_remedy
from drivers.yam.motor import FAULT_REMEDY, Motor
from drivers.yam.protocol import DISABLED, ENABLED, TIMED_OUT, Register, describe_status
from rtcore.clock import Clock
from rtcore.errors import Fault
from rtcore.finding import Finding

TURN_SLACK_RAD = 0.25
LISTEN_S = 0.06
MOTOR_TIMEOUT_TICKS, MOTOR_TIMEOUT_S = 8000, 0.4  # the standby needs all of it
BIG_YAM_GEAR_RATIO = 48.0  # of the DM6248 at its joints 1 and 2
MOTOR_REMEDY = "check its power, cable and zero"


class Inspection(NamedTuple):
    findings: list[Finding]
    feedback: Sequence[Feedback | None] = (None,) * MOTORS  # None where a motor gave none
    is_idle: bool = False  # the bus was idle for longer than the motors' verified timeout


def inspect_motors(
    channel: str, bus: can.BusABC, motors: Sequence[Motor], clock: Clock
) -> Inspection:
    if findings := list(_check_traffic(channel, bus, clock, LISTEN_S)):
        return Inspection(findings)
    gear_ratios = [_read_gear_ratio(motor) for motor in motors]
    if not any(gear_ratios):
        remedy = f"switch the arm on; if it is on, {get_restart_remedy(channel)}"
        return Inspection([Finding("failed", channel, "no motor answers", remedy)])
    if BIG_YAM_GEAR_RATIO in gear_ratios:
        detail = f"a gear ratio of {BIG_YAM_GEAR_RATIO:g} identifies a Big YAM"
        remedy = "connect a YAM, Pro or Ultra; Big YAM is not supported"
        return Inspection([Finding("failed", channel, detail, remedy)])
    findings = [finding for motor in motors for finding in _check_configuration(channel, motor)]
    feedback = [motor.refresh() for motor in motors]
    # A zero command drops an arm that an enabled motor holds. With correct timeouts, no motor
    # is still enabled once the bus has been idle for MOTOR_TIMEOUT_S.
    if None in feedback and not findings:
        findings += [finding for motor in motors for finding in _check_max_timeout(channel, motor)]
    if None in feedback and not findings:
        findings += _check_traffic(channel, bus, clock, MOTOR_TIMEOUT_S)
    is_idle = None in feedback and not findings
    for index, motor in enumerate(motors):
        if is_idle and not feedback[index]:
            feedback[index] = motor.send_zero_command()
        if motor_feedback := feedback[index]:
            findings += _check_feedback(motor, motor_feedback)
    return Inspection(findings, feedback, is_idle)


def whole_turns(joint: model.Joint, angle: float) -> float:
    """The motor angle of joint position 0. After power-on it can be a turn off."""
    zero = math.tau * round((angle - (joint.lower + joint.upper) / 2) / math.tau)
    if not joint.lower - TURN_SLACK_RAD <= angle - zero <= joint.upper + TURN_SLACK_RAD:
        raise Fault(f"no whole turn brings {angle:.2f} rad within {joint.name}'s limits")
    return zero


def _check_traffic(
    channel: str, bus: can.BusABC, clock: Clock, seconds: float
) -> Iterator[Finding]:
    """Motors' responses do not count: they may be to requests that waited in the queue."""
    clock.sleep(seconds)
    response_ids = range(model.REPLY_OFFSET + 1, model.REPLY_OFFSET + 1 + MOTORS)
    if any(frame.arbitration_id not in response_ids for frame in read_pending_frames(bus)):
        remedy = "stop it, with the arm supported"
        yield Finding("failed", channel, "another program is sending on it", remedy)


def _read_gear_ratio(motor: Motor) -> float | None:
    """One attempt for each motor fits into the interface's queue even if the arm is unpowered."""
    with suppress(Fault):
        return motor.read(Register.GEAR_RATIO, attempt_count=1)
    return None


def _check_feedback(motor: Motor, feedback: Feedback) -> Iterator[Finding]:
    if feedback.status == ENABLED:
        remedy = "stop the program that drives it, with the arm supported"
        yield Finding("failed", motor.name, "it is already enabled", remedy)
    elif feedback.status not in (DISABLED, TIMED_OUT):  # `Motor.enable` clears a timeout
        yield Finding("failed", motor.name, describe_status(feedback.status), FAULT_REMEDY)
    if not motor.joint.is_gripper:
        try:
            whole_turns(motor.joint, feedback.position)
        except Fault as fault:
            yield Finding("failed", motor.name, str(fault), MOTOR_REMEDY)


def _check_configuration(channel: str, motor: Motor) -> Iterator[Finding]:
    """A wrong range or motor type scales every command, and no frame would show it."""
    try:
        gear_ratio = motor.read(Register.GEAR_RATIO)  # read-only, so it identifies the type
        if _has_gear_ratio(motor.joint, gear_ratio):
            yield from _check_registers(channel, motor)
        else:  # its other registers are right for its real type, and must not be written
            detail = (
                f"register 20 (GEAR_RATIO) is {gear_ratio:g}, so it is not a {motor.joint.motor}"
            )
            yield Finding("failed", motor.name, detail, _suggest_hardware(motor.id - 1, gear_ratio))
    except Fault as fault:
        yield Finding("failed", motor.name, str(fault), MOTOR_REMEDY)


def _check_registers(channel: str, motor: Motor) -> Iterator[Finding]:
    ranges = model.MOTOR_TYPES[motor.joint.motor]
    expected_values = {
        Register.REPLY_ID: motor.id + model.REPLY_OFFSET,
        Register.CONTROL_MODE: 1,
        Register.POSITION_RANGE: ranges.position_range,
        Register.VELOCITY_RANGE: ranges.velocity_range,
        Register.TORQUE_RANGE: ranges.torque_range,
    }
    for register, expected in expected_values.items():
        if not math.isclose(actual := motor.read(register), expected, rel_tol=1e-6):
            detail = f"register {register} ({register.name}) is {actual:g}, not {expected:g}"
            yield Finding("failed", motor.name, detail, "set it with the vendor's motor tool")
    if (ticks := motor.read(Register.TIMEOUT)) < MOTOR_TIMEOUT_TICKS:
        timeout = f"{ticks / 20:g} ms" if ticks else "off"
        detail = f"its timeout is {timeout}; register 9 must be {MOTOR_TIMEOUT_TICKS}"
        yield Finding("failed", motor.name, detail, _get_timeout_remedy(channel))


def _check_max_timeout(channel: str, motor: Motor) -> Iterator[Finding]:
    """With a timeout above MOTOR_TIMEOUT_S, a motor can still be enabled after the idle period."""
    if (ticks := motor.read(Register.TIMEOUT)) > MOTOR_TIMEOUT_TICKS:
        detail = (
            f"its timeout is {ticks / 20:g} ms and the arm does not answer 0xCC, so it may still "
            f"be enabled; register 9 must be {MOTOR_TIMEOUT_TICKS}"
        )
        yield Finding("failed", motor.name, detail, _get_timeout_remedy(channel))


def _get_timeout_remedy(channel: str) -> str:
    return (
        f"with the arm at rest, run the vendor's `set_timeout.py --timeout --channel {channel}`"
        " (without --timeout it can disable the timeout)"
    )


def _suggest_hardware(index: int, gear_ratio: float) -> str:
    """Name the `robot.gripper` or `robot.model` values that have `gear_ratio` at motor `index`."""
    if index == GRIPPER:
        key, joints = "robot.gripper", {name: gripper.joint for name, gripper in GRIPPERS.items()}
    else:
        key, joints = "robot.model", {name: arm.joints[index] for name, arm in model.MODELS.items()}
    if names := [name for name, joint in joints.items() if _has_gear_ratio(joint, gear_ratio)]:
        return f"set {key} to {' or '.join(names)}"
    return f"check which motor is fitted; no {key} has this type there"


def _has_gear_ratio(joint: model.Joint, gear_ratio: float) -> bool:
    return math.isclose(model.GEAR_RATIOS[joint.motor], gear_ratio, rel_tol=1e-6)
