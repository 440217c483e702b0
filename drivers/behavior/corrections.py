"""The 2025 winner's correction rules: open a gripper that has closed on nothing."""

import math

from drivers.behavior.r1pro import GRIPPERS
from rtcore.arrays import Floats
from rtcore.strategy.stages import Belief

CLOSED, OPEN = -0.98, 0.9
RADIO, LAST_TASK = 0, 49
# For the left and the right gripper: the stage of a task from which it may close fully.
MAY_CLOSE_FROM = (
    {0: 2, 41: 14, 46: 8, 49: 14},
    {0: 2, 30: 6, 31: 8, 32: 5, 33: 11, 38: 0, 39: 0, 40: 4, 41: 14, 45: 10, 46: 8},
)


def correct(task: int, belief: Belief, state: Floats) -> tuple[Belief, list[int]]:
    """The belief to go on with, and the grippers to open while the robot holds still."""
    closed = [gripper for gripper in GRIPPERS if state[gripper] < CLOSED]
    if task == RADIO and belief.stage >= 2:
        holding = any(CLOSED <= state[gripper] <= OPEN for gripper in GRIPPERS)
        return Belief(2) if belief.stage == 4 else belief, [] if holding else closed
    allowed = dict(zip(GRIPPERS, MAY_CLOSE_FROM, strict=True))
    early = [gripper for gripper in closed if belief.stage < allowed[gripper].get(task, math.inf)]
    return belief, early if task <= LAST_TASK else []
