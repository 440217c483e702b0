import numpy as np
import pytest

from rtcore import wire
from rtcore.config import StrategyConfig
from rtcore.strategy.composition import WrongShape
from rtcore.strategy.forecast import DelayForecast
from tests.support.strategies import Desk

ROW = 1 / 30
OLD = np.arange(700.0).reshape(50, 14)


@pytest.fixture
def playing(configure):
    def start(name, *overrides):
        desk = Desk(configure(f"strategy.name={name}", *overrides))
        return desk, desk.start(OLD).policy

    return start


@pytest.mark.parametrize("name", ["paint", "rtc", "inpaint", "async", "sync", "act"])
def test_fault_1_a_chunk_from_rest_is_unconditioned_and_begins_at_row_0(configure, name):
    desk = Desk(configure(f"strategy.name={name}"))
    assert desk.ask(0.0) is None
    desk.ask(0.0, at_rest=True)
    assert desk.sampling() == wire.Sampling()
    verdict = desk.answer(OLD, 0.7)
    assert (verdict.refusal, verdict.trimmed_rows) == (None, 0)
    assert verdict.course.played.start_s == pytest.approx(0.71)
    assert verdict.course.played.rows[:12] == pytest.approx(OLD[:12])


def test_rung_5_the_prefix_is_exactly_the_old_rows_s_to_s_plus_d(playing):
    desk, plan = playing("paint")
    assert desk.ask(plan.time_of(12) - 0.001) is None
    query = desk.ask(plan.time_of(12) + 0.002)
    assert desk.sampling() == wire.Sampling("paint", OLD[12:22].tolist())
    assert desk.ask(plan.time_of(13)) is None  # one request at a time
    course = desk.answer(OLD, query.time_s + 0.1234).course
    assert course.played.start_s == pytest.approx(plan.time_of(12), abs=1e-12)
    assert np.array_equal(course.played.rows, OLD)


@pytest.mark.parametrize("name", ["paint", "rtc", "inpaint"])
@pytest.mark.parametrize(("late_s", "refusal"), [(0, None), (0.001, "past_prefix")])
def test_rung_5_a_reply_trimmed_past_its_prefix_is_refused(playing, name, late_s, refusal):
    desk, plan = playing(name)
    desk.ask(plan.time_of(12))
    assert desk.answer(OLD, plan.time_of(22) - 0.01 + late_s).refusal == refusal
    assert (desk.schedule.course.policy is plan) == bool(refusal)


@pytest.mark.parametrize(("row", "refusal"), [(40, None), (51, "plan_ran_dry")])
def test_async_takes_any_reply_that_comes_while_the_plan_lasts(playing, row, refusal):
    desk, plan = playing("async")
    desk.ask(plan.time_of(12))
    assert desk.sampling() == wire.Sampling()
    assert desk.answer(OLD, plan.time_of(row)).refusal == refusal


def test_pitfall_10_observations_wait_for_a_row_boundary(playing):
    desk, plan = playing("paint")
    assert desk.ask(plan.time_of(12) + 0.7 * ROW) is None
    assert desk.schedule.wake_s(plan.time_of(12) + 0.7 * ROW) == plan.time_of(13)


@pytest.mark.parametrize(("name", "end"), [("paint", 27), ("inpaint", 27), ("rtc", 50)])
def test_fault_6_the_reference_is_cut_by_the_observations_time(playing, name, end):
    desk, plan = playing(name)
    desk.schedule.ask(plan.time_of(19), False, age_s=2 * ROW)
    assert desk.sampling().prefix == OLD[17:end].tolist()


def test_pitfall_8_refused_replies_teach_the_forecast(playing):
    desk, plan = playing("paint")
    desk.ask(plan.time_of(12))
    assert desk.answer(OLD, plan.time_of(23)).refusal
    assert desk.ask(plan.time_of(24)).delay_rows == 12


@pytest.mark.parametrize("name", ["async", "paint"])
@pytest.mark.parametrize("seed", range(5))
def test_every_query_is_feasible_whatever_the_delays(configure, name, seed):
    desk, rng = Desk(configure(f"strategy.name={name}")), np.random.default_rng(seed)
    now, due, queries = 0, 0, []
    while now < 120:
        now += rng.uniform(0, 0.02)
        if desk.schedule.query and now >= due:
            desk.answer(OLD, now)
        if query := desk.ask(now, at_rest=True):
            due = now + rng.exponential(0.3)
            queries.append(query)
    continuing = [query for query in queries if query.old]
    assert len(continuing) > 50
    assert queries[-1].time_s > 115
    for query in continuing:
        assert 0 < query.delay_rows <= query.executed_rows <= 50 - query.delay_rows


def test_sync_plays_s_rows_gives_the_last_its_time_and_then_asks(playing):
    desk, plan = playing("sync")
    assert np.array_equal(desk.schedule.course.played.rows, OLD[:12])
    assert desk.ask(plan.time_of(12) - 0.001) is None
    assert desk.schedule.wake_s(0) == plan.time_of(12)
    assert desk.ask(plan.time_of(12)).executed_rows == 12
    verdict = desk.answer(OLD, 9.0)
    assert (verdict.trimmed_rows, verdict.course.played.start_s) == (0, 9.01)
    assert desk.schedule.underruns == 0


@pytest.mark.parametrize(("kept", "expected"), [(4, OLD[26:30].tolist()), (0, None)])
def test_the_studys_inpainting_keeps_the_rows_after_those_executed(playing, kept, expected):
    options = "strategy.schedule=sync", "strategy.execute_rows=26", f"strategy.keep_rows={kept}"
    desk, plan = playing("inpaint", *options)
    desk.ask(plan.time_of(26))
    assert (desk.sampling().name, desk.sampling().prefix) == (
        "inpaint" if kept else "plain",
        expected,
    )


def test_act_asks_as_soon_as_the_last_reply_is_in(playing):
    desk, plan = playing("act")
    assert desk.ask(plan.time_of(1)).executed_rows == 1
    desk.answer(OLD, plan.time_of(3.5))
    assert desk.ask(plan.time_of(4)).executed_rows == 3


def test_fault_4_a_pause_voids_the_plan_the_carried_noise_and_the_ensemble(playing):
    desk, plan = playing("act", "strategy.carry_noise=true")
    desk.ask(plan.time_of(12))
    assert desk.sampling().noise_row == 12
    desk.schedule.void()
    assert desk.ask(5.0, at_rest=True).old is None
    assert desk.sampling().noise_row >= 12 + 50
    assert desk.answer(-OLD, 5.1).course.played.rows == pytest.approx(-OLD)


@pytest.mark.parametrize(
    ("name", "rows", "notes"),
    [
        ("bid", OLD, {}),
        ("paint", OLD[:16], {}),
        ("dvac", OLD, {}),
        ("dvac", OLD, {"variance": [[1]]}),
    ],
)
def test_a_reply_of_the_wrong_shape_leaves_the_query_open(configure, name, rows, notes):
    desk = Desk(configure(f"strategy.name={name}"))
    with pytest.raises(WrongShape, match="50 rows of 14"):
        desk.start(rows, **notes)
    assert desk.schedule.query


def test_fault_2_the_forecast_is_the_maximum_of_a_bounded_history_that_expires():
    forecast = DelayForecast(StrategyConfig(delay_history=3))
    assert forecast.longest(0) == 10
    for rows in (9, 2, 4):
        forecast.add(0, rows)
    assert forecast.longest(0) == 9
    forecast.add(1, 3)
    assert forecast.longest(1) == 4
    assert forecast.longest(2.5) == 3
    assert forecast.longest(3.5) == 10
