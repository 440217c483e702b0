"""Detects chunks that must not be executed: wrong units, all zeros, or a discontinuity."""

from collections.abc import Sequence

import numpy as np

from rtcore.arrays import Flags, Floats
from rtcore.finding import Finding
from rtcore.robot import Joint

ZERO_TOLERANCE = 0.1  # in each joint's unit: an all-zero chunk may only hold such positions
REMEDY = (
    "make the policy return absolute positions in the robot's units and joint order, and check "
    "policy.delta_actions and policy.asset_id"
)


def check_chunk(
    actions: Floats, planned: Floats, measured: Floats, joints: Sequence[Joint], max_jump: float
) -> Finding | None:
    """Return why `actions` must not be executed, or None.

    `planned` is the previous chunk's action at the time of the observation, and `measured` is the
    observed state. From rest they are equal. `max_jump` is `limits.max_action_jump`.
    """
    is_position = np.array([not joint.is_velocity for joint in joints])
    distances = np.abs(planned) * is_position
    if not actions.any() and distances.max() > ZERO_TOLERANCE:
        index = int(distances.argmax())
        detail = f"every action is 0, while {joints[index].name} is at {planned[index]:.2f}"
        return Finding("failed", "chunk", detail, "check the policy server's log and checkpoint")

    is_checked = is_position & [not joint.is_gripper for joint in joints]
    limit = f"more than limits.max_action_jump = {max_jump:g}"
    previous = np.vstack([planned, actions[:-1]])
    if found := _find_first(is_checked & (get_jumps(actions, planned, measured) > max_jump)):
        timestep, index = found
        detail = (
            f"{joints[index].name} jumps from {previous[found]:.2f} to {actions[found]:.2f} "
            f"at timestep {timestep}, {limit}"
        )
        return Finding("failed", "chunk", detail, REMEDY)

    lower, upper = np.array([(joint.lower, joint.upper) for joint in joints]).T
    if found := _find_first(is_checked & (np.abs(actions - actions.clip(lower, upper)) > max_jump)):
        timestep, index = found
        detail = (
            f"{joints[index].name} is {actions[found]:.2f} at timestep {timestep}, outside its "
            f"range of {lower[index]:.2f} to {upper[index]:.2f} by {limit}"
        )
        return Finding("failed", "chunk", detail, REMEDY)
    return None


def get_jumps(actions: Floats, planned: Floats, measured: Floats) -> Floats:
    """Return each action's distance from the one before it, beyond the following error.

    The limiter or the guard can hold an arm far behind its plan. A policy may then return to the
    measured position, at timestep 0 or after its action prefix, and that is no discontinuity.
    """
    steps, error = np.diff(actions, axis=0, prepend=[planned]), measured - planned
    return np.asarray(np.abs(steps - steps.clip(np.minimum(error, 0), np.maximum(error, 0))))


def _find_first(mask: Flags) -> tuple[int, int] | None:
    """Return the timestep and the joint index of the first true element."""
    return next(((timestep, index) for timestep, index in np.argwhere(mask).tolist()), None)
