"""Each gripper against the emulator, judged from frames and by the figures in I2RT's files."""

import math
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
import pytest

from drivers.sim.lockstep import Lockstep
from drivers.yam.gripper import GRIPPERS
from drivers.yam.robot import Yam
from rtcore.config_file import load_config, overridden
from rtcore.errors import ConfigError, Fault
from rtcore.motion import moves
from rtcore.motion.controller import Controller
from rtcore.plan import Plan
from tests.support import can_checker


class Vendor(NamedTuple):
    kp: float
    kd: float
    travel_rad: float  # as measured on real linear grippers; the vendor states 6.57
    opening_m: float
    mass_kg: float
    centre_m: float  # ahead of the flange


VENDOR = {
    "linear_4310": Vendor(20, 0.5, 5.25, 0.096, 0.695227, 0.03906),
    "linear_3507": Vendor(10, 0.3, 5.25, 0.096, 0.445008, 0.044541),
    "flexible_4310": Vendor(20, 0.5, 5.25, 0.096, 0.697071, 0.027167),
    "crank_4310": Vendor(20, 0.5, 2.83, 0.071, 0.6, 0.045375),
}
CLOSED_RAD, CRANK_M = math.radians(8), 0.01797  # a crank's angle when closed, and its radius


@pytest.fixture
def log(tmp_path):
    return tmp_path / "can.log"


@pytest.fixture
def enable(log):
    """Calibrates one arm that has the gripper `fitted`, and is said to have `told`."""
    with ExitStack() as stack:

        def make(fitted, *overrides, told=None):
            given = f"sim.can_log={log}", "robot.gravity_factors=[1, 1, 1, 1, 1, 1]", *overrides
            config = load_config("configs/yam_single.toml", [f"robot.gripper={fitted}", *given])
            sim = stack.enter_context(Lockstep(config))
            config = overridden(sim.config, [f"robot.gripper={told}"] if told else [])
            robot = stack.enter_context(closing(Yam(config)))
            controller = Controller(config, robot, sim)
            controller.start()
            robot.calibrate(controller.sleep)
            controller.sleep(0.25)
            return sim, controller

        yield make


def command(controller, index, position, seconds):
    pose = controller.command
    pose[index] = position
    controller.play(Plan(np.stack([pose, pose]), controller.clock.now(), 1))
    controller.sleep(seconds)


def travel_rad(stream):
    return can_checker.COUNT_RAD / stream["count"][0]


@pytest.mark.parametrize("name", VENDOR)
def test_gains_travel_direction_and_weight_are_the_vendors(enable, log, name):
    vendor, (sim, controller) = VENDOR[name], enable(name)
    finger = sim.world.data.joint("left_finger_a").qpos
    assert 2 * finger[0] == pytest.approx(vendor.opening_m, abs=0.002)
    moves.move_to(controller, [0, 0, 0, 0, 0, 0, 0.5])
    assert 2 * finger[0] == pytest.approx(vendor.opening_m / 2, abs=0.002)

    streams = can_checker.streams(log)
    gripper, wrist = streams["can_left", 7], streams["can_left", 4]
    assert (gripper.kp.max(), gripper.kd.max()) == pytest.approx((vendor.kp, vendor.kd), rel=0.015)
    assert travel_rad(gripper) == pytest.approx(vendor.travel_rad, abs=0.05)
    assert gripper.target[[0, -1]] == pytest.approx([1, 0.5], abs=0.015)  # positive turns close
    moment = 0.056777 + vendor.mass_kg * (0.1096 + vendor.centre_m)  # kg·m, with links 4 and 5
    assert wrist.torque[-1] == pytest.approx(9.81 * moment, abs=0.012)
    assert sim.world.angles[3] == pytest.approx(0, abs=0.015)  # the simulated one weighs the same


def test_a_dm3507_gets_its_torque_on_its_own_scale(enable, log):
    enable("linear_3507")
    frames = [line[-16:] for line in log.read_text().splitlines() if " 007#" in line]
    pushes = {round(int(data[-3:], 16) / 4095 * 10 - 5, 2) for data in frames if data[:2] != "FF"}
    assert pushes == {0.5, 0, -0.5}


@pytest.mark.parametrize(
    ("name", "opened"),
    [("linear_3507", 0.6), ("flexible_4310", 0.6), ("crank_4310", 0.5), ("crank_4310", 0.1)],
)
def test_a_blocked_gripper_squeezes_with_the_vendors_torque(enable, log, name, opened):
    sim, controller = enable(name)
    angle, linear = math.radians(8 + 162 * opened), "crank" not in name
    place_m = opened * 0.0475 if linear else CRANK_M * (math.cos(CLOSED_RAD) - math.cos(angle))
    sim.world.model.joint("left_finger_a").range[0] = place_m
    command(controller, 6, 0, 1.2)
    assert controller.measured[6] == pytest.approx(opened, abs=0.03)
    wanted = 0.3 + 50 * (0.096 / 6.57 if linear else CRANK_M * math.sin(angle))
    stream = can_checker.streams(log)["can_left", 7]
    asked = stream.kp * (stream.measured - stream.target) * travel_rad(stream)
    count_nm = asked[-1] / stream.kp[-1] * 500 / 4095  # kp is rounded down
    assert wanted - count_nm - 0.03 < asked[-1] < wanted + 0.02
    assert asked.max() < 1.22


