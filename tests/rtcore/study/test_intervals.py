"""Coverage of a known effect, by simulation and by enumeration. `SIMULATIONS=20000` is the soak."""

import os
from itertools import product

import numpy as np
import pytest
from scipy import stats

from rtcore.study.intervals import Rate, of_mean, of_rate, of_score

SIMULATIONS = int(os.environ.get("SIMULATIONS", 3000))
PANELS = {"8x4": [4] * 8, "8x16": [16] * 8, "unbalanced": [4, 4, 6, 8, 8, 12, 16, 16]}
EFFECT = 0.1


def normal(rng, shape):
    return rng.normal(EFFECT, 0.5, (*shape[:2], 1)) + rng.normal(0, 1, shape)


def scored(rng, shape, goals=3):
    """Tasks differ in how hard they are, and in how much the variant helps."""
    chance = rng.uniform(0.15, 0.65, (*shape[:2], 1))
    gain = rng.uniform(EFFECT - 0.2, EFFECT + 0.2, chance.shape)
    return (rng.binomial(goals, chance + gain, shape) - rng.binomial(goals, chance, shape)) / goals


def binary(rng, shape):
    return scored(rng, shape, goals=1)


def coverage(method, draw, sizes, effect=EFFECT):
    studies = draw(np.random.default_rng(1), (SIMULATIONS, len(sizes), max(sizes))).tolist()
    found = (method([t[:n] for t, n in zip(study, sizes, strict=True)]) for study in studies)
    return np.mean([interval.low <= effect <= interval.high for interval in found])


@pytest.mark.parametrize("panel", PANELS)
@pytest.mark.parametrize(
    ("method", "draw"), [(of_mean, normal), (of_score, scored), (of_score, binary)]
)
def test_eight_tasks_cover_a_known_effect(method, draw, panel):
    assert 0.93 <= coverage(method, draw, PANELS[panel]) <= 0.97


def attempts(rng, shape):
    """Successes are shorter than failures. The variant has 0.5 in 0.6, the baseline 0.4 in 0.8."""
    chance = rng.uniform(0.2, 0.6, (*shape[:2], 1, 1)) + np.array([0.1, 0])
    success = rng.random((*shape, 2)) < chance
    steps = (np.array([0.85, 1]) - success / 2) * rng.uniform(0.5, 1.5, success.shape)
    return np.stack([success, steps], axis=-1)


def of_attempts(tasks):
    return of_rate([[(Rate(*a), Rate(*b)) for a, b in task] for task in tasks])


@pytest.mark.parametrize("sizes", [[4] * 8, [30]])
def test_a_difference_of_rates_is_covered(sizes):
    assert 0.93 <= coverage(of_attempts, attempts, sizes, 0.5 / 0.6 - 0.4 / 0.8) <= 0.97


def exact_coverages(pairs=20):
    """For each two chances, in steps of 0.02, that only the variant or the baseline succeeds."""
    counts = [(w, x, pairs - w - x) for w in range(pairs + 1) for x in range(pairs + 1 - w)]
    low, high = np.array([of_score([[1] * w + [-1] * x + [0] * t])[1:3] for w, x, t in counts]).T
    grid = np.array([(w, x, 50 - w - x) for w, x in product(range(51), repeat=2) if w + x <= 50])
    chances = grid[:, None] / 50
    effect = chances[..., 0] - chances[..., 1]
    return (stats.multinomial.pmf(counts, pairs, chances) * (low <= effect) * (effect <= high)).sum(
        1
    )


def test_twenty_binary_pairs_cover_every_effect():
    found = exact_coverages()
    assert found.min() >= 0.93
    assert found.mean() <= 0.98


@pytest.mark.parametrize("tasks", [1, 4])
def test_few_tasks_get_the_paired_t_interval(tasks):
    own, base = np.random.default_rng(0).random((2, 12))
    expected = stats.ttest_rel(own, base).confidence_interval()
    for method in (of_mean, of_score):
        assert method((own - base).reshape(tasks, -1).tolist())[1:3] == pytest.approx(expected)


def test_copies_of_a_pair_within_its_task_add_no_certainty():
    means = np.random.default_rng(0).normal(size=8)
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert of_mean([[mean] * 50 for mean in means])[1:3] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("tasks", [1, 8])
@pytest.mark.parametrize("difference", [-1, 0, 1 / 3, 1])
def test_pairs_that_all_agree_leave_doubt(tasks, difference):
    found = of_score([[difference] * 4] * tasks)
    assert -1 <= found.low <= difference <= found.high <= 1
    assert found.high - found.low > 0.1


def test_no_success_on_either_side_leaves_doubt_about_the_rate():
    found = of_rate([[(Rate(0, 1), Rate(0, 2))] * 10])
    assert found.low < found.difference == 0 < found.high


def test_one_pair_has_no_interval():
    assert of_mean([[2]]) == (2, None, None, None)
    assert of_score([[1]]) == (1, None, None, None)
    assert of_rate([[(Rate(0, 1), Rate(0, 2))]]) == (0, None, None, None)
