"""Motion that does not come from a policy. It is played as plans, through limiter and guard."""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from rtcore.arrays import Floats
from rtcore.errors import Fault
from rtcore.motion.controller import POLL_S, Controller
from rtcore.motion.route import Leg
from rtcore.plan import Plan
from rtcore.robot.interface import SagCompensator

USUAL_PACE, SLOW_PACE = 0.6, 0.2  # shares of each limit
SHORTEST_MOVE_S = 1.0
STUCK_S = 2.0
OBSTRUCTED_S = 0.4  # an arm that lies on the table is held back for its first few ticks
ARRIVED_RAD = 0.1  # real joints settle about 0.03 rad off
LIFTED_M = 0.12  # above the table, where a hand may travel sideways
RELAXED_RAD = 0.025  # 2 N·m at a YAM's shoulder
MIN_SAG_RAD = 0.015  # friction alone leaves smaller errors
SAG_SETTLE_S = 0.5


def to_start(controller: Controller) -> None:
    """Follow the route to the start pose, from wherever each arm is."""
    _travel(controller, controller.arms, USUAL_PACE, is_homeward=False)
    is_enabled = controller.config.robot.sag_compensation
    if not controller.robot.physical if is_enabled is None else is_enabled:
        _compensate_sag(controller)


def home(controller: Controller, arms: Collection[str]) -> None:
    """Follow the route to the rest pose. An arm in the task's workspace passes the start pose."""
    _reset_sag_compensation(controller, arms)
    _travel(controller, arms, USUAL_PACE, is_homeward=True)


def lower(controller: Controller, arms: Collection[str]) -> None:
    """Take `arms` home slowly, while the others hold. The start pose is skipped, to save time."""
    _reset_sag_compensation(controller, arms)
    _travel(controller, arms, SLOW_PACE, is_homeward=True, skips_start_pose=True)


def open_grippers(controller: Controller) -> None:
    controller.brake()
    grippers = [joint.is_gripper for joint in controller.robot.joints]
    goal = np.where(grippers, [limit.upper for limit in controller.limits], controller.command)
    move_to(controller, goal, check=False)


def back_off(controller: Controller) -> None:
    """Bring the targets of arms that have hit something back to a torque they can keep up."""
    if arms := set(controller.blocked_arms):
        controller.brake()
        relaxed = controller.command.clip(*(controller.measured + np.outer([-1, 1], RELAXED_RAD)))
        eased = [joint.arm in arms and not joint.is_gripper for joint in controller.robot.joints]
        move_to(controller, np.where(eased, relaxed, controller.command), check=False)
        controller.blocked_arms -= arms


def move_to(
    controller: Controller, pose: ArrayLike, pace: float = USUAL_PACE, check: bool = True
) -> None:
    """Go along a straight line in joint space. With `check`, not arriving is a fault."""
    controller.brake()
    goal, clock = np.asarray(pose, np.float64), controller.clock
    plan = _line(controller, goal, pace)
    controller.play(plan)
    # Tight limits can make it take longer than planned, so it ends when it gets no closer.
    nearest, nearest_s, clear_s = math.inf, clock.now(), clock.now()
    while clock.now() < max(plan.end_s, nearest_s + STUCK_S):
        controller.sleep(POLL_S)
        if not (obstruction := check and controller.obstruction):
            clear_s = clock.now()
        elif clock.now() - clear_s > OBSTRUCTED_S:
            raise Fault(f"the move is blocked: {obstruction}; add robot.waypoints, or `ctl float`")
        if (left := np.abs(goal - controller.command).sum()) < nearest - 0.01:
            nearest, nearest_s = left, clock.now()
        arrived = not check or not _astray(controller, goal)
        if clock.now() >= plan.end_s and controller.at_rest and arrived:
            break
    controller.brake()
    if check and (astray := _astray(controller, goal)):
        raise Fault(f"the move did not arrive: {', '.join(astray)}; is something in the way?")


def _compensate_sag(controller: Controller) -> None:
    """Cancel the steady-state errors at the present targets, if any exceeds MIN_SAG_RAD."""
    robot = controller.robot
    is_hinge = [not joint.is_gripper for joint in robot.joints]
    errors = np.where(is_hinge, controller.command - controller.measured, 0)
    if isinstance(robot, SagCompensator) and np.abs(errors).max() > MIN_SAG_RAD:
        robot.compensate_sag(errors)
        controller.sleep(SAG_SETTLE_S)


