import json

import numpy as np
import pytest

from drivers.behavior.r1pro import JOINTS as R1PRO
from rtcore.strategy import seams
from rtcore.strategy.weights import row_weights
from tests.support import DATA
from tests.support.strategies import Desk

PLAYBACK = json.loads((DATA / "behavior_vectors.json").read_text())["playback"]
RAMP = np.outer(np.arange(200) / 100, np.ones(14))


def test_row_weights_have_the_published_check_values():
    assert row_weights("linear", 2, 6) == pytest.approx([1, 1, 0.8, 0.6, 0.4, 0.2])
    expected = [1, 1, 1, 0.631, 0.368, 0.189, 0.077, 0.018]
    assert row_weights("exp", 3, 8) == pytest.approx(expected, abs=5e-4)
    assert row_weights("zeros", 2, 4).tolist() == [1, 1, 0, 0]
    assert row_weights("ones", 2, 4).tolist() == row_weights("exp", 9, 4).tolist() == [1] * 4


def studied(configure, case, *overrides):
    config = configure(
        "strategy.name=inpaint",
        "strategy.schedule=sync",
        "policy.horizon=30",
        f"strategy.execute_rows={case['execute']}",
        f"strategy.keep_rows={case['keep']}",
        f"strategy.speed={case['execute'] / case['steps']:.1f}",
        f"strategy.gripper_guard={str(case['rules']).lower()}",
        *overrides,
    )
    return Desk(config, R1PRO)


@pytest.mark.parametrize("case", PLAYBACK, ids=lambda case: case["name"])
def test_playback_gives_the_winners_commands_and_kept_rows(configure, case):
    desk = studied(configure, case)
    played = desk.start(case["chunk"]).played
    assert played.rows == pytest.approx(np.array(case["commands"]), abs=1e-6)
    desk.ask(played.spent_s)
    kept = np.array(desk.sampling().prefix or [])
    assert kept == pytest.approx(np.array(case["kept"] or []), abs=1e-6)


def test_the_snap_comes_last_and_touches_only_nearly_open_grippers(configure):
    case = PLAYBACK[0] | {"rules": False}
    chunk = np.full((30, 23), 0.95)
    chunk[:10, 14], chunk[10:, 14], chunk[:, 22] = -1, 1, 0.9 - 1e-6
    plain = studied(configure, case).start(chunk).played.rows
    course = studied(configure, case, "strategy.gripper_snap=true").start(chunk)
    assert 0.9 < plain[9:, 14].min() < 0.999  # the spline rings
    assert course.played.rows[9:, 14].tolist() == [1] * 11
    assert np.array_equal(np.delete(course.played.rows, 14, 1), np.delete(plain, 14, 1))
    assert np.array_equal(course.policy.rows, chunk)


def test_a_speed_up_keeps_the_seam_when_the_guard_changes_the_pace(configure):
    desk = Desk(configure("strategy.speed=2"))
    steady = RAMP * (np.arange(14) % 7 < 6)
    old = desk.start(steady[:50])
    assert old.played.rows == pytest.approx(steady[:50:2])
    query = desk.ask(old.policy.time_of(14))
    verdict = desk.answer(RAMP[14:64], query.time_s + 0.1)  # the grippers move in this one
    new, handover = verdict.course.played, np.array([verdict.handover_s])
    assert np.array_equal(new.rows, RAMP[14:64])
    assert new.at(handover)[0, 0] == pytest.approx(old.played.at(handover)[0, 0])


def test_the_output_blend_mixes_the_moving_plans_and_is_what_the_next_chunk_sees(configure):
    desk = Desk(configure("strategy.blend=true", "strategy.weights=linear"))
    query = desk.ask(desk.start(RAMP[:50]).policy.time_of(12))
    course = desk.answer(RAMP[12:62] + 1, query.time_s + 0.1).course
    share = np.clip((np.arange(50) - 9) / 29, 0, 1)[:, None]  # d = 10, and 38 rows overlap
    assert course.policy.rows == pytest.approx(RAMP[12:62] + share)
    assert np.array_equal(course.played.rows, course.policy.rows)


@pytest.mark.parametrize("s", [12, 40])  # at 40, the old plan ends inside the fade
def test_pitfall_6_the_join_leaves_a_consistent_ramp_alone(configure, s):
    desk, rows = Desk(configure("strategy.name=async")), RAMP[s : s + 50]
    query = desk.ask(desk.start(RAMP[:50]).policy.time_of(s))
    assert desk.answer(rows, query.time_s + 0.28).course.played.rows == pytest.approx(rows)


@pytest.mark.parametrize("s", [1, 2, 12])
def test_the_join_is_over_by_the_end_of_a_short_chunk(configure, s):
    desk = Desk(configure("strategy.name=sync", f"strategy.execute_rows={s}"))
    desk.ask(desk.start(RAMP[:50]).played.spent_s)
    assert desk.answer(RAMP[:50] + 1, 1).course.played.rows[-1] == pytest.approx(RAMP[s - 1] + 1)


def test_the_guard_covers_every_row_that_a_long_forecast_will_have_played(configure):
    desk, closing = Desk(configure("strategy.speed=2")), np.zeros((50, 14))
    closing[:21, 6] = 1
    assert len(desk.start(closing).played.rows) == 50


def test_the_ensemble_is_the_weighted_mean_of_every_prediction_for_a_row(configure):
    desk, rng = (
        Desk(configure("strategy.name=act", "strategy.act.decay=0.3")),
        np.random.default_rng(0),
    )
    chunks = {0: rng.normal(size=(50, 14))}
    course = desk.start(chunks[0])
    for s in rng.integers(3, 12, 15):
        query = desk.ask(course.policy.time_of(s))
        first = max(chunks) + s
        chunks[first] = rng.normal(size=(50, 14))
        course = desk.answer(chunks[first], query.time_s + 0.03).course
        for row, played in enumerate(course.played.rows, first):
            oldest_first = [rows[row - at] for at, rows in chunks.items() if row - at < 50]
            weights = np.exp(-0.3 * np.arange(len(oldest_first)))
            assert played == pytest.approx(np.average(oldest_first, 0, weights))


def test_seam_measures_of_a_known_step_and_kink():
    old = np.arange(10.0)[:, None]
    new = (
        4.5 + 3 * np.arange(10.0)[:, None] - 3 * 2 + 2
    )  # takes over at 6.5, at three times the pace
    seam = seams.between_rows(old, new, executed=4, trimmed=2)
    assert (seam.position_jump, seam.velocity_jump) == ([0.5], [2.0])
    assert (seam.jerk, seam.inner_bend) == ([1.0], [0.0])
