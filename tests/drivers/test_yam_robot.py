"""The driver against the emulator."""

import math
import socket
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

from drivers.sim.lockstep import Lockstep
from drivers.yam import gravity_torque
from drivers.yam.robot import Yam
from rtcore.errors import Fault
from rtcore.motion import moves
from rtcore.motion.controller import Controller
from rtcore.plan import Plan
from tests.support import can_checker
from tests.support.plant import arm_executor, yam_stream


@pytest.fixture
def bench(configure, tmp_path):
    """Gives the simulator, and a function that enables the arms."""
    with ExitStack() as stack:

        def make(*overrides):
            config = configure(f"sim.can_log={tmp_path}/can.log", *overrides)
            sim = stack.enter_context(Lockstep(config))
            robot = stack.enter_context(closing(Yam(sim.config)))

            def enable():
                controller = Controller(sim.config, robot, sim)
                controller.start()
                robot.calibrate(controller.sleep)
                controller.sleep(0.25)
                return controller

            return sim, enable

        yield make


def raised(bench, *overrides):
    sim, enable = bench(*overrides)
    controller = enable()
    moves.move_to(controller, sim.config.robot.start_pose)
    return sim, controller


def test_whole_turns_and_gripper_ends_are_found(bench):
    sim, enable = bench()
    motors = sim.simulator.motors
    motors[1].offset, motors[3].offset, motors[6].offset = math.tau, -math.tau, 6.23
    pose = np.array(sim.config.robot.start_pose)
    pose[6] = 0.25
    controller = enable()
    moves.move_to(controller, pose)
    sim.sleep(0.5)
    assert sim.world.angles[:6] == pytest.approx(pose[:6], abs=0.02)
    assert sim.world.data.joint("left_finger_a").qpos == pytest.approx(0.25 * 0.0475, abs=5e-4)


def test_a_shoulder_beyond_half_a_turn_is_not_folded(bench):
    sim, enable = bench()
    sim.simulator.motors[1].offset = 3.5
    assert enable().measured[1] == pytest.approx(3.5, abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda motor: motor.registers.update({22: 8.0}), "register 22"),
        (lambda motor: motor.registers.update({20: 10.0}), "register 20"),
        (lambda motor: motor.registers.update({10: 2}), "register 10"),
        (lambda motor: motor.registers.update({9: 0}), "timeout is off"),
        (lambda motor: motor.registers.update({9: 1000}), "timeout is 50 ms"),
        (lambda motor: motor.registers.update({7: 0}), "does not answer"),
        (lambda motor: motor.stop(0xC), "coil too hot"),
        (lambda motor: setattr(motor, "offset", -1.0), "no whole turn"),
        (lambda motor: setattr(motor, "status", 1), "already enabled"),
    ],
)
def test_a_wrong_motor_is_named_and_no_arm_joint_is_enabled(bench, tmp_path, spoil, message):
    sim, enable = bench()
    spoil(sim.simulator.motors[8])
    with pytest.raises(Fault, match=f"right_joint2.*{message}"):
        enable()
    assert "002#FFFFFFFFFFFFFFFC" not in (tmp_path / "can.log").read_text()


def test_a_timeout_left_by_another_driver_is_cleared(bench):
    sim, enable = bench()
    sim.simulator.motors[0].stop(0xD)
    enable()
    assert sim.simulator.motors[0].status == 1


def test_an_obstructed_gripper_fails_its_calibration(bench):
    sim, enable = bench()
    sim.world.model.joint("left_finger_a").range = 0, 0.03
    with pytest.raises(Fault, match="left_gripper travels"):
        enable()


@pytest.mark.parametrize("feedforward", [False, True])
def test_commanded_velocity_is_zero_unless_asked_for(bench, tmp_path, feedforward):
    raised(bench, *["robot.velocity_feedforward=true"] * feedforward)
    shoulder = can_checker.streams(tmp_path / "can.log")["can_left", 2]
    expected = np.diff(shoulder.target) * 100 if feedforward else 0
    assert shoulder.velocity[1:] == pytest.approx(expected, abs=0.05 if feedforward else 0.003)


