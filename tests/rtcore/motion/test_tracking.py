"""The three executors."""

import numpy as np
import pytest

from rtcore._native import Tracker
from rtcore.config import MpcConfig
from rtcore.motion import tracking
from tests.support import can_checker
from tests.support.plant import PERIOD, Plant
from tests.support.scripted import IMPERFECT, answering, episode, ramp

WAVE = 0.05 + 0.01 * np.sin(np.arange(128) / 3)  # one row for each tick


def references(tracker, **options):
    plant = Plant(**options)
    plant.tracker, plant.stuck_at = tracker, [0.05]
    plant.play(WAVE, start=PERIOD, row_period=PERIOD)
    return plant.run(1)["reference"][:, 0]


def test_direct_is_the_plan_and_smooth_has_the_published_gain():
    assert references(tracking.DIRECT) == pytest.approx(WAVE[:100])
    smooth = references(tracking.smooth(8, PERIOD))
    assert np.diff(smooth) == pytest.approx(0.3345 * (WAVE[1:100] - smooth[:-1]), abs=1e-5)


def test_mpc_gives_the_first_step_of_the_least_squares_plan():
    def residuals(u, last, wanted):
        x, states = 0.05, []
        for target in u:
            x = 0.85 * x + 0.15 * target
            states.append(x)
        return np.r_[10**0.5 * (states - wanted), np.diff(u, prepend=last), 1e-3 * u]

    last, clamped = 0.0, 0
    for tick, ours in enumerate(references(tracking.mpc(MpcConfig(), PERIOD))):
        seen = last, *WAVE[tick : tick + 15]
        at_zero, *columns = (
            residuals(u, last, WAVE[tick : tick + 15]) for u in (np.zeros(15), *np.eye(15))
        )
        last = np.linalg.lstsq((columns - at_zero).T, -at_zero)[0][0]
        clamped += not min(seen) <= last <= max(seen)
        last = np.clip(last, min(seen), max(seen))
        assert ours == pytest.approx(last, abs=1e-4)
    assert 0 < clamped < 80


@pytest.mark.parametrize(
    "gains", [([], 0, 0), ([1] * 65, 0, 0), ([np.nan], 0, 0), ([1], 1, 0), ([1], 0, np.inf)]
)
def test_gains_that_could_run_away_are_refused(gains):
    with pytest.raises(ValueError, match="tracker"):
        Tracker(*gains)


def test_mpc_takes_up_some_of_the_arms_lag(configure):
    def lag(executor):
        run = episode(configure(f"control.executor={executor}"), ramp(0.4), 2)
        planned = run.chunks[0].reply.candidates[0][0][5]
        planned += 0.4 * (run.ticks[-1].time_s - run.chunks[0].start_s)
        return planned - run.ticks[-1].measured[5]

    assert 0 < lag("mpc") < lag("direct") < lag("smooth")


@pytest.mark.parametrize("plant", [(), IMPERFECT], ids=["ideal", "imperfect"])
@pytest.mark.parametrize("executor", ["mpc", "direct"])
def test_pitfall_7_a_step_ends_in_the_limiter_and_settles(configure, log, executor, plant):
    config = configure(f"control.executor={executor}", f"sim.can_log={log}", *plant)
    step = np.tile([0.4, -0.2, 0.2, 0.3, 0.5, 0.5, -0.5], 2) * np.repeat([1, -0.5], 7)
    run = episode(config, answering(lambda _: [config.robot.start_pose + step] * 50), 3)
    moved = np.array([tick.command for tick in run.ticks])[:, :6] - config.robot.start_pose[:6]
    assert (run.summary.faults, can_checker.violations(log)) == ([], [])
    assert (moved / step[:6]).max() < 1.01
    assert np.ptp([tick.command for tick in run.ticks[-100:]], axis=0).max() < 0.005
