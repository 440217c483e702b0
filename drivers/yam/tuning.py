"""An arm's gains, and the following errors that a healthy arm has with them."""

from collections.abc import Iterator

from drivers.yam import model
from drivers.yam.spec import DEFAULT_SPEC, ArmSpec, get_arm_setting
from rtcore.config import RobotConfig
from rtcore.finding import Finding
from rtcore.robot import Joint
from rtcore.robot.joints import JointDynamics

# For joints 1 to 6.
MEASURED_ERRORS_RAD = (0.04, 0.1, 0.04, 0.1, 0.04, 0.04)  # the largest published, at steady state
PAYLOAD_LEVERS_M = (0, 0.76, 0.5, 0.25, 0.18, 0)  # of the grasp point, with the arm stretched
MAX_INERTIAS_KG_M2 = (0.91, 0.85, 0.26, 0.024, 0.007, 0.002)  # with the arm stretched
MAX_SPHERE_LEVERS_M = (0.85, 0.83, 0.56, 0.3, 0.2, 0.09)  # of the guard's spheres, for any model
UNDECLARED_PAYLOAD_KG = 0.3
MAX_SAG_COMPENSATION_NM = (4, 4, 4, 0.5, 0.5, 0.5)  # 0.05 rad at the standard gains
MARGIN_RAD = 0.025  # for friction and acceleration
MAX_COLLISION_TORQUE_NM = (15, 15, 15, 7, 7, 7)  # above these, the preflight warns


def apply_gains(robot: RobotConfig, arm: str, spec: ArmSpec) -> list[model.Joint]:
    """Return `spec.joints` with `robot.kp` and `robot.kd`. Six values leave the gripper's."""
    joints = list(spec.joints)
    for index, kp in enumerate(get_arm_setting(robot.kp or (), arm)):
        joints[index] = joints[index]._replace(kp=kp)
    for index, kd in enumerate(get_arm_setting(robot.kd or (), arm)):
        joints[index] = joints[index]._replace(kd=kd)
    return joints


def describe_joints(robot: RobotConfig, arm: str, spec: ArmSpec) -> Iterator[Joint]:
    *hinges, gripper = apply_gains(robot, arm, spec)
    for index, joint in enumerate(hinges):
        relative_stiffness = joint.kp / DEFAULT_SPEC.joints[index].kp
        payload_nm = UNDECLARED_PAYLOAD_KG * model.GRAVITY * PAYLOAD_LEVERS_M[index]
        error_rad = MEASURED_ERRORS_RAD[index] / min(relative_stiffness, 1) + payload_nm / joint.kp
        yield Joint(
            f"{arm}_{joint.name}",
            arm,
            joint.lower,
            joint.upper,
            rest=0.0,
            steady_state_tolerance=error_rad + MARGIN_RAD,
            relative_stiffness=relative_stiffness,
            dynamics=JointDynamics(
                inertia_s2=MAX_INERTIAS_KG_M2[index] / joint.kp,
                damping_s=joint.kd / joint.kp,
                feedforward_s=joint.kd / joint.kp if robot.velocity_feedforward else 0.0,
                lever_m=MAX_SPHERE_LEVERS_M[index],
            ),
        )
    yield Joint(
        f"{arm}_{gripper.name}",
        arm,
        gripper.lower,
        gripper.upper,
        gripper.upper,
        is_gripper=True,
        dynamics=JointDynamics(lever_m=0),  # the spheres cover any opening
    )


def check_collision_torques(robot: RobotConfig, arm: str, spec: ArmSpec) -> Iterator[Finding]:
    """Warn where `robot.kp` lets a joint press hard within its steady-state tolerance."""
    joints, gains = describe_joints(robot, arm, spec), apply_gains(robot, arm, spec)
    for joint, gain, limit_nm in zip(joints, gains, MAX_COLLISION_TORQUE_NM, strict=False):
        if (torque_nm := gain.kp * joint.steady_state_tolerance) > limit_nm:
            detail = (
                f"at kp {gain.kp:g}, {joint.name} detects no collision below {torque_nm:.0f} N·m"
            )
            yield Finding("warning", "gains", detail, "lower robot.kp")