def test_gains_and_gravity_torque_ramp_in(bench, tmp_path):
    _, controller = raised(bench, "robot.gravity_factors=[1, 1, 1.1, 1, 1, 1]")
    elbow = can_checker.streams(tmp_path / "can.log")["can_left", 3]
    assert np.diff(elbow.kp).max() < 4.2 < elbow.kp[0] < 8.1
    assert np.abs(np.diff(elbow.torque)).max() < 1.02
    assert (elbow.kp[-1], elbow.kd[-1]) == pytest.approx((80, 5), abs=0.13)
    assert elbow.torque[-1] == pytest.approx(
        1.1 * gravity_torque(controller.measured[:6])[2], abs=0.03
    )


def test_each_arm_has_its_own_gravity_factors_and_payload(bench, tmp_path):
    factors = "robot.gravity_factors={left = [1, 1, 1.2, 1, 1, 1], right = [1, 1, 1, 1, 1, 1]}"
    sim, controller = raised(bench, factors, "robot.payload_kg={left = 0, right = 0.1}")
    streams, bare = (
        can_checker.streams(tmp_path / "can.log"),
        gravity_torque(controller.command[:6]),
    )
    lever = sim.world.data.site("right_grasp").xpos - sim.world.data.body("right_link3").xpos
    assert streams["can_left", 3].torque[-1] == pytest.approx(1.2 * bare[2], abs=0.06)
    assert streams["can_right", 3].torque[-1] == pytest.approx(bare[2] + 0.981 * lever[0], abs=0.06)


def test_frames_can_wait_for_each_answer():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    stream, _ = yam_stream(ours, one_at_a_time=True)
    executor = arm_executor(stream)
    executor.step(time.monotonic())
    waited_s = executor.drain()["bus_s"][0]
    assert waited_s > 7 * 0.0005  # nobody answered, so it waited for each
    assert [theirs.recv(16)[0] for _ in range(7)] == [1, 2, 3, 4, 5, 6, 7]


def test_a_blocked_gripper_squeezes_at_its_cap(bench):
    sim, controller = raised(bench)
    sim.world.model.joint("left_finger_a").range = 0.03, 0.0475
    pose = controller.command
    pose[6] = 0
    controller.play(Plan(np.stack([pose, pose]), sim.now(), 1))
    torques = [sim.sleep(0.002) or sim.world.torques[6] for _ in range(500)]
    assert 0.75 < torques[-1] <= max(torques) < 1.2


def test_a_register_answer_is_not_taken_for_feedback(bench):
    sim, controller = raised(bench)
    for can_id, data in [(0x12, "0200550940000000"), (0x12, "1380007ff7ff1e1e"), (0x12, "0200aa")]:
        sim.simulator.ports["left"].bus.send(can_id, bytes.fromhex(data))
    sim.sleep(0.01)
    controller.poll()
    assert controller.measured[1] == pytest.approx(1.45, abs=0.02)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda motor: motor.registers.update({7: 0x40}), "right_joint6 has stopped answering"),
        (lambda motor: motor.stop(0xA), "right_joint6: motor status A, over-current"),
    ],
)
def test_a_failed_motor_is_named_and_the_others_hold(bench, spoil, message):
    sim, controller = raised(bench)
    assert controller.tick["time_s"] - controller.tick["feedback_time_s"] == pytest.approx(0.01)
    spoil(sim.simulator.motors[12])
    sim.sleep(2)
    with pytest.raises(Fault, match=message):
        controller.poll()
    assert sim.world.angles[7:11] == pytest.approx(sim.config.robot.start_pose[7:11], abs=0.03)


def test_a_blocked_move_says_so(bench):
    sim, controller = raised(bench)
    sim.world.model.joint("left_link2").range = 1, 3
    with pytest.raises(Fault, match="left_joint2 is blocked"):
        moves.move_to(controller, np.zeros(14))
