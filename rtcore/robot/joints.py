"""A robot's joints, in the order of the policy's rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtcore.arrays import Floats

# From poses [..., joints] to each hand's position [..., arms, 3] and rotation [..., arms, 3, 3].
HandPoses = Callable[[Floats], tuple[Floats, Floats]]


class JointDynamics(NamedTuple):
    """For the workspace guard: see `JointDynamics` in native/joints.hpp."""

    inertia_s2: float = 0.0
    damping_s: float = 0.0
    feedforward_s: float = 0.0
    lever_m: float = 1.0


class Joint(NamedTuple):
    name: str
    arm: str
    lower: float
    upper: float
    rest: float  # where it may be left without torque
    is_gripper: bool = False
    is_velocity: bool = False  # its rows are speeds, which playback rescales
    steady_state_tolerance: float = 0.0  # an error up to this is an arrival, and no collision
    relative_stiffness: float = 1.0  # its kp over the kp for which `limits.lead` is given
    dynamics: JointDynamics = JointDynamics()


def arms_of(joints: Sequence[Joint]) -> list[str]:
    return list(dict.fromkeys(joint.arm for joint in joints))


def names_for(joints: Sequence[Joint], theirs: Sequence[str]) -> tuple[str, ...]:
    """The joints' names. A lone arm has no side, so `theirs` may call it something else."""
    if len(arms_of(joints)) == 1 and theirs:
        bare = [joint.name.removeprefix(f"{joint.arm}_") for joint in joints]
        if [theirs[0].removesuffix(bare[0]) + name for name in bare] == list(theirs):
            return tuple(theirs)
    return tuple(joint.name for joint in joints)
