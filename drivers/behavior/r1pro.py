"""The R1Pro, in the order of its 23 actions."""

from typing import NamedTuple

import numpy as np

from rtcore.arrays import Floats
from rtcore.robot import Joint

RATE_HZ = 30
GRIPPERS = (14, 22)  # -1 is closed. Only a command of 1 or more lets go of an object
FINGER_TRAVEL_M = 0.05
CAMERA_LINKS = {
    "head": "zed_link",
    "left_wrist": "left_realsense_link",
    "right_wrist": "right_realsense_link",
}

_TRUNK = (-1.1345, 1.8326), (-2.7925, 2.5307), (-1.8326, 1.5708), (-3.0543, 3.0543)
_FOREARM = (
    (-2.3562, 2.3562),
    (-2.0944, 0.3491),
    (-2.3562, 2.3562),
    (-1.0472, 1.0472),
    (-1.5708, 1.5708),
)


def _chain(part: str, *ranges: tuple[float, float]) -> list[Joint]:
    return [Joint(f"{part}_joint{i}", part, *ends, 0, False) for i, ends in enumerate(ranges, 1)]


def _arm(side: str, shoulder: tuple[float, float]) -> list[Joint]:
    gripper = Joint(f"{side}_gripper", side, -1, 1, 1, is_gripper=True)
    return [*_chain(side, (-4.4506, 1.309), shoulder, *_FOREARM), gripper]


JOINTS = (
    *(
        Joint(f"base_{axis}", "base", -1, 1, 0, False, is_velocity=True)
        for axis in ("x", "y", "yaw")
    ),
    *_chain("trunk", *_TRUNK),
    *_arm("left", (-0.1745, 3.1416)),
    *_arm("right", (-3.1416, 0.1745)),
)


class Layout(NamedTuple):
    """Where each part begins in the evaluator's proprioception."""

    base_velocity: int
    trunk: int
    left_arm: int
    left_fingers: int
    right_arm: int
    right_fingers: int


LAYOUTS = {256: Layout(253, 236, 158, 193, 197, 232), 61: Layout(0, 53, 3, 24, 28, 49)}  # by length


def state_of(proprio: Floats) -> Floats:
    """From `[..., 256]` or `[..., 61]` to `[..., 23]`."""
    starts, widths = LAYOUTS[proprio.shape[-1]], (3, 4, 7, 2, 7, 2)
    parts = [
        proprio[..., start : start + width] for start, width in zip(starts, widths, strict=True)
    ]
    for fingers in (3, 5):
        parts[fingers] = parts[fingers].sum(axis=-1, keepdims=True) / FINGER_TRAVEL_M - 1
    return np.concatenate(parts, axis=-1)
