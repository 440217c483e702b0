"""Orders and signals, in lockstep."""

import re

import can
import numpy as np
import pytest

from drivers.yam.bus import open_bus
from rtcore.daemon.state_machine import Event
from rtcore.lifecycle import COMMAND_DESCRIPTIONS, State
from tests.support import ROOT, can_checker
from tests.support.scripted import answering, play, ramp, running


def test_a_daemon_moves_only_when_told_to_and_stays_up(config, log):
    def script(run):
        yield 3
        assert log.read_text() == ""
        assert "not accepted while off" in (yield "pause")
        for _ in range(2):
            yield "start"
            yield lambda: run.daemon.state == "running"
            yield lambda: run.daemon.state == "holding"
            yield 1
            held = run.world.angles.copy()
            yield 6
            assert run.world.angles == pytest.approx(held, abs=0.002)
        yield "home"
        yield lambda: run.daemon.state == "off"
        assert not run.sim.simulator.powered
        yield 1

    assert not play(config, script, seconds=2).ended
    assert len(list(log.parent.glob("*.mcap"))) == 2
    assert can_checker.violations(log) == []


def test_stop_brakes_on_the_next_tick_even_if_the_daemons_thread_is_busy(config, log):
    def script(run):
        yield from running(run)
        run.daemon._operations._on_poll, sent = (
            lambda: None,
            len(can_checker.streams(log)["can_left", 6]),
        )
        run.daemon.submit("stop")
        yield 1
        speeds = np.diff(can_checker.streams(log)["can_left", 6].target[sent - 2 :]) * 100
        assert speeds[0] == pytest.approx(1, abs=0.05)
        assert speeds[2] < 0.9
        assert not speeds[15:].any()

    play(config, script, ramp(1))


def test_pitfall_14_a_pause_voids_the_plan_and_the_reply_and_keeps_the_squeeze(config, log):
    def squeezing(request):
        rows = np.array(ramp(0.3)(request).candidates[0])
        rows[:, 6] = 0.3
        return rows

    def script(run):
        yield "start"
        yield lambda: run.daemon.state == "running"
        run.world.model.joint("left_finger_a").range = 0.025, 0.0475
        yield 2
        yield lambda: run.task.rollout.exchange.schedule.query
        yield "pause"
        yield 1
        paused = run.world.angles.copy()
        yield 8
        assert run.world.angles == pytest.approx(paused, abs=0.002)
        assert run.world.torques[6] > 0.75
        yield "start"
        yield 1.3
        assert run.world.angles[5] - paused[5] == pytest.approx(0.3 * 0.85, abs=0.05)

    summary = play(config, script, answering(squeezing), latency=lambda _: 0.25).task.summary()
    assert (summary.missed_ticks, summary.faults) == (0, [])
    assert can_checker.violations(log) == []


@pytest.mark.parametrize("latched", [False, True])
def test_float_open_and_release_free_the_arms(config, latched):
    def shut(request):
        return np.tile(config.robot.start_pose, (50, 1)) * np.tile([1] * 6 + [0], 2)

    def script(run):
        yield from running(run)
        run.motors[12].stop(0xA) if latched else run.daemon.submit("stop")
        yield 1
        assert (yield "open") is None
        assert run.world.data.joint("left_finger_a").qpos == pytest.approx(0.0475, abs=0.002)
        assert (yield "float") is None
        yield 2
        assert run.world.angles[1:4] == pytest.approx([1.45, 1.45, -1.25], abs=0.03)
        base = run.world.data.joint("left_link1")
        base.qfrc_applied = -0.3  # a light hand
        yield lambda: run.world.angles[0] < -0.3
        base.qfrc_applied = 0
        yield 2
        guided = run.world.angles[0]
        yield "stop"
        yield 1
        base.qfrc_applied = 0.5
        yield 1
        assert run.world.angles[0] == pytest.approx(guided, abs=0.02)
        assert run.daemon.state == ("faulted" if latched else "holding")
        yield "release"
        assert not run.sim.simulator.powered

    play(config, script, answering(shut))


def test_a_floating_arm_stiffens_when_its_feedback_stops(config):
    def script(run):
        yield from running(run)
        yield "stop"
        yield "float"
        yield 1
        run.motors[1].registers[7] = 0x40
        run.world.data.joint("left_link2").qfrc_applied = 0.5
        yield 3
        assert run.world.angles[1] == pytest.approx(1.45, abs=0.05)

    play(config, script)


