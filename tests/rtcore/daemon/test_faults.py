"""Each fault, judged from the frames and the simulated arms."""

import math
import re
import socket

import numpy as np
import pytest

from drivers.sim.bus import SimulatedBus
from drivers.sim.hands import BASES, Hand, joints_for
from rtcore import wire
from rtcore.errors import Fault
from tests.support import can_checker
from tests.support.scripted import (
    ALLOW_JUMPS,
    IMPERFECT,
    answering,
    play,
    ramp,
    recorded_faults,
    running,
)

LEFT, RIGHT = slice(0, 6), slice(7, 13)
ENABLE = "#FFFFFFFFFFFFFFFC"


def assert_holds(run, *arms):
    """They come to rest near where they are, and stay there under power."""
    before = run.world.angles.copy()
    yield 1.5
    held = run.world.angles.copy()
    yield 3
    for arm in arms:
        assert run.world.angles[arm] == pytest.approx(held[arm], abs=0.002)
        assert held[arm] == pytest.approx(before[arm], abs=0.1)
        assert all(motor.status == 1 for motor in run.motors[arm])


def setting(thing, **values):
    return lambda run: vars(thing(run)).update(values)


def fill_queue(run):
    bus = run.daemon.controller.robot._arms["left"].bus
    bus._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # about ten frames
    run.ports["left"].stalled = True


def raiser(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("inject", "named"),
    [
        (lambda run: run.motors[1].stop(0xD), "left_joint2: motor status D, communication lost"),
        (lambda run: run.motors[2].stop(0x9), "left_joint3: motor status 9, under-voltage"),
        (setting(lambda run: run.motors[4], answers=False), "left_joint5 has stopped answering"),
        (lambda run: run.ports["left"].cut_power(), "left arm's bus .* is silent"),
        (lambda run: run.ports["left"].go_bus_off(), "left arm's bus .* is bus-off"),
        (lambda run: run.ports["left"].bus.close(), "left arm's bus .* has vanished"),
        (fill_queue, "left arm's bus .* takes no frames"),
    ],
)
def test_faults_1_3_4_9_12_when_one_arm_fails_the_other_holds(config, log, inject, named):
    def script(run):
        yield from running(run)
        enables = log.read_text().count(ENABLE)
        inject(run)
        yield from assert_holds(run, RIGHT)
        assert log.read_text().count(ENABLE) == enables  # fault 2: never unasked
        assert (yield "start")

    assert re.search(named, recorded_faults(play(config, script))[0])


@pytest.mark.parametrize(
    ("inject", "named"),
    [
        (setting(lambda run: run.sim, view=raiser(Fault("camera base is stale"))), "camera base"),
        (setting(lambda run: run.sim, view=raiser(KeyError("a bug"))), "KeyError"),
        (
            setting(lambda run: run.task._link, send=lambda _: None),
            "from the policy server at ipc://",
        ),
        (
            setting(lambda run: run.task._link, _answer=lambda _: wire.Error(None, "NaN", True)),
            "bad chunk",
        ),
        (
            setting(lambda run: run.task._journal._recorder, _failure=OSError("No space")),
            "No space",
        ),
    ],
)
def test_pitfall_2_a_software_fault_brakes_holds_and_latches(config, log, inject, named):
    def script(run):
        yield from running(run)
        inject(run)
        yield lambda: run.daemon.state == "faulted"
        yield from assert_holds(run, LEFT, RIGHT)

    assert named in recorded_faults(play(config, script))[0]
    assert can_checker.violations(log) == []


def test_faults_4_7_9_brief_troubles_are_ridden_out(config):
    def script(run):
        yield from running(run)
        fill_queue(run)
        yield 0.06
        run.ports["left"].stalled, run.motors[9].answers = False, False
        yield 0.03
        run.motors[9].answers = True
        run.ports["left"].bus.send(0x12, bytes.fromhex("0200550940000000"))
        wrist = run.world.angles[5]
        yield 2
        assert run.world.angles[5] == pytest.approx(wrist + 0.2, abs=0.03)

    summary = play(config, script).task.summary()
    assert (summary.faults, summary.unsent_frames > 0) == ([], True)


