"""The vendor's figures for each I2RT YAM model, up to its flange, in SI units."""

from typing import NamedTuple

Vector = tuple[float, float, float]


class MotorType(NamedTuple):
    """A Damiao motor. The `*_range` values scale the wire fields and are no safety limits."""

    position_range: float
    velocity_range: float
    torque_range: float


MOTOR_TYPES = {
    "DM4340": MotorType(12.5, 10.0, 28.0),
    "DM4310": MotorType(12.5, 30.0, 10.0),
    "DM3507": MotorType(12.5, 50.0, 5.0),
}
GEAR_RATIOS = {"DM4340": 40.0, "DM4310": 10.0, "DM3507": 7.0}
REPLY_OFFSET = 0x10  # motor n listens on id n and answers on n + 0x10


class Joint(NamedTuple):
    """A motor's place in the arm, with the vendor's gains."""

    name: str
    motor: str
    lower: float
    upper: float
    kp: float
    kd: float
    floating_kd: float

    @property
    def is_gripper(self) -> bool:
        return self.name == "gripper"


_JOINTS = (
    Joint("joint1", "DM4340", -2.61799, 3.14159, 80.0, 5.0, 0.1),
    Joint("joint2", "DM4340", 0.0, 3.66519, 80.0, 5.0, 0.1),
    Joint("joint3", "DM4340", 0.0, 3.14159, 80.0, 5.0, 0.1),
    Joint("joint4", "DM4310", -1.69297, 1.5708, 10.0, 1.5, 0.3),
    Joint("joint5", "DM4310", -1.5708, 1.5708, 10.0, 1.5, 0.05),
    Joint("joint6", "DM4310", -2.0944, 2.0944, 10.0, 1.5, 0.05),
)

GRASP_POINT: Vector = (0.1347, 0.0, 0.0)  # in the hand's frame, whatever the gripper
GRAVITY = 9.81


class Body(NamedTuple):
    """A link. At the zero pose all frames are parallel: x forward, z up."""

    name: str
    origin: Vector  # in the parent's frame
    axis: Vector
    mass: float
    centre: Vector
    inertia_kg_mm2: tuple[float, ...]  # xx yy zz xy xz yz, about the centre of mass


# fmt: off
_LINKS = (
    Body("link1", (0, 0, 0.068), (0, 0, 1), 0.101218, (0.007278, 0.001725, 0.023364),
         (126.0, 47.7, 114.7, -2.6, -13.4, -4.6)),
    Body("link2", (0.02, 0, 0.0455), (0, 1, 0), 1.46908, (-0.129165, 0.000774, 0.000134),
         (800.1, 14599.0, 14668.6, -3.2, 0.4, 0)),
    Body("link3", (-0.264, 0, 0), (0, -1, 0), 0.982553, (0.135083, -0.000849, 0.055605),
         (937.6, 7631.0, 7589.4, -11.0, -640.7, 4.4)),
    Body("link4", (0.245, 0, 0.06), (0, -1, 0), 0.462165, (0.057553, 0.001175, 0.055096),
         (604.5, 764.0, 473.6, 29.3, -238.8, 30.1)),
    Body("link5", (0.074, 0, 0.0405), (0, 0, -1), 0.403307, (0.000826, 0.000035, -0.037585),
         (181.1, 219.8, 184.3, -0.3, 12.9, 0.2)),
)
# fmt: on


class Sphere(NamedTuple):
    link: int
    centre: Vector
    radius: float


class ArmModel(NamedTuple):
    joints: tuple[Joint, ...]
    links: tuple[Body, ...]  # 1 to 5
    flange: Vector  # in link 5's frame
    gravity_factors: tuple[float, ...]

    @property
    def cover(self) -> tuple[Sphere, ...]:
        """The workspace guard's collision spheres, without the gripper's."""
        return (
            Sphere(0, (0, 0, 0.02), 0.06),
            *(Sphere(1, (-0.066 * i, 0, 0), 0.046) for i in range(5)),
            *(Sphere(2, (0.061 * i, 0, 0.06), 0.046) for i in range(5)),
            Sphere(3, (self.links[4].origin[0], 0, 0.07), 0.042),
            Sphere(4, (self.flange[0] - 0.0356, 0, -0.0405), 0.046),
        )


def _set_mass(body: Body, mass: float) -> Body:
    """The vendor's models of one link share its shape, so the inertia scales with the mass."""
    inertia = tuple(entry * mass / body.mass for entry in body.inertia_kg_mm2)
    return body._replace(mass=mass, inertia_kg_mm2=inertia)


YAM = ArmModel(_JOINTS, _LINKS, (0.0356, 0, -0.0405), (1.0, 1.1, 1.1, 1.2, 1.0, 1.0))
YAM_PRO = YAM._replace(
    joints=(*_JOINTS[:3], _JOINTS[3]._replace(kp=40.0), *_JOINTS[4:]),
    links=(
        _LINKS[0],
        _set_mass(_LINKS[1], 1.52608)._replace(centre=(-0.129165, -0.000725, -0.000134)),
        _LINKS[2],
        _LINKS[3]._replace(centre=(0.057553, 0.001174, 0.054896)),
        _LINKS[4]._replace(origin=(0.074, 0, 0.0403)),
    ),
)
YAM_ULTRA = YAM_PRO._replace(
    links=(
        _LINKS[0]._replace(origin=(0, 0, 0.0733)),
        _set_mass(YAM_PRO.links[1], 1.63122),
        _LINKS[2],
        YAM_PRO.links[3]._replace(centre=(0.057553, 0.002174, 0.054896)),
        _LINKS[4]._replace(origin=(0.070385, 0.001, 0.0403), centre=(0.007174, 3.6e-5, -0.037585)),
    ),
    flange=(0.041948, 0, -0.0405),
)
YAM_ULTRA_V2 = YAM_ULTRA._replace(
    joints=(*_JOINTS[:3], _JOINTS[3]._replace(motor="DM4340", kp=40.0, kd=3.0), *_JOINTS[4:]),
    links=(
        *YAM_ULTRA.links[:2],
        _set_mass(YAM_ULTRA.links[2], 1.06053),
        _set_mass(YAM_ULTRA.links[3], 0.46079),
        YAM_ULTRA.links[4],
    ),
    gravity_factors=(1.0, 1.2, 1.1, 1.1, 1.2, 1.0),
)
MODELS = {"yam": YAM, "yam_pro": YAM_PRO, "yam_ultra": YAM_ULTRA, "yam_ultra_v2": YAM_ULTRA_V2}
