"""95% intervals of a paired difference. Each function takes one value a pair, task by task."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from rtcore.arrays import Floats

ENOUGH_TASKS = 5  # to tell how tasks differ; with fewer, an interval is about those tasks alone
QUANTILE = 0.975
RESAMPLES = 4000
ROUNDING = 1e-12

Method = Literal["task bootstrap", "paired t", "adjusted t"]


class Interval(NamedTuple):
    difference: float
    low: float | None = None
    high: float | None = None
    method: Method | None = None


class Rate(NamedTuple):
    successes: float
    steps: float


def of_mean(tasks: Sequence[Sequence[float]]) -> Interval:
    differences = [difference for task in tasks for difference in task]
    mean = fmean(differences)
    if len(differences) < 2:
        return Interval(mean)
    if len(tasks) >= ENOUGH_TASKS:
        reach = _bootstrap_reach(tasks)
        return Interval(mean, mean - reach, mean + reach, "task bootstrap")
    return Interval(mean, *_paired_t(differences), "paired t")


def of_score(tasks: Sequence[Sequence[float]]) -> Interval:
    """For outcomes from 0 to 1, where pairs often agree by chance."""
    mean, low, high, method = of_mean(tasks)
    if low is None or high is None:
        return Interval(mean)
    differences = [difference for task in tasks for difference in task]
    if high - low < ROUNDING or (method == "paired t" and set(differences) <= {-1, 0, 1}):
        low, high, method = *_adjusted_t(differences), "adjusted t"
    return Interval(mean, max(low, -1.0), min(high, 1.0), method)


def of_rate(tasks: Sequence[Sequence[tuple[Rate, Rate]]]) -> Interval:
    """Of total successes over total steps: that of the pairs' firsts less that of their seconds."""
    sides = list(zip(*(pair for task in tasks for pair in task), strict=True))
    steps = [fmean([one.steps for one in side]) for side in sides]
    rates = [fmean([one.successes for one in side]) / steps[i] for i, side in enumerate(sides)]

    def linearised(side: int, one: Rate) -> float:
        return rates[side] + (one.successes - rates[side] * one.steps) / steps[side]

    found = of_mean([[linearised(0, a) - linearised(1, b) for a, b in task] for task in tasks])
    if found.method is None or any(rates):
        return found
    low, high = _adjusted_t([0.0] * len(sides[0]))  # no success yet does not mean that none comes
    return Interval(0.0, low / steps[1], high / steps[0], "adjusted t")


def _bootstrap_reach(tasks: Sequence[Sequence[float]]) -> float:
    """Student's t times the bootstrap's standard error: its percentiles cover 88% with 8 tasks."""
    count, draws = len(tasks), _draws(len(tasks))
    sums, sizes = np.array([(math.fsum(task), len(task)) for task in tasks]).T
    error = np.std((draws @ sums) / (draws @ sizes)) * math.sqrt(count / (count - 1))
    effective = sizes.sum() ** 2 / (sizes @ sizes)  # Kish's: a few large tasks count as few tasks
    return float(error * _t(min(count - 1, effective)))


def _paired_t(differences: Sequence[float]) -> tuple[float, float]:
    mean, freedom = fmean(differences), len(differences) - 1
    reach = _t(freedom) * math.sqrt(fmean([(d - mean) ** 2 for d in differences]) / freedom)
    return mean - reach, mean + reach


def _adjusted_t(differences: Sequence[float]) -> tuple[float, float]:
    """Bonett and Price add a pair that went each way. With their z, 20 pairs can cover just 92%."""
    return _paired_t([*differences, -1, 1])


@lru_cache(maxsize=4)
def _draws(tasks: int) -> Floats:
    """How often each resample holds each task."""
    rng = np.random.default_rng(0)
    return rng.multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES).astype(np.float64)


@cache
def _t(freedom: float) -> float:
    return float(stdtrit(freedom, QUANTILE))
