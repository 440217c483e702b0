"""Each schedule through whole episodes in lockstep, with scripted policies."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from rtcore import wire
from rtcore.errors import Fault
from rtcore.strategy.presets import PRESETS
from tests.support import can_checker
from tests.support.scripted import OFFER, answering, episode, ramp

DELAYS = {
    "steady": lambda number: 0.2,
    "jittery": lambda number: np.random.default_rng(number).uniform(0.03, 0.35),
    "spiking": lambda number: 0.9 if number % 4 == 2 else 0.1,
    "lost": lambda number: math.inf if number == 2 else 0.1,
    "restart": lambda number: math.inf if number in (2, 3) else 0.6 if number == 4 else 0.1,
}


@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize("name", ["sync", "async", "rtc", "act"])
def test_each_schedule_survives(configure, log, name, delay):
    config = configure(f"strategy.name={name}", f"sim.can_log={log}")
    run = episode(config, ramp(), 8, lambda request: DELAYS[delay](request.number))
    assert run.summary.faults == []
    assert max(chunk.time_s for chunk in run.chunks if not chunk.refusal) > run.ticks[-150].time_s
    assert run.ticks[-1].command[5] > 0.1
    assert can_checker.violations(log) == []


@pytest.mark.parametrize("name", ["async", "sync"])
def test_fault_9_a_chunk_from_the_lagging_pose_does_not_tug_the_arm_back(configure, name):
    def retreat(*overrides):
        run = episode(configure(f"strategy.name={name}", *overrides), ramp(0.4), 4, lambda _: 0.1)
        wrist = np.array([tick.command[5] for tick in run.ticks])
        return (np.maximum.accumulate(wrist) - wrist).max(), run

    assert retreat("strategy.join_rows=0")[0] > 0.02
    fallen, run = retreat()
    assert fallen < 0.002
    assert run.chunks[-1].seam.position_jump[5] < -0.03  # the offset is on record
    seams = run.summary.seams
    assert seams.played["joints"]["position_jump"].p99 < 0.02
    assert seams.policy["joints"]["position_jump"].mean > 0.03


@pytest.mark.parametrize("name", PRESETS)
def test_fault_10_every_preset_moves_the_joint_that_the_policy_names(configure, name):
    config = configure(f"strategy.name={name}")
    goal = config.robot.start_pose + 0.2 * np.eye(14)[11]
    run = episode(config, answering(lambda _: [goal] * 50), 1)
    assert run.ticks[-1].command == pytest.approx(goal, abs=2e-3)


def test_fault_10_another_order_of_joints_is_refused_before_any_motion(configure, log):
    swapped = replace(OFFER, joints=OFFER.joints[7:] + OFFER.joints[:7])
    with pytest.raises(Fault, match="list of joints"):
        episode(configure("strategy.name=sync", f"sim.can_log={log}"), lambda _: swapped, 1)
    assert "FFFFFFFFFFFFFFFC" not in log.read_text()


def test_fault_2_a_compilation_is_kept_out_of_the_episode_and_its_forecast(configure):
    seen = set()

    def latency(request):
        fresh = request.sampler.name not in seen
        seen.add(request.sampler.name)
        return 6 if fresh else 0.05

    def answer(message):
        if isinstance(message, wire.Hello):
            return OFFER
        return replace(ramp()(message), extras={"compilations": int(message.number > 2**62)})

    summary = episode(configure("strategy.name=rtc"), answer, 5, latency).summary
    assert (summary.chunks.rejected, summary.delay_rows.p50 < 10) == ({}, True)
    assert summary.latency_ms.max < 100


def test_the_last_row_that_fits_is_not_skipped(configure):
    summary = episode(configure("strategy.execute_rows=40"), ramp(), 6, lambda _: 0.1).summary
    assert (summary.underruns, summary.chunks.rejected) == (0, {})


def test_time_without_rows_is_the_waiting_of_stop_and_go(configure):
    summary = episode(configure("strategy.name=sync"), ramp(), 6.1, lambda _: 0.2).summary
    assert summary.seconds_without_rows == pytest.approx(10 * 0.21, abs=0.15)
    assert (summary.underruns, summary.prefix_error) == (0, {})
    overlapped = episode(configure(), ramp(), 6, lambda _: 0.2).summary
    assert overlapped.seconds_without_rows == pytest.approx(0.2, abs=0.02)


def test_command_seams_are_the_finite_differences_of_the_recorded_commands(configure):
    run = episode(configure("strategy.name=async", "strategy.join_rows=0"), ramp(0.4), 3)
    hinges = np.delete([tick.command for tick in run.ticks], [6, 13], axis=1)
    jerks = np.linalg.norm(np.diff(hinges, 3, axis=0), axis=1) * 1e6
    times = np.array([tick.time_s for tick in run.ticks[3:]])
    near = np.any([(c.time_s < times) & (times < c.time_s + 0.1) for c in run.chunks[1:]], axis=0)
    measured = run.summary.seams.command["joints"]
    assert measured["jerk"].mean == pytest.approx(jerks[near].mean(), rel=0.01)
    assert measured["jerk"].mean > measured["jerk_elsewhere"].mean
