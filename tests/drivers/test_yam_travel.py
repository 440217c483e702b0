"""A gripper's travel: the first measurement, its stored reference, and later starts."""

import json
from contextlib import closing

import pytest

from drivers.sim.lockstep import Lockstep
from drivers.yam import arm
from drivers.yam.bus import open_bus
from drivers.yam.robot import Yam
from rtcore.config_file import load_config
from rtcore.errors import Fault, Refused
from rtcore.motion.controller import Controller

BUS = "robot.buses.left=can_left"


@pytest.fixture
def record_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "rtcore/grippers/can_left.json"


@pytest.fixture
def start_arm(record_path, monkeypatch):
    """Starts the driver on `can_left`, which is routed to a simulator, and returns the travel."""
    monkeypatch.setattr(arm.interface, "check_interface", lambda _: ())

    def start(*overrides, remeasures_travel=False, object_width_m=0.0):
        config = load_config("configs/yam_single.toml", [BUS, *overrides])
        with Lockstep(config) as sim, closing(Yam(config, remeasures_travel)) as robot:
            monkeypatch.setattr(arm, "open_bus", lambda _: open_bus(sim.config.robot.buses["left"]))
            sim.world.model.joint("left_finger_a").range[0] = object_width_m / 2
            controller = Controller(config, robot, sim)
            controller.start()
            robot.calibrate(controller.sleep)
            return robot.get_gripper_travels()["left"]

    return start


@pytest.mark.parametrize(
    ("gripper", "travel_rad"),
    [
        ("linear_4310", 5.0),
        ("linear_4310", 6.6),
        ("linear_3507", 5.1),
        ("flexible_4310", 7.2),
        ("crank_4310", 2.2),
        ("crank_4310", 3.0),
    ],
)
def test_the_first_measurement_is_stored_and_later_starts_pass(
    start_arm, record_path, gripper, travel_rad
):
    overrides = f"robot.gripper={gripper}", f"sim.gripper_travel_rad={travel_rad}"
    start_arm(*overrides, remeasures_travel=True)
    stored = record_path.read_bytes()
    assert json.loads(stored)["travel_rad"] == pytest.approx(travel_rad, abs=0.06)
    assert start_arm(*overrides) == pytest.approx(travel_rad, abs=0.06)
    assert record_path.read_bytes() == stored


def test_a_long_gripper_that_holds_an_object_is_not_taken_for_a_short_one(start_arm, record_path):
    record_path.parent.mkdir(parents=True)
    record_path.write_text('{"gripper":"linear_4310","travel_rad":6.57,"format_version":1}')
    with pytest.raises(Fault, match=r"travels 5\.\d\d rad, but 6.57 when it was measured empty"):
        start_arm("sim.gripper_travel_rad=6.57", object_width_m=0.019)


def test_an_implausible_first_measurement_is_not_stored(start_arm, record_path):
    with pytest.raises(Fault, match="between its fingers"):
        start_arm(remeasures_travel=True, object_width_m=0.03)
    assert not record_path.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has not been measured"),
        ("{", "cannot read"),
        ('{"gripper":"crank_4310","travel_rad":2.8}', "is for a crank_4310"),
        ('{"format_version":2}', "upgrade rtcore"),
    ],
)
def test_no_motor_is_enabled_without_a_usable_reference(
    start_arm, record_path, tmp_path, content, message
):
    if content:
        record_path.parent.mkdir(parents=True)
        record_path.write_text(content)
    with pytest.raises(Refused, match=f"{message}.*rtcore calibrate"):
        start_arm(f"sim.can_log={tmp_path}/can.log")
    assert "FFFC" not in (tmp_path / "can.log").read_text()


def test_the_command_measures_simulated_grippers_and_stores_nothing(record_path, launch):
    assert "simulating" in launch("sim").stderr.readline()
    output, errors = launch("calibrate", "--json").communicate(timeout=60)
    travels = json.loads(output).get("gripper_travel_rad")
    assert travels == pytest.approx({"left": 5.25, "right": 5.25}, abs=0.06), errors
    assert not record_path.parent.exists()
