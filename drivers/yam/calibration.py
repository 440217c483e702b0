"""Finds the grippers' ends while the arms are held. The stroke exceeds a turn, so none is kept."""

from collections.abc import Sequence

import numpy as np

from drivers.yam._state import Mode
from drivers.yam.arm import Arm
from drivers.yam.gripper import GRIPPER
from rtcore.robot import Sleep

PUSH_NM = 0.5
PUSH_S = 2.0
SAMPLE_S = 0.05
STILL_RAD = 0.01


def calibrate(arms: Sequence[Arm], sleep: Sleep) -> None:
    """Closes and opens them together. If a travel is rejected, all stay passive."""
    closed, opened = push_to_ends(arms, PUSH_NM, sleep), push_to_ends(arms, -PUSH_NM, sleep)
    for arm, travel_rad in zip(arms, np.subtract(closed, opened).tolist(), strict=True):
        arm.travel_validator.validate(travel_rad)
    for arm, shut, wide in zip(arms, closed, opened, strict=True):
        arm.state.set_mapping(GRIPPER, shut, wide - shut)
    sleep(SAMPLE_S)  # for the executor to take it up in its new unit
    for arm in arms:
        arm.state.set_mode(GRIPPER, Mode.HOLD)


def push_to_ends(arms: Sequence[Arm], torque: float, sleep: Sleep) -> list[float]:
    """Returns the motor angles at which they stopped, and leaves them limp."""
    samples = []
    try:
        for arm in arms:
            arm.state.set_mode(GRIPPER, Mode.PUSH)
            arm.state.set_torque_offset(GRIPPER, torque)
        for _ in range(round(PUSH_S / SAMPLE_S)):
            sleep(SAMPLE_S)
            samples.append([arm.state.feedback(GRIPPER).position for arm in arms])
            if len(samples) > 3 and np.ptp(samples[-4:], axis=0).max() < STILL_RAD:
                break
    finally:
        for arm in arms:
            arm.state.set_torque_offset(GRIPPER, 0)
    return samples[-1]
