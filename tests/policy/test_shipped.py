"""The shipped policy in lockstep. docs/study-results.md has the full count."""

import numpy as np
import pytest
from msgspec.structs import replace

from policy.checkpoint import SHIPPED
from rtcore import wire
from rtcore.daemon.daemon import DaemonOptions
from rtcore.lockstep import bench
from rtcore.strategy.presets import PRESETS
from tests.support import can_checker
from tests.support.scripted import IMPERFECT, episode

SEEDS = range(100, 106)


def test_it_fits_in_10_mb():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 10e6


@pytest.mark.parametrize("delay_ms", [0, 200])
def test_it_does_the_task_with_paint_and_joins_its_chunks_better_than_async(
    shipped, configure, delay_ms
):
    def summaries(strategy):
        options = f"strategy.name={strategy}", f"policy.extra_delay_ms={delay_ms}"
        configs = (configure(*options, f"run.seed={seed}") for seed in SEEDS)
        return [episode(config, shipped.answer, None).summary for config in configs]

    paint, plain = summaries("paint"), summaries("async")
    assert sum(summary.success for summary in paint) >= 5
    for summary in paint:
        assert (summary.chunks.conditioned, summary.chunks.rejected) == (
            summary.chunks.accepted - 1,
            {},
        )
        assert summary.delay_rows.p50 >= (6 if delay_ms else 1)
    errors = [np.mean([s.prefix_error["joints"] for s in runs]) for runs in (paint, plain)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("seed", [1, 3])  # one for each arm
def test_it_rests_once_the_ball_is_in_the_box(shipped, configure, seed):
    config = configure(f"run.seed={seed}")
    run = episode(config, shipped.answer, 20)
    assert (run.summary.success, run.summary.guarded_ticks) == (True, 0)
    assert run.ticks[-1].measured == pytest.approx(config.robot.start_pose, abs=0.15)


@pytest.mark.parametrize(
    "setting",
    [
        *(f"strategy.name={name}" for name in PRESETS),
        *(f"control.executor={name}" for name in ("mpc", "direct")),
        "strategy.speed=1.3",
        "strategy.candidates=4",
    ],
)
def test_every_preset_and_executor_runs_within_the_limits_and_compiles_nothing(
    shipped, configure, tmp_path, setting
):
    log = tmp_path / "can.log"
    summary = episode(configure(setting, f"sim.can_log={log}"), shipped.answer, 2.5).summary
    assert (summary.faults, summary.compilations, summary.chunks.rejected) == ([], 0, {})
    assert summary.chunks.accepted >= 2
    assert can_checker.violations(log) == []


def test_it_needs_its_cameras(shipped, configure):
    def blind(message):
        if isinstance(message, wire.Request):
            dark = wire.Image.of(np.full((64, 64, 3), 102, np.uint8))
            message = replace(message, images=dict.fromkeys(message.images, dark))
        return shipped.answer(message)

    assert not episode(configure(), blind, 8).summary.success


def test_a_recorded_request_replays_and_other_noise_takes_another_route(shipped, configure):
    run = episode(configure(), shipped.answer, 1)
    assert shipped.answer(run.requests[1].request).candidates == run.chunks[1].reply.candidates
    first = run.requests[0].request
    routes = np.array([shipped.answer(replace(first, seed=s)).candidates[0] for s in range(16)])
    hinges = np.delete(routes, [6, 13], axis=2)
    assert np.ptp(hinges[:, 10:20].mean(axis=1), axis=0).max() > 0.05


def test_limits_far_tighter_than_its_motion_are_kept(shipped, configure, tmp_path):
    log = tmp_path / "can.log"
    config = configure(f"sim.can_log={log}", "limits.velocity=0.1", "limits.acceleration=0.2")
    summary = episode(config, shipped.answer, 8).summary
    assert (summary.faults, summary.limited_ticks > 700) == ([], True)
    assert can_checker.violations(log, velocity=0.1, acceleration=0.2) == []


def presses_on_the_scene(world, arm):
    bodies = [world.model.body(body).name for body in world.model.geom_bodyid]
    pairs = ((bodies[a], bodies[b]) for a, b in world.data.contact.geom)
    return any(
        ours.startswith(arm) and not theirs.startswith((arm, *world.balls))
        for pair in pairs
        for ours, theirs in (pair, pair[::-1])
    )


def test_it_does_the_task_on_an_imperfect_arm_whose_only_faults_are_collisions(shipped, configure):
    """Which seed fumbles into the box depends on how the processor rounds."""
    successes = 0
    for seed in SEEDS:
        config = configure(*IMPERFECT, f"run.seed={seed}")
        with bench(config, shipped.answer, DaemonOptions(exit_on_fault=True)) as (
            sim,
            daemon,
            task,
        ):
            daemon.run()
        summary = task.summary()
        successes += bool(summary.success)
        for fault in summary.faults:
            assert "is blocked" in fault and presses_on_the_scene(sim.world, fault.split("_")[0])
    assert successes >= 5
