"""The MuJoCo model: one arm or two on a table, with a task's balls, box and mat."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from drivers.yam import model
from drivers.yam.gripper import CRANK_CLOSED_RAD, Gripper
from drivers.yam.spec import DEFAULT_SPEC, ArmSpec, get_arm_specs
from rtcore.config import Config, SimConfig
from rtcore.errors import ConfigError

STEP_S = 0.001
BASES = {"left": (0.0, 0.25, 0.0), "right": (0.0, -0.25, 0.0)}  # both face +x
ALONE = (0.0, 0.0, 0.0)  # from where one arm reaches both sides
BALL_RADIUS = 0.022
BALLS = {"red": "1 0.05 0.05", "yellow": "1 0.95 0", "cyan": "0 0.95 1"}
MIDDLE = 0.31 + 0j  # of where things lie: x + y * 1j
PLACE_HALF_WIDTH = 0.07  # of the box and the mat
BOX_HEIGHT = 0.05
LINEAR_TRAVEL_RAD = 5.25  # four real linear_4310 grippers measured 5.12 to 5.31
CRANK_TRAVEL_RAD = 2.83  # from 8° to 170°


class Stand(NamedTuple):
    """An arm on the table."""

    side: str
    base: model.Vector
    spec: ArmSpec
    gripper_travel_rad: float | None = None  # overrides `sim.gripper_travel_rad`


USUAL = tuple(Stand(side, base, DEFAULT_SPEC) for side, base in BASES.items())


class Drive(NamedTuple):
    """What a motor is like, at the output shaft."""

    armature_kg_m2: float
    peak_torque_nm: float
    rated_torque_nm: float
    friction_nm: float  # as the vendor compensates it
    winding_damping_nm_s: float
    gear_ratio: float
    velocity_range: float  # of the frames' fields, as is `torque_range`
    torque_range: float


DRIVES = {
    "DM4340": Drive(0.032, 27.0, 9.0, 0.3, 13.0, 40.0, 10.0, 28.0),
    "DM4310": Drive(0.0018, 7.0, 3.0, 0.06, 0.7, 10.0, 30.0, 10.0),
    "DM3507": Drive(0.0005, 3.0, 0.8, 0.03, 0.2, 7.0, 50.0, 5.0),  # the first five are estimates
}
JOINT_FRICTION_NM = 0.1
GRIPPER_FRICTION_NM = 0.3
GRIPPER_DAMPING_NM_S = 0.01

FINGER = '<geom type="box" size="0.04 0.003 0.01" pos="0.05 {y} 0" rgba="0.1 0.8 0.3 1"/>'
SHAPES = {
    "link1": '<geom type="cylinder" size="0.035" fromto="0 0 0 0 0 0.063"/>',
    "link2": '<geom type="capsule" size="0.032" fromto="0 0 0 -0.264 0 0"/>',
    "link3": '<geom type="capsule" size="0.032" fromto="0 0 0.06 0.245 0 0.06"/>',
    "link4": '<geom type="cylinder" size="0.03 0.0285" pos="0.074 0 0.07"/>',
    "link5": '<geom type="cylinder" size="0.029" fromto="-0.0345 0 -0.0405 0.0345 0 -0.0405"/>',
    "hand": '<geom type="cylinder" size="0.03" fromto="0 0 0 0.045 0 0"/>'
    '<geom type="box" size="0.01 0.051 0.033" pos="0.054 0 0"/>',
    "finger_a": FINGER.format(y=0.003),
    "finger_b": FINGER.format(y=-0.003),
}


def stands(config: Config) -> tuple[Stand, ...]:
    """In the order of `robot.buses`. Whatever a lone arm is called there, here it is `left`."""
    if config.robot.driver != "yam":
        raise ConfigError(f"robot.driver: the simulator has YAM arms, not {config.robot.driver}")
    specs = get_arm_specs(config.robot)
    if len(specs) == 1:
        (spec,) = specs.values()
        return (Stand("left", ALONE, spec),)
    if list(specs) != list(BASES):
        raise ConfigError("robot.buses: the simulator has one arm, or left and right, in order")
    return tuple(Stand(side, BASES[side], spec) for side, spec in specs.items())


def get_gripper_travel(arm: Stand, config: SimConfig) -> float:
    default_rad = CRANK_TRAVEL_RAD if arm.spec.gripper.has_crank else LINEAR_TRAVEL_RAD
    return arm.gripper_travel_rad or config.gripper_travel_rad or default_rad


def build(
    things: Sequence[str], config: SimConfig, arms: Sequence[Stand] = USUAL
) -> mujoco.MjModel:
    """Actuators are in motor order, left arm first; their length is the motor's angle."""
    bodies = "".join(_arm(arm, config) for arm in arms)
    sticky = [ball for ball in things if ball in BALLS and config.sticky_grasp]
    bonds = "".join(
        f'<connect name="{side}_{ball}" site1="{ball}" site2="{side}_grasp" active="false"/>'
        for ball in sticky
        for side, *_ in arms
    )
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco model="YAM arms">
      <compiler angle="radian"/>
      <option timestep="{STEP_S}" integrator="implicitfast" cone="elliptic" impratio="10"/>
      <default>
        <geom solref="0.005 1" solimp="0.95 0.99 0.001" contype="7" conaffinity="7"/>
        <joint solreflimit="0.005 1" solimplimit="0.95 0.99 0.001"/>
        <general biastype="affine"/>
        <!-- An arm touches everything but itself. -->
        <default class="left"><geom contype="1" conaffinity="2" rgba="0.8 0.8 0.8 1"/></default>
        <default class="right"><geom contype="2" conaffinity="1" rgba="0.6 0.6 0.5 1"/></default>
      </default>
      <worldbody>
        <geom name="table" type="plane" size="0 0 1" friction="0.5" rgba="0.4 0.4 0.4 1"/>
        <camera name="base" pos="0.75 0 0.75" xyaxes="0 1 0 -0.84 0 0.54" fovy="54"/>
        {"".join(map(_thing, things))}
        {bodies}
      </worldbody>
      {"".join(_motors(arm, config) for arm in arms)}
      <equality>{bonds}</equality>
    </mujoco>""")


def _thing(name: str) -> str:
    if name in BALLS:
        return f"""
        <body name="{name}">
          <freejoint name="{name}"/><site name="{name}"/>
          <geom size="{BALL_RADIUS}" mass="0.03" condim="6" friction="1 0.01 0.002"
                rgba="{BALLS[name]} 1"/>
        </body>"""
    return f'<body name="{name}" mocap="true">{_box() if name == "box" else _mat()}</body>'


def _mat() -> str:
    size = _text((PLACE_HALF_WIDTH, PLACE_HALF_WIDTH, 0.0005))
    return f'<geom type="box" size="{size}" contype="0" conaffinity="0" rgba="0.1 0.05 0.1 1"/>'


def _box() -> str:
    half, wall, up = PLACE_HALF_WIDTH, 0.003, BOX_HEIGHT / 2
    boards = [((half, half, wall), (0.0, 0.0, 0.0))]
    for offset in (-half, half):
        boards += [((wall, half, up), (offset, 0, up)), ((half, wall, up), (0, offset, up))]
    return "".join(
        f'<geom type="box" size="{_text(size)}" pos="{_text(at)}" rgba="0.1 0.3 1 1"/>'
        for size, at in boards
    )


def _arm(arm: Stand, config: SimConfig) -> str:
    side, base, spec, _ = arm
    mass_scale, vendor_friction = 1 + config.mass_error, config.vendor_friction
    chain = _jaws(side, spec.gripper, mass_scale, _metres_per_rad(arm, config))
    grasp = model.GRASP_POINT[0], 0.0, spec.gripper.fingers[0].origin[2]
    if config.payload_kg:
        inertial = (
            f'<inertial mass="{config.payload_kg}" pos="0 0 0" diaginertia="1e-9 1e-9 1e-9"/>'
        )
        chain += f'<body name="{side}_payload" pos="{_text(grasp)}">{inertial}</body>'
    chain += f'<site name="{side}_grasp" pos="{_text(grasp)}"/>'
    chain += f'<camera name="{side}_wrist" pos="0.05 0 0.07" xyaxes="0 -1 0 0.4 0 0.9" fovy="85"/>'
    for link, joint in reversed(list(zip(spec.links, spec.model.joints, strict=True))):
        friction = DRIVES[joint.motor].friction_nm if vendor_friction else JOINT_FRICTION_NM
        hinge = (
            f'range="{joint.lower} {joint.upper}" frictionloss="{friction}" '
            f'armature="{DRIVES[joint.motor].armature_kg_m2}"'
        )
        chain = _body(side, link, mass_scale, hinge, chain)
    return f"""
    <body name="{side}_base" pos="{_text(base)}" childclass="{side}">
      <geom type="box" size="0.035 0.1 0.035" pos="0 0 0.035"/>{chain}
    </body>"""


def _jaws(side: str, gripper: Gripper, mass_scale: float, ratio: float) -> str:
    """The driven joints share the motor's inertia, friction and damping. `ratio` is in m/rad."""
    parts = len(_driven(gripper))
    slide = f'type="slide" range="0 {gripper.finger_travel_m}" '
    driven = slide + (
        f'armature="{DRIVES[gripper.joint.motor].armature_kg_m2 / ratio**2 / parts}" '
        f'frictionloss="{GRIPPER_FRICTION_NM / ratio / parts}" '
        f'damping="{GRIPPER_DAMPING_NM_S / ratio**2 / parts}"'
    )
    if not gripper.has_crank:
        return "".join(_body(side, finger, mass_scale, driven) for finger in gripper.fingers)
    # MuJoCo's links are firm only between joints of like inertia, so the crank is a slide too.
    led = slide + 'armature="2"'
    return f"""{"".join(_body(side, finger, mass_scale, led) for finger in gripper.fingers)}
    <body name="{side}_crank">
      <inertial mass="1e-6" pos="0 0 0" diaginertia="1e-9 1e-9 1e-9"/>
      <joint name="{side}_crank" {driven}/>
    </body>"""