def test_without_feedback_the_last_hold_is_streamed(config):
    def script(run):
        yield from running(run)
        for motor in run.motors:
            motor.registers[7] = 0x40  # they obey, but their answers go astray
        yield from assert_holds(run, LEFT, RIGHT)

    assert "is silent" in recorded_faults(play(config, script))[0]


def test_fault_2_reset_takes_up_only_the_motor_that_stopped_and_without_a_swing(config, log):
    def script(run):
        yield from running(run)
        run.motors[3].stop(0xD)
        yield 4
        sagged, mark, speeds = run.world.angles.copy(), len(log.read_text()), []
        assert abs(sagged[3] + 1.25) > 0.1
        order = run.daemon.submit("reset")
        for _ in range(150):
            yield 0.01
            speeds.append(np.abs(run.world.speeds).max())
        assert order.error.result(0) is None
        assert (max(speeds) < 0.3, run.motors[3].status) == (True, 1)
        assert run.world.angles == pytest.approx(sagged, abs=0.03)
        assert log.read_text()[mark:].count("#FFFFFFFFFFFFFF") == 2
        streams = can_checker.streams(log)
        assert np.diff(streams["can_left", 4].kp[-140:]).max() < 0.7
        assert np.ptp(streams["can_left", 2].kp[-500:]) == 0
        assert np.ptp(streams["can_left", 2].target[-300:]) == 0
        assert (yield "start") is None

    play(config, script)


def test_faults_3_and_6_after_a_power_cut_turns_and_gripper_ends_are_found_again(configure):
    def script(run):
        yield from running(run)
        run.ports["left"].cut_power()
        yield 8
        run.ports["left"].restore_power()
        fallen = run.world.angles.copy()
        yield 1
        assert not any(motor.status for motor in run.motors[:7])
        assert (yield "reset") is None
        assert run.world.angles[LEFT] == pytest.approx(fallen[LEFT], abs=0.05)
        yield from running(run)
        assert run.world.angles[:5] == pytest.approx([0, 1.45, 1.45, -1.25, 0], abs=0.05)
        assert run.world.data.joint("left_finger_a").qpos == pytest.approx(0.0475, abs=0.002)

    play(configure("sim.winding_damping=true"), script)


def test_fault_10_an_arm_that_settles_low_still_arrives(configure):
    def script(run):
        yield from running(run)
        assert 0.02 < np.abs(run.world.angles[:5] - [0, 1.45, 1.45, -1.25, 0]).max() < 0.1
        yield "home"
        yield lambda: run.daemon.state == "off"

    assert (
        recorded_faults(
            play(configure("sim.mass_error=0.3", "robot.sag_compensation=false"), script)
        )
        == []
    )


@pytest.mark.parametrize("stop_after_s", [None, 0.3, 0.8])
@pytest.mark.parametrize("motor", [0, 5])
def test_after_a_collision_the_target_backs_off_to_a_small_torque(config, log, motor, stop_after_s):
    def turn(request):
        rows = np.tile(config.robot.start_pose, (50, 1))
        rows[:, motor] = max(request.state[motor] - 0.65, -1)
        return rows

    def script(run):
        run.world.model.joint(["left_link1", "left_hand"][motor > 0]).range = -0.3, 1
        yield "start"
        yield lambda: run.daemon.state == "faulted"
        if stop_after_s:
            yield stop_after_s
            yield "stop"
        yield 2.5
        assert abs(run.world.torques[motor]) < (2.3 if motor == 0 else 0.4)
        yield from assert_holds(run, LEFT, RIGHT)

    assert (
        f"left_joint{motor + 1} is blocked"
        in recorded_faults(play(config, script, answering(turn)))[0]
    )
    assert can_checker.violations(log) == []


def test_motors_heat_with_the_square_of_their_torque(config):
    def script(run):
        yield from running(run)
        yield "stop"
        before = np.array([motor.temperature_c for motor in run.motors[1:3]])
        yield 10
        rise = np.array([motor.temperature_c for motor in run.motors[1:3]]) - before
        assert rise[0] / rise[1] == pytest.approx(np.divide(*run.world.torques[1:3]) ** 2, rel=0.1)

    play(config, script)


