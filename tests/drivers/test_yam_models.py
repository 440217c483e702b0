"""`robot.model`, `robot.kp` and `robot.kd`, judged from frames and by the vendor's figures."""

from contextlib import ExitStack, closing
from typing import NamedTuple

import mujoco
import numpy as np
import pytest

from drivers import yam
from drivers.sim.lockstep import Lockstep
from drivers.sim.rig import Rig
from drivers.yam.robot import Yam
from rtcore.config_file import load_config, overridden
from rtcore.errors import ConfigError, Refused
from rtcore.motion.controller import Controller
from tests.support import can_checker

POSITIONS = [0.4, 1.9, 1.2, -0.3, 0.6, 0]


class Vendor(NamedTuple):
    """From i2rt v1.4.9. The last two are MuJoCo's at POSITIONS, for its models with a gripper."""

    joint4_gains: tuple[float, float]
    joint4_torque_range: float
    joint4_gravity_factor: float
    gravity_nm: tuple[float, ...]  # of joints 2 to 5
    grasp_point: tuple[float, float, float]


# fmt: off
VENDOR = {
    "yam": Vendor((10, 1.5), 10, 1.2, (-8.555, 5.822, 1.02, 0.243), (0.44945, 0.08562, 0.07084)),
    "yam_pro":
        Vendor((40, 1.5), 10, 1.2, (-8.572, 5.82, 1.018, 0.243), (0.44929, 0.08556, 0.07073)),
    "yam_ultra":
        Vendor((40, 1.5), 10, 1.2, (-8.625, 5.829, 1.027, 0.276), (0.45111, 0.08352, 0.07467)),
    "yam_ultra_v2":
        Vendor((40, 3), 28, 1.1, (-8.791, 5.931, 1.026, 0.276), (0.45111, 0.08352, 0.07467)),
}
# fmt: on


def load_single_arm(*overrides):
    return load_config("configs/yam_single.toml", overrides)


@pytest.fixture
def start_arm(tmp_path):
    """Takes one simulated arm to its start pose, and returns the rig and each motor's commands."""
    with ExitStack() as stack:

        def start(*overrides):
            config = load_single_arm(f"sim.can_log={tmp_path}/can.log", *overrides)
            rig = stack.enter_context(closing(Rig(config)))
            rig.start()
            streams = can_checker.streams(tmp_path / "can.log")
            return rig, [streams["can_left", motor_id] for motor_id in range(1, 8)]

        yield start


@pytest.mark.parametrize("model", VENDOR)
def test_masses_and_geometry_are_the_vendors(model):
    vendor, config = VENDOR[model], load_single_arm(f"robot.model={model}")
    assert yam.gravity_torque(POSITIONS, model=model)[1:5] == pytest.approx(
        vendor.gravity_nm, abs=0.002
    )
    points, _ = Yam(config).hand_poses(np.array([*POSITIONS, 0]))
    assert points[0] == pytest.approx(vendor.grasp_point, abs=1e-4)
    with Lockstep(config) as sim:
        data, first = sim.world.data, sim.world.model.joint("left_link1")
        data.qpos[first.qposadr[0] :][:6] = POSITIONS
        mujoco.mj_forward(sim.world.model, data)
        assert data.site("left_grasp").xpos == pytest.approx(vendor.grasp_point, abs=1e-4)
        simulated_nm = data.qfrc_bias[first.dofadr[0] :][1:5]
        assert simulated_nm == pytest.approx(vendor.gravity_nm, abs=0.002)


@pytest.mark.parametrize("model", VENDOR)
def test_joint_4_gets_its_models_gains_and_torque_scale(start_arm, model):
    vendor, (rig, streams) = (
        VENDOR[model],
        start_arm(f"robot.model={model}", "robot.sag_compensation=false"),
    )
    assert (streams[3].kp[-1], streams[3].kd[-1]) == pytest.approx(vendor.joint4_gains, rel=0.015)
    gravity_nm = yam.gravity_torque(rig.controller.measured[:6], model=model)[3]
    torque_nm = streams[3].torque[-1] * vendor.joint4_torque_range / 10  # the checker assumes 10
    assert torque_nm == pytest.approx(vendor.joint4_gravity_factor * gravity_nm, abs=0.02)


@pytest.mark.parametrize("model", VENDOR)
def test_only_a_kp_that_hides_collisions_gets_a_warning(model):
    def get_warnings(*overrides):
        with closing(Rig(load_single_arm(f"robot.model={model}", *overrides))) as rig:
            return [f.detail for f in rig.robot.inspect(rig.sim) if f.level == "warning"]

    assert get_warnings() == []
    (warning,) = get_warnings("robot.kp=[80, 160, 80, 10, 10, 10]")
    assert warning == "at kp 160, left_joint2 detects no collision below 22 N·m"


def test_configured_gains_reach_the_motors(start_arm):
    _, streams = start_arm(
        "robot.kp=[60, 70, 90, 40, 15, 12]", "robot.kd={left = [4, 3, 2, 1, 0.8, 0.6, 0.4]}"
    )
    assert [s.kp.max() for s in streams] == pytest.approx([60, 70, 90, 40, 15, 12, 20], abs=0.13)
    assert [s.kd.max() for s in streams] == pytest.approx([4, 3, 2, 1, 0.8, 0.6, 0.4], abs=0.01)


def test_held_arms_are_not_taken_over_with_other_motor_types():
    with (
        Lockstep(load_single_arm("robot.model=yam_ultra_v2")) as sim,
        closing(Yam(sim.config)) as holder,
    ):
        successor = Yam(overridden(sim.config, ["robot.model=yam"]))
        holder.share(memory := memoryview(bytearray(holder.state_bytes)))
        successor.share(memory)
        Controller(sim.config, holder, sim).start()
        with pytest.raises(Refused, match="other motor types than robot"):
            successor.connect(sim)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("robot.model=big_yam", "Big YAM is not supported"),
        ("robot.model={left = 'Big_YAM'}", "Big YAM is not supported"),
        ("robot.model=yam_por", "did you mean yam_pro"),
        ("robot.model={right = 'yam'}", "robot.model must name exactly"),
        ("robot.kp=[80, 80]", "robot.kp"),
        ("robot.kp=[80, 80, 501, 10, 10, 10]", "robot.kp"),
        ("robot.kd=[5, 5, 5, 0, 1, 1]", "robot.kd"),
    ],
)
def test_a_bad_model_or_gain_is_rejected(override, message):
    with pytest.raises(ConfigError, match=message):
        load_single_arm(override)
