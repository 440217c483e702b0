"""Rows on a timeline."""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rtcore.arrays import Floats

ROUNDING_ROWS = 1e-6

T = TypeVar("T", float, Floats)


@dataclass(frozen=True)
class Plan:
    """Absolute positions in robot units. Row i keeps its time however late the plan is played."""

    rows: Floats
    start_s: float
    row_period_s: float

    @property
    def end_s(self) -> float:
        return self.time_of(len(self.rows) - 1)

    @property
    def spent_s(self) -> float:
        """When the last row has had its period."""
        return self.time_of(len(self.rows))

    def time_of(self, row: T) -> T:
        return self.start_s + row * self.row_period_s

    def at(self, times_s: Floats) -> Floats:
        """On straight lines between the rows, and still beyond the ends."""
        places = np.clip((times_s - self.start_s) / self.row_period_s, 0, len(self.rows) - 1)
        below, above = self.rows[places.astype(int)], self.rows[np.ceil(places).astype(int)]
        return np.asarray(below + (places % 1)[:, None] * (above - below))

    def row_at(self, time_s: float) -> int:
        """The last row whose time has come."""
        return math.floor((time_s - self.start_s) / self.row_period_s + ROUNDING_ROWS)


def rows_spent(seconds: float, row_period_s: float) -> int:
    """A delay in rows. A row that has begun counts, here and so everywhere."""
    return math.ceil(seconds / row_period_s - ROUNDING_ROWS)