@pytest.mark.parametrize("name", ["flexible_4310", "crank_4310"])
def test_the_guard_keeps_each_grippers_own_fingers_off_the_table(enable, name):
    workspace = "workspace={table_height = 0.06, table_give = 0, bases = {left = [0, 0, 0, 0]}}"
    sim, controller = enable(name, workspace, "robot.start_pose=[0, 1.45, 1.45, -0.8, 0, 0, 1]")
    sim.world.things["red"][:2], sim.world.things["box"][:2] = (5, 5), (6, 6)
    moves.to_start(controller)
    command(controller, 1, 2.6, 2)
    assert "table" in controller.obstruction
    # Where the vendor's meshes end, in the hand's frame.
    tip = {"flexible_4310": (0.1418, 0.049, -0.008), "crank_4310": (0.1468, 0.04, -0.0507)}[name]
    hand = sim.world.data.body("left_hand")
    assert (hand.xpos + hand.xmat.reshape(3, 3) @ tip)[2] == pytest.approx(0.062, abs=0.006)


@pytest.mark.parametrize(
    ("name", "corners"),
    [
        ("linear_4310", [(0.117, -0.022, -0.018), (0.095, -0.063, 0.026), (0.144, -0.025, -0.006)]),
        ("flexible_4310", [(0.108, 0, -0.021), (0.105, 0.074, -0.022), (0.141, 0.024, -0.006)]),
        ("crank_4310", [(0.119, 0, -0.013), (0.089, 0.058, -0.05), (0.146, -0.02, -0.049)]),
    ],
)
def test_the_guards_spheres_cover_the_fingers_at_every_opening(name, corners):
    """The corners are of the vendor's meshes, in the hand's frame."""
    for corner in corners:
        assert min(math.dist(corner, s.centre) - s.radius for s in GRIPPERS[name].cover) < 0.005


@pytest.mark.parametrize(
    ("fitted", "told", "message", "enabled"),
    [
        ("linear_3507", "linear_4310", "register 20.*set robot.gripper to linear_3507$", False),
        ("crank_4310", "linear_3507", "set robot.gripper to linear_4310 or .* crank_4310$", False),
        ("crank_4310", "linear_4310", "travels 2.8.*robot.gripper be crank_4310", True),
        ("linear_4310", "crank_4310", "travels 5.*be linear_4310 or flexible_4310", True),
    ],
)
def test_a_wrong_gripper_is_named_before_it_gets_a_target(
    enable, log, fitted, told, message, enabled
):
    with pytest.raises(Fault, match=message):
        enable(fitted, told=told)
    assert ("#FFFFFFFFFFFFFFFC" in log.read_text()) == enabled
    assert ("can_left", 7) not in can_checker.streams(log)


def test_arms_that_are_taken_over_do_not_start_with_another_gripper():
    config = load_config("configs/yam_single.toml", ["robot.gripper=crank_4310"])
    with Lockstep(config) as sim, closing(Yam(sim.config)) as holder:
        heir = Yam(overridden(sim.config, ["robot.gripper=linear_4310"]))
        holder.share(memory := memoryview(bytearray(holder.state_bytes)))
        heir.share(memory)
        Controller(sim.config, holder, sim).start()
        holder.calibrate(sim.sleep)
        assert [finding.level for finding in holder.inspect(sim)] == ["ok"]
        assert "correct robot.gripper" in str(list(heir.inspect(sim))[-1])


def test_each_arm_can_have_its_own(configure, log):
    grippers = "robot.gripper={left = 'crank_4310', right = 'linear_3507'}"
    config = configure(grippers, f"sim.can_log={log}")
    with Lockstep(config) as sim, closing(Yam(sim.config)) as robot:
        controller = Controller(sim.config, robot, sim)
        controller.start()
        robot.calibrate(controller.sleep)
        controller.sleep(0.3)
    left, right = (can_checker.streams(log)[bus, 7] for bus in ("can_left", "can_right"))
    assert (travel_rad(left), travel_rad(right)) == pytest.approx((2.83, 5.25), abs=0.05)
    assert (left.kp.max(), right.kp.max()) == pytest.approx((20, 10), abs=0.13)


@pytest.mark.parametrize(
    ("given", "message"),
    [("crank", "robot.gripper cannot be crank"), ("{left = 'crank_4310'}", "must name exactly")],
)
def test_a_bad_choice_is_refused(configure, given, message):
    with pytest.raises(ConfigError, match=message):
        configure(f"robot.gripper={given}")
