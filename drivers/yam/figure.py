"""The YAM in simple shapes, for the operator's page."""

from collections.abc import Mapping
from typing import Any

from drivers.yam.gripper import GRIPPER
from drivers.yam.robot import compute_grasp_poses
from drivers.yam.spec import DEFAULT_SPEC, ArmSpec, get_arm_setting
from rtcore.arrays import Floats
from rtcore.figure import Figure, Part, Rod


def _motor(x: float = 0, z: float = 0, radius: float = 0.032) -> Rod:
    return Rod((x, -radius, z), (x, radius, z), radius, dark=True)


RODS = {
    "link1": (Rod((0, 0, 0), (0, 0, 0.045), 0.034),),
    "link2": (_motor(), Rod((0, 0, 0), (-0.264, 0, 0), 0.021)),
    "link3": (
        _motor(),
        Rod((0, 0, 0), (0.04, 0, 0.06), 0.019),
        Rod((0.032, 0, 0.06), (0.245, 0, 0.06), 0.019),
    ),
    "link4": (_motor(radius=0.028), Rod((0, 0, 0), (0.074, 0, 0.07), 0.016)),
    "link5": (
        Rod((0, 0, -0.01), (0, 0, 0.05), 0.027, dark=True),
        Rod((-0.03, 0, -0.0405), (0.0356, 0, -0.0405), 0.028),
    ),
    "hand": (
        Rod((0, 0, 0), (0.045, 0, 0), 0.028, dark=True),
        Rod((0.054, -0.055, 0), (0.054, 0.055, 0), 0.012),
    ),
}
FOOT = Rod((0, 0, 0), (0, 0, 0.012), 0.07, dark=True), Rod((0, 0, 0), (0, 0, 0.068), 0.038, True)


def figures(robot: Mapping[str, Any]) -> dict[str, Figure]:
    model = robot.get("model", DEFAULT_SPEC.model_name)  # old episodes lack these keys
    gripper = robot.get("gripper", DEFAULT_SPEC.gripper_name)
    return {
        arm: _figure(ArmSpec(get_arm_setting(model, arm), get_arm_setting(gripper, arm)))
        for arm in robot["buses"]
    }


def _figure(spec: ArmSpec) -> Figure:
    gripper = spec.gripper
    path, parts = "foot", [Part("foot", (0, 0, 0), FOOT)]
    for joint, link in enumerate(spec.links):
        path += f"/{link.name}"
        parts.append(Part(path, link.origin, RODS[link.name], joint, link.axis))
    bend = gripper.fingers[0].origin[2]  # of the fingers, off the hand's axis
    rods = (Rod((0, 0, -bend), (0.09, 0, 0), 0.006, dark=True),)
    for finger in gripper.fingers:
        path_to, travel = f"{path}/{finger.name}", gripper.finger_travel_m
        parts.append(Part(path_to, finger.origin, rods, GRIPPER, finger.axis, travel))

    def grasp_points(poses: Floats) -> Floats:
        points, rotations = compute_grasp_poses([spec], poses)
        return points[:, 0] + bend * rotations[:, 0, :, 2]

    return Figure(tuple(parts), grasp_points)