def _body(side: str, body: model.Body, mass_scale: float, joint: str, children: str = "") -> str:
    inertia = _text(entry * 1e-6 * mass_scale for entry in body.inertia_kg_mm2)
    return f"""
    <body name="{side}_{body.name}" pos="{_text(body.origin)}">
      <inertial mass="{body.mass * mass_scale}" pos="{_text(body.centre)}" fullinertia="{inertia}"/>
      <joint name="{side}_{body.name}" axis="{_text(body.axis)}" {joint}/>
      {SHAPES[body.name]}{children}
    </body>"""


def _motors(arm: Stand, config: SimConfig) -> str:
    side, _, spec, _ = arm
    gripper, ratio = spec.gripper, _metres_per_rad(arm, config)
    driven = [f'joint="{side}_{link.name}"' for link in spec.links] + [f'tendon="{side}_jaws"']
    peaks = [DRIVES[joint.motor].peak_torque_nm for joint in spec.joints]
    actuators = "".join(
        f'<general {part} forcerange="{-peak} {peak}"/>'
        for part, peak in zip(driven, peaks, strict=True)
    )
    links = f'<joint joint1="{side}_finger_a" joint2="{side}_finger_b" solref="0.005 1"/>'
    if gripper.has_crank:
        links += (
            f'<joint joint1="{side}_finger_a" joint2="{side}_crank" solref="0.005 1" '
            f'polycoef="{_text(_crank_curve(gripper, ratio))}"/>'
        )
    share = -1 / len(_driven(gripper)) / ratio
    jaws = "".join(f'<joint joint="{side}_{name}" coef="{share}"/>' for name in _driven(gripper))
    return f"""
    <tendon><fixed name="{side}_jaws">{jaws}</fixed></tendon>
    <equality>{links}</equality>
    <actuator>{actuators}</actuator>"""


def _driven(gripper: Gripper) -> list[str]:
    return ["crank"] if gripper.has_crank else [finger.name for finger in gripper.fingers]


def _metres_per_rad(arm: Stand, config: SimConfig) -> float:
    return arm.spec.gripper.finger_travel_m / get_gripper_travel(arm, config)


def _crank_curve(gripper: Gripper, ratio: float) -> list[float]:
    """A finger's place follows the crank's cosine. MuJoCo takes a quartic: this fits its slope."""
    stroke = gripper.finger_travel_m
    slid = np.linspace(0, stroke)
    slope = np.sin(CRANK_CLOSED_RAD + slid / ratio)
    place = np.polynomial.Polynomial.fit(slid, slope, 3).convert().integ()
    return list((place * stroke / place(stroke)).coef)


def _text(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
