"""Turns the `[limits]` and `[workspace]` sections into what the executor takes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle

from rtcore._native import JointLimits, Workspace
from rtcore.config import Config, LimitsConfig
from rtcore.errors import ConfigError
from rtcore.finding import Finding
from rtcore.robot import Joint

KEYS = ("lower", "upper", "velocity", "acceleration", "jerk", "lead")
SAG_RAD = 0.06  # real joints settle about half of this off their targets
POSITION_SLACK_RAD = 0.25


def joint_limits(
    config: Config, joints: Sequence[Joint], collisions: bool = True
) -> list[JointLimits]:
    """Also checks that the start and rest poses lie inside them. With `collisions`, those halt."""
    columns = [_per_joint(config.limits, key, joints) for key in KEYS]
    groups = [(joint.arm, joint.is_gripper) for joint in joints]
    limits = []
    for joint, group, row in zip(joints, groups, zip(*columns, strict=True), strict=True):
        lower, upper, velocity, acceleration, jerk, lead = row
        if not (joint.lower <= lower <= joint.rest <= upper <= joint.upper and lower < upper):
            raise ConfigError(
                f"limits.lower and limits.upper: {joint.name} must keep within {joint.lower} to "
                f"{joint.upper} and include its rest position {joint.rest}, not {lower} to {upper}"
            )
        # The target stops at its lead, so a blocked joint must show before that. A stiffer
        # joint reaches the same torque at a smaller error.
        tolerance = min(0.9 * lead, max(SAG_RAD, joint.steady_state_tolerance))
        blocked = max(lead / 2 / max(joint.relative_stiffness, 1), tolerance)
        if joint.is_gripper or not collisions:
            blocked = math.inf
        bounds = lower, upper, velocity, acceleration, jerk, lead
        limits.append(JointLimits(*bounds, blocked, groups.index(group), joint.dynamics))
    _check_pose("robot.start_pose", config.robot.start_pose, joints, limits)
    for waypoint in config.robot.waypoints:
        _check_pose("robot.waypoints", waypoint, joints, limits)
    return limits


def check_joint_positions(
    config: Config, joints: Sequence[Joint], positions: Iterable[float]
) -> Finding:
    """Compare measured positions with the configured limits. NaN is a position not yet known."""
    rows = list(zip(joints, joint_limits(config, joints), positions, strict=True))
    if outside := [
        f"{joint.name} is at {position:.2f}"
        for joint, limit, position in rows
        if max(limit.lower - position, position - limit.upper) > POSITION_SLACK_RAD
    ]:
        remedy = "move it by hand, or widen limits.lower and limits.upper"
        return Finding("failed", "pose", f"outside the limits: {', '.join(outside)}", remedy)
    if any(math.isnan(position) and not joint.is_gripper for joint, _, position in rows):
        return Finding("ok", "pose", "checked after enabling, before the gains rise")
    return Finding("ok", "pose", "within the limits")


def workspace(config: Config) -> Workspace:
    """Without a `[workspace]`, drivers do not know where their arms are, and nothing is judged."""
    if (given := config.workspace) is None:
        return Workspace(0, 0, [])
    boxes = [(box.lower, box.upper) for box in given.keep_out]
    return Workspace(given.table_height - given.table_give, given.clearance, boxes)


def _check_pose(
    key: str, pose: Sequence[float], joints: Sequence[Joint], limits: Sequence[JointLimits]
) -> None:
    if len(pose) != len(joints):
        raise ConfigError(f"{key} needs {len(joints)} values, not {len(pose)}")
    for joint, position, limit in zip(joints, pose, limits, strict=True):
        if not limit.lower <= position <= limit.upper:
            raise ConfigError(
                f"{key}: {joint.name} is {position}, outside {limit.lower} to {limit.upper}"
            )


def _per_joint(limits: LimitsConfig, key: str, joints: Sequence[Joint]) -> list[float]:
    """A list covers one arm or all of them, with or without the grippers."""
    given: float | tuple[float, ...] | None = getattr(limits, key)
    if given is None:
        return [getattr(joint, key) for joint in joints]
    sizes = Counter(joint.arm for joint in joints)
    arms = len(sizes) if len(set(sizes.values())) == 1 else 1  # only arms that are alike share one
    hinges = sum(not joint.is_gripper for joint in joints)
    without_grippers, with_grippers = {hinges // arms, hinges}, {len(joints) // arms, len(joints)}
    if isinstance(given, tuple) and len(given) not in without_grippers | with_grippers:
        lengths = sorted(without_grippers | with_grippers)
        raise ConfigError(f"limits.{key} has {len(given)} values; it can have {lengths}")
    values = cycle(given if isinstance(given, tuple) else [given])
    if isinstance(given, tuple) and len(given) in with_grippers:
        return [next(values) for _ in joints]
    own = key in limits.gripper.__struct_fields__
    return [
        getattr(limits.gripper if own else joint, key) if joint.is_gripper else next(values)
        for joint in joints
    ]
