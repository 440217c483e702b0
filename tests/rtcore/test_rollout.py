"""Whole episodes in lockstep, with scripted policies."""

import math

import numpy as np
import pytest

from rtcore import wire
from rtcore.daemon.preflight import TRIAL_NUMBER
from tests.support import can_checker
from tests.support.scripted import ALLOW_JUMPS, answering, episode, ramp

BOTH = pytest.mark.parametrize("strategy", ["paint", "async"])


@BOTH
@pytest.mark.parametrize("slow_s", [0.4, 0.65, 1.0, 1.9, 2.5, math.inf])
@pytest.mark.parametrize("usual_s", [0.05, 0.3])
def test_pitfalls_1_and_8_the_pace_returns_within_3_s_of_a_slow_reply(
    configure, strategy, slow_s, usual_s
):
    run = episode(
        configure(f"strategy.name={strategy}"),
        ramp(),
        seconds=10,
        latency=lambda request: slow_s if request.number == 4 else usual_s,
    )
    ended = next(chunk.time_s for chunk in run.chunks if chunk.number == 4)
    later = [request for request in run.requests if request.time_s > ended + 3]
    assert len(later) >= 6
    assert np.diff([request.time_s for request in later]) == pytest.approx(0.4)
    outcomes = [chunk for chunk in run.chunks if chunk.number >= later[0].request.number]
    assert all(not c.refusal and c.conditioned == (strategy == "paint") for c in outcomes)
    assert not run.summary.faults


@BOTH
def test_pitfall_8_the_pace_is_set_by_s_and_not_by_the_timeout(configure, strategy):
    summary = episode(configure(f"strategy.name={strategy}"), ramp(), 10).summary
    assert (summary.chunks.accepted, summary.underruns, summary.ticks) == (25, 0, 1000)


def test_pitfalls_4_and_6_a_consistent_policy_plays_at_a_steady_speed(configure):
    rng = np.random.default_rng(0)
    run = episode(configure(), ramp(0.3), 5, lambda _: rng.uniform(0.2, 0.23))
    assert run.summary.chunks.conditioned >= 10
    speed = np.diff([tick.command[5] for tick in run.ticks[100:]]) * 100
    assert speed == pytest.approx(0.3, abs=1e-6)


@BOTH
def test_pitfall_5_replies_slower_than_the_chunk_mean_stop_and_go(configure, tmp_path, strategy):
    log = tmp_path / "can.log"
    config = configure(f"strategy.name={strategy}", f"sim.can_log={log}")
    run = episode(config, ramp(0.3), 10, lambda _: 1.4)
    assert run.summary.underruns >= 2
    assert any("d = 44, s = 44 and H = 50" in getattr(r, "detail", "") for r in run.records)
    wrist = np.array([tick.command[5] for tick in run.ticks])
    assert (np.maximum.accumulate(wrist) - wrist).max() < 0.02  # no more than friction leaves
    assert all(chunk.trimmed_rows == 0 for chunk in run.chunks if not chunk.refusal)
    assert can_checker.violations(log) == []


def test_a_late_reply_does_not_answer_the_next_request(configure):
    run = episode(configure(), ramp(), 6, lambda request: 2.1 if request.number == 2 else 0.2)
    assert run.summary.chunks.rejected == {"timeout": 1, "superseded": 1}


@pytest.mark.parametrize(
    "limits", [{}, {"velocity": 0.25, "acceleration": 0.5, "jerk": 5, "lead": 0.1}]
)
def test_wild_chunks_keep_every_limit_on_the_bus(configure, tmp_path, limits):
    log, rng = tmp_path / "can.log", np.random.default_rng(0)
    config = configure(
        f"sim.can_log={log}", ALLOW_JUMPS, *(f"limits.{k}={v}" for k, v in limits.items())
    )
    reach = np.tile([0.3, 0.1, 0.1, 0.3, 3, 3, 2], 2)  # stays clear of the table
    wild = answering(
        lambda _: config.robot.start_pose + reach * rng.uniform(-1, 1, (5, 14)).repeat(10, 0)
    )
    summary = episode(config, wild, 8).summary
    assert not summary.faults
    assert can_checker.violations(log, **limits) == []
    # Pitfall 10: the summary owns up to what the limiter did.
    assert summary.limited_ticks > 700
    assert summary.limiter_lag.max > 1
    # And the checker can fail.
    for name in ("velocity", "acceleration", "jerk"):
        tighter = limits.get(name, can_checker.DEFAULTS[name][4]) * 0.5
        found = can_checker.violations(log, **limits | {name: tighter})
        assert any(name in problem for problem in found)


def test_pitfall_9_each_joint_has_its_own_range_and_the_gripper_its_own_speed(configure):
    config = configure("limits.velocity=0.8", ALLOW_JUMPS)
    goal = np.array(config.robot.start_pose)
    goal[[4, 12, 6]] = 3, -3, 0
    run = episode(config, answering(lambda _: [goal] * 50), 4)
    assert run.ticks[-1].command[4] == pytest.approx(1.5708)
    assert run.ticks[-1].command[12] == pytest.approx(-2.0944)
    assert run.ticks[80].measured[6] < 0.05


def test_a_bad_reply_is_refused_and_the_run_goes_on(configure):
    def answer(message):
        match getattr(message, "number", None):
            case 2:
                return wire.Error(2, "out of memory")
            case 5:
                return wire.Reply(5, [[[0.0] * 14] * 16], {})
        return ramp()(message)

    summary = episode(configure(), answer, 4).summary
    assert summary.chunks.rejected == {"error": 1, "wrong_shape": 1}
    assert (summary.underruns, summary.faults) == (0, [])


@pytest.mark.parametrize("seconds", [3, 20])
def test_a_policy_that_never_answers_usably_is_a_fault(configure, seconds):
    def answer(message):
        fine = isinstance(message, wire.Hello) or message.number > TRIAL_NUMBER
        return ramp()(message) if fine else wire.Error(None, "prompt too long")

    (fault,) = episode(configure(), answer, seconds).summary.faults
    assert "prompt too long" in fault


def test_any_exception_ends_in_a_hold_with_the_torque_on(configure, tmp_path):
    log = tmp_path / "can.log"
    run = episode(
        configure(f"sim.can_log={log}"), ramp(), 5, lambda r: 0.1 * (r.number - 3) / (r.number - 3)
    )
    assert "ZeroDivisionError" in run.summary.faults[0]
    assert "FFFFFFFFFFFFFFFD" not in log.read_text()[-20_000:]
    assert can_checker.streams(log)["can_left", 2].measured[-1] == pytest.approx(1.45, abs=0.02)


def test_a_run_ends_at_rest_with_the_motors_disabled(configure, tmp_path):
    log = tmp_path / "can.log"
    episode(configure(f"sim.can_log={log}"), ramp(), 1)
    assert "".join(log.read_text().splitlines()[-28:]).count("#FFFFFFFFFFFFFFFD") == 14
    for (_, motor), stream in can_checker.streams(log).items():
        assert stream.measured[-1] == pytest.approx(float(motor == 7), abs=0.03)


def test_a_small_lead_slows_the_moves_without_failing_them(configure):
    assert episode(configure("limits.lead=0.03"), ramp(), 1).summary.faults == []


def test_lockstep_repeats_exactly(configure, tmp_path):
    logs = [tmp_path / "first.log", tmp_path / "second.log"]
    for log in logs:
        episode(configure(f"sim.can_log={log}"), ramp(), 2)
    assert logs[0].read_text() == logs[1].read_text()