def _reset_sag_compensation(controller: Controller, arms: Collection[str]) -> None:
    """It is estimated at the start pose, and could keep an arm off its stops at the rest pose."""
    if isinstance(controller.robot, SagCompensator):
        for arm in arms:
            controller.robot.reset_sag_compensation(arm)


def _travel(
    controller: Controller,
    arms: Collection[str],
    pace: float,
    *,
    is_homeward: bool,
    skips_start_pose: bool = False,
) -> None:
    """Arms off the route lift a low hand first. Grippers keep their hold until the last leg."""
    controller.brake()
    route, pose = controller.route, controller.command
    off_route = {arm for arm in arms if not route.contains(arm, pose)}
    parked = set(filter(controller.is_parked, off_route))
    segments = {
        arm: 0 if arm in parked else route.find_segment(arm, pose, is_homeward) for arm in arms
    }
    if is_homeward:
        indices = range(len(route.poses) - skips_start_pose)[::-1]
        segments = {arm: segments[arm] for arm in arms if arm not in parked}
    else:
        indices = range(1, len(route.poses))
    lifted_arms, lift_poses = off_route & segments.keys(), np.array([pose, _lifted(controller)])
    route.latest_legs |= {arm: Leg(lift_poses, segments[arm], is_lift=True) for arm in lifted_arms}
    _move_arms(controller, lifted_arms, lift_poses[1], pace)
    for index in indices:
        is_last = index == indices[-1]
        if is_homeward:
            moving = {arm: index for arm, segment in segments.items() if segment >= index}
        else:
            moving = {
                arm: max(index - 1, segment)
                for arm, segment in segments.items()
                if segment < index or is_last
            }
        leg_poses = np.array([controller.command, route.poses[index]])
        route.latest_legs |= {arm: Leg(leg_poses, segment) for arm, segment in moving.items()}
        _move_arms(controller, moving, route.poses[index], pace, moves_grippers=is_last)


def _move_arms(
    controller: Controller, arms: Collection[str], pose: Floats, pace: float,
    moves_grippers: bool = False,
) -> None:  # fmt: skip
    joints = controller.robot.joints
    mask = [joint.arm in arms and (moves_grippers or not joint.is_gripper) for joint in joints]
    goal = np.where(mask, pose, controller.command)
    if np.abs(goal - controller.command).max() > 1e-3:
        move_to(controller, goal, pace)


def _lifted(controller: Controller) -> Floats:
    """The pose with each low hand raised straight up, by damped least squares."""
    pose, workspace = controller.command, controller.config.workspace
    if workspace is None:
        return pose

    def tips(at: Floats) -> Floats:
        return np.ravel(controller.executor.tips(at.tolist()))

    wanted = tips(pose)
    wanted[2::3] = np.maximum(wanted[2::3], workspace.table_height + LIFTED_M)
    lower, upper = np.array([(limit.lower, limit.upper) for limit in controller.limits]).T
    for _ in range(20):
        here = tips(pose)
        slopes = np.array([tips(pose + nudge) - here for nudge in 1e-4 * np.eye(len(pose))]) / 1e-4
        damped = slopes.T @ slopes + 0.01 * np.eye(len(here))
        pose = np.clip(pose + slopes @ np.linalg.solve(damped, wanted - here), lower, upper)
    return pose


def _line(controller: Controller, goal: Floats, pace: float) -> Plan:
    """A minimum-jerk profile, slow enough to pass the limiter unchanged."""
    here = controller.command
    allowed = pace * np.array([(j.velocity, j.acceleration, j.jerk) for j in controller.limits])
    peaks = np.outer(np.abs(goal - here), (1.875, 5.774, 60))  # if the move took one second
    seconds = max(SHORTEST_MOVE_S, np.max((peaks / allowed) ** (1, 1 / 2, 1 / 3)))
    u = np.linspace(0, 1, 101)
    rows = here + np.outer(10 * u**3 - 15 * u**4 + 6 * u**5, goal - here)
    return Plan(rows, controller.clock.now() + controller.executor.period_s, float(seconds) / 100)


def _astray(controller: Controller, goal: Floats) -> list[str]:
    """Joints that are limp or silent cannot be expected anywhere."""
    excused = controller.each("loose") | controller.each("faults")
    errors = np.where(excused, 0, controller.measured - goal)
    return [
        f"{joint.name} is {error:+.2f} rad off"
        for joint, error in zip(controller.robot.joints, errors, strict=True)
        if not joint.is_gripper and abs(error) > max(ARRIVED_RAD, joint.steady_state_tolerance)
    ]