@pytest.mark.parametrize("signal", [Event.INTERRUPT, Event.TERMINATE])
@pytest.mark.parametrize("after_s", [0.5, 3, 8])
def test_fault_5_a_signal_parks_the_arms_before_the_torque_goes(config, log, signal, after_s):
    def script(run):
        yield after_s
        run.daemon.submit(signal)
        yield 60

    run = play(config, script, stay=False)
    assert run.ended
    assert not run.sim.simulator.powered
    assert abs(can_checker.streams(log)["can_left", 2].measured[-1]) < 0.03


def test_a_second_ctrl_c_stops_the_way_home_and_holds(config):
    def script(run):
        yield 8
        run.daemon.submit(Event.INTERRUPT)
        yield lambda: run.world.angles[1] < 1.2
        run.daemon.submit(Event.TERMINATE)
        yield lambda: run.world.angles[1] < 1
        run.daemon.submit(Event.INTERRUPT)
        yield 5
        assert (run.daemon.state, run.world.angles[1] > 0.8) == ("holding", True)

    assert not play(config, script, stay=False).ended


def test_a_stop_outlasts_the_signal_that_it_interrupted(config):
    def script(run):
        yield from running(run)
        run.daemon.submit(Event.INTERRUPT)
        yield 1
        yield "stop"
        yield "home"
        yield lambda: run.daemon.state == "off"
        yield 1

    assert not play(config, script).ended


def test_a_fault_on_a_signals_way_home_ends_the_daemon_with_the_torque_on(config):
    def script(run):
        yield from running(run)
        run.daemon.submit(Event.TERMINATE)
        yield lambda: run.world.angles[1] < 1
        run.motors[12].stop(0xA)
        yield 60

    run = play(config, script)
    assert (run.ended, run.motors[1].status, run.world.angles[1] > 0.8) == (True, 1, True)


def test_open_never_closes_a_gripper_first(config):
    def script(run):
        for finger in "ab":
            run.world.data.joint(f"left_finger_{finger}").qpos = 0.02
        order, finger = run.daemon.submit("open"), run.world.data.joint("left_finger_a")
        while not order.error.done():
            assert finger.qpos > 0.019
            yield 0.02
        assert finger.qpos > 0.047

    play(config, script)


def test_during_a_fault_a_signal_moves_nothing(config, log):
    def script(run):
        yield 8
        run.motors[12].stop(0xA)
        yield 1
        run.daemon.submit(Event.TERMINATE)
        yield 60

    run = play(config, script, stay=False)
    assert (run.ended, run.motors[1].status) == (True, 1)
    assert run.world.angles[1] == pytest.approx(1.45, abs=0.02)


def test_a_shadow_run_queries_and_records_while_the_arms_only_hold(config, log):
    run = play(config, lambda run: (yield 60), ramp(1), stay=False, seconds=3, shadow=True)
    assert (run.ended, run.sim.simulator.powered) == (True, False)
    assert run.task.summary().chunks.accepted >= 7
    assert all(np.ptp(stream.target) == 0 for stream in can_checker.streams(log).values())


def test_a_failed_preflight_names_everything_and_enables_nothing(config, log):
    def script(run):
        run.motors[0].registers[22] = 8.0
        run.motors[9].stop(0xC)
        refusal = yield "start"
        assert re.search(
            "left_joint1: register 22.*To fix.*right_joint3: .*too hot.*To fix", refusal
        )
        assert "FFFC" not in log.read_text()
        run.motors[0].registers[22] = 10.0
        yield "reset"
        assert (yield "start") is None

    play(config, script)


def test_the_docs_draw_every_state_and_order():
    page = (ROOT / "docs/operating.md").read_text("utf-8")
    assert all(f"`{name}`" in page for name in (*State, *COMMAND_DESCRIPTIONS))


def test_a_bus_that_another_program_drives_gets_no_frame_from_us(config, log):
    def script(run):
        with open_bus(run.sim.config.robot.buses["left"]) as other:
            order = run.daemon.submit("start")
            while not order.error.done():
                other.send(can.Message(arbitration_id=1, data=b"\x7f" * 8, is_extended_id=False))
                yield 0.004
        assert "another program is sending" in order.error.result()

    play(config, script)
    assert "can_left 7FF#" not in log.read_text()