@pytest.mark.parametrize("latched", [False, True])
def test_an_arm_that_heats_lowers_itself_slowly_while_the_other_holds(config, caplog, latched):
    def script(run):
        yield from running(run)
        if latched:
            run.motors[12].stop(0xA)
        run.motors[2].temperature_c = 72
        yield 1
        assert "left_joint3 is at 72" in caplog.text
        run.motors[2].temperature_c, right, speeds = 81, run.world.angles[7:12].copy(), []
        while run.motors[2].status == 1:
            speeds.append(np.abs(run.world.speeds[1:3]).max())
            yield 0.02
        assert run.motors[2].status == 0  # switched off, not tripped
        assert max(speeds) < 0.35
        assert run.world.angles[1:3] == pytest.approx(0, abs=0.05)
        yield 2
        assert run.world.angles[7:12] == pytest.approx(right, abs=0.02)

    assert any("left_joint3 is at 81" in fault for fault in recorded_faults(play(config, script)))


def test_a_hot_arm_whose_way_down_is_blocked_does_not_strain_against_it(config):
    def script(run):
        yield from running(run)
        run.world.model.joint("left_link2").range = 1.4, 3
        run.motors[1].temperature_c = 83
        yield 40
        assert (run.motors[1].status, run.motors[1].temperature_c < 88) == (1, True)

    play(config, script)


def test_a_dead_arms_last_temperature_does_not_hide_the_others(config):
    def script(run):
        yield from running(run)
        run.motors[2].temperature_c = 95
        yield 0.1
        run.ports["left"].cut_power()
        yield 1
        run.motors[9].temperature_c = 85
        yield lambda: run.motors[9].status == 0
        assert run.world.angles[8:10] == pytest.approx(0, abs=0.05)

    play(config, script)


@pytest.mark.parametrize(
    ("dead", "fault", "right_shoulder"),
    [(13, "right_gripper: did not report", 0), (12, "torque stays on: right", 1.45)],
)
def test_home_parks_each_arm_that_can_still_be_driven(config, dead, fault, right_shoulder):
    def script(run):
        yield from running(run)
        run.motors[dead].answers = False
        yield 1
        assert (yield "home") is None
        yield lambda: run.daemon.state == "faulted"
        yield 1
        assert fault in "; ".join(run.daemon.faults)
        assert (run.motors[1].status, run.world.angles[1] < 0.05) == (0, True)
        assert run.world.angles[8] == pytest.approx(right_shoulder, abs=0.05)

    play(config, script)


def test_fault_12_reset_reopens_a_bus_that_has_come_back(config):
    def script(run):
        yield from running(run)
        run.ports["left"].bus.close()
        yield 3
        assert "has vanished" in (yield "reset")
        run.ports["left"].bus = SimulatedBus(run.sim.config.robot.buses["left"])
        assert (yield "reset") is None
        assert all(motor.status == 1 for motor in run.motors)

    play(config, script)


def test_a_slow_reply_is_no_fault(config):
    def script(run):
        yield from running(run)
        yield 10

    run = play(config, script, latency=lambda request: 3 if request.number == 3 else 0.1)
    assert recorded_faults(run) == []


def test_pitfall_12_the_age_of_pictures_counts_towards_the_delay(config):
    def delays(age_s):
        def script(run):
            fresh = run.sim.view
            run.sim.view = lambda: fresh()._replace(time_s=run.sim.now() - age_s)
            yield from running(run)
            yield 10

        summary = play(config, script, ramp()).task.summary()
        assert summary.chunks.rejected == {}
        return summary.delay_rows.p50

    assert delays(0.1) - delays(0) == math.ceil(0.1 * 30)


def test_a_fingertip_that_brushes_the_table_is_no_fault(configure):
    def sweep(request):
        turn = 0.5 * np.sin((12 * (request.number % 1000) + np.arange(50)) / 25)
        hands = [Hand(BASES["left"] + 0.35 * np.exp(1j * angle), 0.01, 1) for angle in turn]
        return [[*joints_for("left", hand), *request.state[7:]] for hand in hands]

    def script(run):
        yield from running(run)
        run.world.things["red"][:2], run.world.things["box"][:2], touches = (5, 5), (6, 6), 0
        for _ in range(100):
            yield 0.1
            names = {
                run.world.model.body(b).name
                for b in run.world.model.geom_bodyid[run.world.data.contact.geom.ravel()]
            }
            touches += "left_finger_a" in names
        assert touches > 15

    assert recorded_faults(play(configure(*IMPERFECT, ALLOW_JUMPS), script, answering(sweep))) == []
