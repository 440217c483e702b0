"""The torque counts as off only from the motors' own status."""

from contextlib import ExitStack, closing

import pytest

from drivers.sim.lockstep import Lockstep
from drivers.yam.protocol import DISABLED, ENABLED, TIMED_OUT, Register
from drivers.yam.robot import Yam
from rtcore.errors import Fault
from rtcore.motion.controller import Controller, JointFault

MINIMAL_FIRMWARE = 'sim.unanswered_frames=["refresh", "clear_error", "command_while_disabled"]'


@pytest.fixture
def sim(configure):
    with Lockstep(configure(MINIMAL_FIRMWARE)) as lockstep:
        yield lockstep


@pytest.fixture
def make_robot(sim):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Yam(sim.config)))


def start_controller(sim, robot):
    controller = Controller(sim.config, robot, sim)
    controller.start()
    controller.sleep(0.1)
    return controller


def get_statuses(sim):
    return [motor.status for motor in sim.simulator.motors]


@pytest.mark.parametrize("was_driven", [True, False])
def test_shut_down_confirms_every_motor(sim, make_robot, was_driven):
    robot = make_robot()
    if was_driven:
        start_controller(sim, robot)
        sim.stop_ticking()
    sim.simulator.motors[3].stop(TIMED_OUT)  # has no torque, and stays latched
    robot.shut_down(sim)
    assert get_statuses(sim) == [DISABLED] * 3 + [TIMED_OUT] + [DISABLED] * 10
    assert robot.commanded_s is None


def test_shut_down_names_silent_and_still_enabled_motors(sim, make_robot, monkeypatch):
    robot, motors = make_robot(), sim.simulator.motors
    start_controller(sim, robot)
    sim.stop_ticking()
    monkeypatch.setattr(motors[5], "_on_special", lambda _: None)
    motors[5].registers[Register.TIMEOUT] = 0  # or it would switch itself off meanwhile
    motors[8].answers = False
    with pytest.raises(Fault, match="may still be on") as raised:
        robot.shut_down(sim)
    assert [joint.name for joint in robot.joints if joint.name in str(raised.value)] == [
        robot.joints[5].name,
        robot.joints[8].name,
    ]
    assert get_statuses(sim).count(ENABLED) == 1


def test_shut_down_cannot_confirm_without_a_bus(sim, make_robot, configure):
    with pytest.raises(Fault, match=r"left_gripper: cannot open .*right_gripper: cannot open"):
        Yam(configure()).shut_down(sim)


@pytest.mark.parametrize("shares_state", [True, False])
def test_shut_down_leaves_another_senders_arms_held(sim, make_robot, shares_state):
    holder, robot = make_robot(), make_robot()
    holder.share(memory := memoryview(bytearray(holder.state_bytes)))
    if shares_state:
        robot.share(memory)
    controller = start_controller(sim, holder)
    with pytest.raises(Fault, match=r"another process commands left_.*right_gripper"):
        robot.shut_down(sim)
    controller.sleep(0.5)  # raises if a motor stopped
    assert get_statuses(sim) == [ENABLED] * 14


def test_the_tick_reports_which_motors_are_disabled(sim, make_robot):
    robot = make_robot()
    controller = start_controller(sim, robot)
    sim.simulator.motors[2].answers = False
    robot.disable("left")
    controller.sleep(0.05, excusing_motors=True)
    is_off = (controller.each("faults") & JointFault.MOTOR_STATUS.value) != 0
    assert is_off.tolist() == [index < 7 and index != 2 for index in range(14)]
