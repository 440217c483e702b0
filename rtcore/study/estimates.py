"""How much more often a restart succeeds than a fresh start: as the planner's log has it, and as
the same episodes continued both ways have it."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from rtcore.arrays import Floats
from rtcore.study.intervals import ENOUGH_TASKS, ROUNDING
from rtcore.study.result import Key, Result


class Decision(Struct, frozen=True):
    """The planner's, after a first attempt that failed."""

    task: str
    instance: int
    restart: bool
    reason: str

    @property
    def key(self) -> Key:
        return self.task, self.instance


class Estimate(Struct, frozen=True):
    value: float
    standard_error: float | None  # None if the episodes are too few or too alike to show one


class Collection(Struct, frozen=True):
    observational: Estimate | None
    randomised: Estimate | None
    difference: Estimate | None  # the first less the second
    restarts: int  # of the planner's choice, that were run
    fresh_starts: int
    pairs: int  # episodes that were continued both ways
    jackknife: Literal["task", "episode"]  # what it leaves out in turn
    decisions: list[Decision]


def estimate(
    decisions: Sequence[Decision],
    chosen: list[Result],
    restarted: list[Result],
    fresh: list[Result],
) -> Collection:
    log = sorted(decisions, key=lambda decision: decision.key)
    restart = np.array([decision.restart for decision in log], bool)
    second = _successes(log, chosen)
    groups = np.column_stack(  # a row for each episode, with NaN where it is not in the group
        [
            np.where(restart, second, np.nan),
            np.where(restart, np.nan, second),
            _successes(log, restarted) - _successes(log, fresh),
        ]
    )
    members = ~np.isnan(groups)
    tasks = np.unique([decision.task for decision in log], return_inverse=True)[1]
    # A group that lies within one task would be empty without it.
    by_task = len(set(tasks)) >= ENOUGH_TASKS and all(len(set(tasks[m])) != 1 for m in members.T)
    units = tasks if by_task else np.arange(len(log))
    whole = _estimates(groups)
    parts = np.array([_estimates(groups[units != unit]) for unit in np.unique(units)])
    unseen = sum(_unseen_variance(group[~np.isnan(group)]) for group in groups.T[:2])
    observational, randomised, difference = (
        None if math.isnan(value) else Estimate(value, _error(parts[:, i], unseen * (i != 1)))
        for i, value in enumerate(whole)
    )
    restarts, fresh_starts, pairs = members.sum(axis=0).tolist()
    unit: Literal["task", "episode"] = "task" if by_task else "episode"
    return Collection(
        observational, randomised, difference, restarts, fresh_starts, pairs, unit, log
    )


def _successes(log: list[Decision], results: list[Result]) -> Floats:
    found = {result.key: result.metrics["success"] for result in results}
    return np.array([found.get(decision.key, np.nan) for decision in log], np.float64)


def _estimates(groups: Floats) -> tuple[float, float, float]:
    with np.errstate(invalid="ignore"):
        means = np.nansum(groups, axis=0) / (~np.isnan(groups)).sum(axis=0)
    restarts, fresh_starts, paired = means.tolist()
    return restarts - fresh_starts, paired, restarts - fresh_starts - paired


def _unseen_variance(successes: Floats) -> float:
    """A group that all ended alike looks certain to a jackknife, however small it is.

    It gets the variance that it would have with one more success and one more failure.
    """
    count = len(successes) + 2
    return (count - 1) / count**3 if len(set(successes)) == 1 else 0


def _error(parts: Floats, unseen_variance: float) -> float | None:
    error = math.sqrt((len(parts) - 1) * parts.var() + unseen_variance)
    return error if error > ROUNDING else None  # NaN too, if one episode was a whole group
