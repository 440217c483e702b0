"""Schedules: when to ask for a chunk, and where in it a reply takes over.

They take the time as an argument and do no I/O. For s = 3, d = 2 and H = 8:

    old rows   0 1 2 3 4 5 6 7
    new rows         0 1 2 3 4 5 6 7      new row i has the time of old row s + i
                     ^   ^ the reply is due by here; rows 0 and 1 are its prefix
                     the observation
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from rtcore.arrays import Flags, Floats
from rtcore.config import Config
from rtcore.plan import Plan, rows_spent
from rtcore.plugins import find_class
from rtcore.strategy.forecast import DelayForecast


class Course(NamedTuple):
    """An accepted chunk."""

    policy: Plan  # what the next one is conditioned on; s, d and H count these rows
    played: Plan  # after the chunk rules
    length: int  # how many of the policy's rows those stand for
    first_row: int
    snapped: Flags  # which of the played values the gripper snap has changed


class Query(NamedTuple):
    """A request that is out. From rest it has no `old`, and s and d are 0."""

    number: int
    time_s: float  # of the observation
    first_row: int  # rows are numbered through the episode; no two starts from rest share one
    old: Course | None = None
    executed_rows: int = 0  # s
    delay_rows: int = 0  # d

    @property
    def previous(self) -> Floats | None:
        """A_old[s:], unless there is none."""
        if self.old and self.executed_rows < len(self.old.policy.rows):
            return self.old.policy.rows[self.executed_rows :]
        return None


class Handover(NamedTuple):
    time_s: float  # of the first tick that can play the reply
    rows: float = 0  # how far into the new chunk the old one has carried the arms by then


class Schedule(ABC):
    def __init__(self, config: Config, tick_s: float | None = None) -> None:
        """`tick_s` is the longest from a reply to the first command that can follow it."""
        self.course: Course | None = None
        self.query: Query | None = None
        self.underruns, self.last_latency_s = 0, 0.0
        self.config, self.horizon = config.strategy, config.policy.horizon
        self._row_period_s = 1 / (config.policy.row_rate_hz * config.strategy.speed)
        self._tick_s = 1 / config.control.rate_hz if tick_s is None else tick_s
        self._timeout_s = config.policy.timeout_s
        self.asked = self.fresh_row = 0
        self.forecast = DelayForecast(config.strategy)

    @abstractmethod
    def wake_s(self, now_s: float) -> float:
        """When `ask` should next be called."""

    @abstractmethod
    def _continuing(self, old: Course, now_s: float, age_s: float) -> Query | None: ...

    def ask(self, now_s: float, at_rest: bool, age_s: float = 0) -> Query | None:
        """The query to send now, if one is due. `age_s` is that of the oldest sensor reading."""
        if self.query:
            return None
        if self.course:
            self.query = self._continuing(self.course, now_s, age_s)
        elif at_rest:
            self.query = Query(self.asked, now_s - age_s, self.fresh_row)
        if self.query:
            self.asked, self.fresh_row = self.asked + 1, self.query.first_row + self.horizon
        return self.query

    def handover(self, query: Query, now_s: float) -> Handover:
        """Take note of a reply that comes now."""
        self.last_latency_s = now_s - query.time_s
        return Handover(now_s + self._tick_s)

    def delay_rows(self, latency_s: float) -> int:
        """The d that this latency calls for. The margin keeps jitter from causing refusals."""
        margin_s = self._tick_s + self.config.delay_margin_ms / 1e3
        return rows_spent(latency_s + margin_s, self._row_period_s)

    def due_row(self, d: int) -> int:
        """The row of the playing chunk from which to ask, given the forecast delay."""
        return self.config.execute_rows

    def infeasibility(self, latency_s: float) -> str | None:
        """Why it cannot work with replies that take so long, if that is so."""
        return f"policy.timeout_s is {self._timeout_s:g}" if latency_s > self._timeout_s else None

    def abandon(self) -> Query:
        """Close the open query, so that another can be asked."""
        query, self.query = self.query, None
        assert query, "no query is open"
        return query

    def void(self) -> None:
        """Forget the plan and the open query, as the arms have been stopped."""
        self.course = self.query = None


class Sync(Schedule):
    """Stop and go: asks when the plan is spent, and plays the reply from its row 0."""

    def wake_s(self, now_s: float) -> float:
        return self.course.played.spent_s if self.course and not self.query else math.inf

    def _continuing(self, old: Course, now_s: float, age_s: float) -> Query | None:
        if old.played.row_at(now_s) < len(old.played.rows):
            return None
        return Query(self.asked, now_s - age_s, old.first_row + old.length, old, old.length)


class Async(Schedule):
    """Asks after s rows, and plays on from wherever the new chunk has got to when it comes."""

    def due_row(self, d: int) -> int:
        return max(self.config.execute_rows, d)

    def rows_in_use(self, now_s: float) -> int:
        """How many rows of a chunk that is committed now will pass before the next one is."""
        d = self.forecast.longest(now_s)
        return max(self.due_row(d), d) + d

    def wake_s(self, now_s: float) -> float:
        if not self.course:
            return math.inf
        return self.course.policy.time_of(self.course.policy.row_at(now_s) + 1)

    def ask(self, now_s: float, at_rest: bool, age_s: float = 0) -> Query | None:
        if self.course and now_s > self.course.policy.end_s:
            self.course = None
            self.underruns += 1
        return super().ask(now_s, at_rest, age_s)

    def handover(self, query: Query, now_s: float) -> Handover:
        time_s, d = super().handover(query, now_s).time_s, self.delay_rows(now_s - query.time_s)
        if query.old is None:
            # A plain request says little about what a conditioned one will take.
            self.forecast.add(now_s, max(d, self.config.initial_delay_rows))
            return Handover(time_s)
        self.forecast.add(now_s, d)
        return Handover(time_s, (time_s - query.time_s) / query.old.policy.row_period_s)

    def infeasibility(self, latency_s: float) -> str | None:
        d = self.delay_rows(latency_s)
        if (s := max(self.due_row(d), d)) <= self.horizon - d:
            return super().infeasibility(latency_s)
        return f"d <= s <= H - d fails for d = {d}, s = {s} and H = {self.horizon}"

    def _continuing(self, old: Course, now_s: float, age_s: float) -> Query | None:
        plan = old.policy
        row = plan.row_at(now_s)
        s = row - round(age_s / plan.row_period_s)  # what the sensors saw, so their age is delay
        # If the longest delay no longer fits, a shorter one still may, and trying costs nothing.
        d = min(self.forecast.longest(now_s), self.horizon - s)
        # A clock that only steps cannot wait for a boundary.
        on_boundary = now_s - plan.time_of(row) < plan.row_period_s / 2 or not self._tick_s
        shortest = min(self.forecast.shortest(now_s), self.delay_rows(self.last_latency_s))
        if on_boundary and s >= max(self.due_row(d), 1) and d >= shortest:
            return Query(self.asked, plan.time_of(s), old.first_row + s, old, s, d)
        return None


class Continuous(Async):
    """Asks again as soon as it can."""

    def due_row(self, d: int) -> int:
        return self.config.act.every_rows


SCHEDULES: dict[str, type[Schedule]] = {"sync": Sync, "async": Async, "continuous": Continuous}


def make_schedule(config: Config, tick_s: float | None = None) -> Schedule:
    name = config.strategy.recipe.schedule
    return find_class("strategy.schedule", name, SCHEDULES, Schedule)(config, tick_s)
