import numpy as np
import pytest
from scipy import stats

from rtcore.study.estimates import Decision, Estimate, estimate
from rtcore.study.result import Result

GAIN = 0.1


def results(keys, successes):
    pairs = zip(keys, map(float, successes), strict=True)
    return [Result(*key, {"q": success, "success": success}) for key, success in pairs]


def logs(rng, tasks, instances, biased):
    """A biased planner restarts the episodes in which any second attempt is likely to succeed."""
    keys = [(f"task {task}", instance) for task in range(tasks) for instance in range(instances)]
    of_task = rng.uniform(-1, 1, (2, tasks)).repeat(instances, axis=1) * (tasks > 1)
    ease = 0.45 + 0.1 * of_task[0] + rng.uniform(-0.15, 0.15, len(keys))
    helped = ease + GAIN + 0.2 * of_task[1]
    restart = ease > 0.45 if biased else rng.random(len(keys)) < 0.5
    decisions = [Decision(*key, bool(r), "why") for key, r in zip(keys, restart, strict=True)]
    chances = np.where(restart, helped, ease), helped, ease
    return decisions, *(results(keys, rng.random(len(keys)) < chance) for chance in chances)


@pytest.mark.parametrize("biased", [True, False])
def test_the_estimates_part_only_if_the_planner_is_biased(biased):
    found = estimate(*logs(np.random.default_rng(0), 100, 40, biased))
    assert found.randomised.value == pytest.approx(GAIN, abs=0.04)
    assert found.difference.value == pytest.approx(0.17 if biased else 0, abs=0.05)
    assert (abs(found.difference.value) > 3 * found.difference.standard_error) == biased


@pytest.mark.parametrize(("tasks", "instances", "unit"), [(8, 24, "task"), (1, 30, "episode")])
def test_standard_errors_match_the_spread_over_simulations(tasks, instances, unit):
    rng = np.random.default_rng(0)
    found = [estimate(*logs(rng, tasks, instances, biased=True)) for _ in range(300)]
    assert {one.jackknife for one in found} == {unit}
    for name in ("observational", "randomised", "difference"):
        estimates = [getattr(one, name) for one in found]
        error = np.sqrt(np.mean([one.standard_error**2 for one in estimates]))
        assert error == pytest.approx(np.std([one.value for one in estimates]), rel=0.13)


def test_one_task_has_the_textbook_paired_error_in_any_order():
    given = logs(np.random.default_rng(0), 1, 30, biased=False)
    restarted, fresh = (np.array([r.metrics["success"] for r in side]) for side in given[2:])
    found = estimate(*given)
    assert found.randomised.standard_error == pytest.approx(stats.sem(restarted - fresh))
    assert found == estimate(*(part[::-1] for part in given))


def test_an_empty_group_has_no_estimate():
    keys = [("a", 0), ("a", 1), ("a", 2)]
    decisions = [Decision(*key, key[1] > 0, "why") for key in keys]
    found = estimate(decisions, results(keys, [0, 1, 0]), [], [])
    assert (found.restarts, found.fresh_starts, found.pairs) == (2, 1, 0)
    assert found.observational == Estimate(0.5, None)
    assert found.randomised is found.difference is None
    assert estimate(decisions, results(keys[1:], [1, 0]), [], []).observational is None
    assert estimate([], [], [], []).observational is None


def test_restarts_that_are_all_of_one_task_still_get_an_error():
    decisions, *attempts = logs(np.random.default_rng(0), 8, 8, biased=False)
    decisions = [Decision(d.task, d.instance, d.task == "task 0", "why") for d in decisions]
    found = estimate(decisions, *attempts)
    assert found.jackknife == "episode"
    assert found.observational.standard_error > 0


def test_a_small_group_that_all_failed_is_not_taken_for_certain():
    decisions = [Decision("a", i, i >= 4, "") for i in range(60)]
    chosen = [Result("a", i, dict.fromkeys(("q", "success"), float(i >= 39))) for i in range(60)]
    found = estimate(decisions, chosen, [], []).observational
    assert (found.value, found.standard_error > 0.15) == (0.375, True)
