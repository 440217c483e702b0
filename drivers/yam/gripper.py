"""The grippers that fit a YAM. In each, positive rotation closes, and a joint of 1 is open.

The vendor lists `flexible_4310` as reversed, but also swaps its ends, so its frames are the same.
"""

import math
from typing import NamedTuple

from drivers.yam import model
from drivers.yam.model import Body, Joint, Sphere, Vector

GRIPPER = len(model.YAM.joints)  # its index among an arm's motors
MOTORS = GRIPPER + 1
CRANK_CLOSED_RAD = math.radians(8)  # from the dead centre


class Gripper(NamedTuple):
    joint: Joint
    finger_travel_m: float  # of each
    # Its torque is capped at `cap_nm + crank_cap_nm * sin(crank angle)`, as by the vendor.
    cap_nm: float
    crank_cap_nm: float
    hand: Body
    fingers: tuple[Body, Body]  # both slide on the hand
    cover: tuple[Sphere, ...]  # at every opening. The last is between the fingertips

    @property
    def has_crank(self) -> bool:
        return self.crank_cap_nm > 0


def _hand(mass: float, centre: Vector, inertia: tuple[float, ...]) -> Body:
    return Body("hand", model.YAM.flange, (1, 0, 0), mass, centre, inertia)


def _fingers(
    origin: Vector, mass: float, centre: Vector, inertia: tuple[float, ...]
) -> tuple[Body, Body]:
    """The second is the first, half a turn about x. Their tips are 0.09 m beyond `origin`."""
    (x, y, z), (xx, yy, zz, xy, xz, yz) = centre, inertia
    return (
        Body("finger_a", origin, (0, 1, 0), mass, centre, inertia),
        Body("finger_b", origin, (0, -1, 0), mass, (x, -y, -z), (xx, yy, zz, -xy, -xz, yz)),
    )


def _pair(x: float, y: float, z: float, radius: float) -> tuple[Sphere, ...]:
    return tuple(Sphere(5, (x, side, z), radius) for side in (-y, y))


_MOTOR = Sphere(5, (0.02, 0, 0), 0.04)
_BODY = _MOTOR, *_pair(0.054, 0.026, 0, 0.043), Sphere(5, (0.085, 0, 0), 0.041)

# fmt: off
LINEAR_4310 = Gripper(
    Joint("gripper", "DM4310", 0.0, 1.0, 20.0, 0.5, 0.0),
    finger_travel_m=0.0475,
    cap_nm=1.03, crank_cap_nm=0,  # 50 N at the fingers, plus 0.3 N·m of friction
    hand=_hand(0.553219, (0.029313, -0.000249, 0.000036), (369.2, 324.9, 409.7, -4.8, 0.8, 0.5)),
    fingers=_fingers((0.05456, 0, 0), 0.071004, (0.022471, -0.002437, 0.009558),
                     (48.2, 50.7, 52.0, -11.4, 10.3, 11.0)),
    cover=(
        *_BODY, *_pair(0.077, 0.045, 0, 0.041),
        *_pair(0.119, 0.039, 0, 0.025), *_pair(0.119, 0.013, 0, 0.025),
        *_pair(0.134, 0.05, 0, 0.011), Sphere(5, (0.134, 0, 0), 0.011),
    ),
)
LINEAR_3507 = LINEAR_4310._replace(
    joint=Joint("gripper", "DM3507", 0.0, 1.0, 10.0, 0.3, 0.0),
    hand=LINEAR_4310.hand._replace(mass=0.303),
)
FLEXIBLE_4310 = LINEAR_4310._replace(
    hand=_hand(0.455645, (-0.002148, 0, -0.0007), (200, 300, 300, 0, 0, 0)),
    fingers=_fingers((0.0518, 0, -0.0007), 0.120713, (0.030694, 0.006468, 0.005544),
                     (66.3, 80.6, 81.6, -22.1, 15.0, 13.5)),
    cover=(
        *_BODY, *_pair(0.075, 0.05, 0, 0.041), *_pair(0.103, 0.052, 0, 0.031),
        *_pair(0.121, 0.033, 0, 0.021), *_pair(0.119, 0.011, 0, 0.023),
        *_pair(0.129, 0.051, 0, 0.014), Sphere(5, (0.131, 0, 0), 0.011),
    ),
)
# Its fingers are bent 4 cm off the axis. Their mass is not, which the hand's centre makes up for.
CRANK_4310 = Gripper(
    LINEAR_4310.joint,
    finger_travel_m=0.0355,
    cap_nm=0.3, crank_cap_nm=0.9,
    hand=_hand(0.45, (0.027, 0, 0.013333), (400, 500, 300, 0, 0, 0)),
    fingers=_fingers((0.0568, 0, -0.04), 0.075, (0.0437, -0.007, 0), (60, 60, 30, 0, 0, 0)),
    cover=(
        _MOTOR, Sphere(5, (0.058, 0, 0.018), 0.045), *_pair(0.068, 0.043, 0.024, 0.032),
        *_pair(0.068, 0.03, -0.019, 0.045), *_pair(0.091, 0.025, -0.023, 0.043),
        *_pair(0.126, 0.013, -0.043, 0.021), *_pair(0.126, 0.036, -0.04, 0.02),
        *_pair(0.137, 0.041, -0.044, 0.011), Sphere(5, (0.137, 0, -0.044), 0.011),
    ),
)
# fmt: on

GRIPPERS = {
    "linear_4310": LINEAR_4310,
    "linear_3507": LINEAR_3507,
    "flexible_4310": FLEXIBLE_4310,
    "crank_4310": CRANK_4310,
}
