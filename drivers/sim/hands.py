"""Between an arm's joints and where its hand is, for a hand that points down at the table."""

import math
from cmath import phase, rect
from typing import NamedTuple

from drivers.sim import scene
from drivers.yam import model
from drivers.yam.spec import DEFAULT_SPEC
from rtcore.arrays import Floats

PITCH = 1.25  # of the hand, below the horizontal
STRAIGHTEST = 0.97  # the cosine of the elbow's angle

# The arm in its own plane, as complex numbers: forward + up * 1j.
_ORIGINS = [complex(link.origin[0], link.origin[2]) for link in DEFAULT_SPEC.links]
SHOULDER, UPPER_ARM, FOREARM = _ORIGINS[0] + _ORIGINS[1], _ORIGINS[2], _ORIGINS[3]
HAND = _ORIGINS[4] + _ORIGINS[5] + model.GRASP_POINT[0]
BASES = {arm: complex(x, y) for arm, (x, y, _) in scene.BASES.items()}


class Hand(NamedTuple):
    spot: complex  # of the grasp point over the table: x + y * 1j
    height: float
    grip: float


def hand_at(arm: str, joints: Floats) -> Hand:
    yaw, shoulder, elbow, wrist, _, _, grip = joints.tolist()
    forearm = rect(1, elbow) * (FOREARM + rect(1, wrist) * HAND)
    reach = SHOULDER + rect(1, -shoulder) * (UPPER_ARM + forearm)
    return Hand(BASES[arm] + rect(reach.real, yaw), reach.imag, grip)


def joints_for(arm: str, hand: Hand) -> tuple[float, ...]:
    """The pose with a straight wrist, pitched down by PITCH, that comes nearest to `hand`."""
    away = hand.spot - BASES[arm]
    wrist = complex(abs(away), hand.height) - rect(1, -PITCH) * HAND - SHOULDER
    a, b = abs(UPPER_ARM), abs(FOREARM)
    cosine = (a * a + b * b - abs(wrist) ** 2) / (2 * a * b)
    elbow = math.acos(min(max(cosine, -STRAIGHTEST), STRAIGHTEST)) - phase(FOREARM)
    shoulder = phase((UPPER_ARM + rect(1, elbow) * FOREARM) / wrist)
    return phase(away), shoulder, elbow, shoulder - elbow - PITCH, 0.0, 0.0, hand.grip
