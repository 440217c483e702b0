"""Chunk rules: from the policy's rows to the rows that are played."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from rtcore.arrays import Floats
from rtcore.config import StrategyConfig
from rtcore.plan import Plan
from rtcore.robot import Joint

GRIPPER_EVENT = 0.1  # of the stroke


def blend(new: Floats, old: Floats, weights: Floats) -> Floats:
    """Mixes `old` into the first rows of `new`, one for each weight."""
    mixed, count = new.copy(), len(weights)
    mixed[:count] += weights[:, None] * (old[:count] - new[:count])
    return mixed


def join(new: Plan, old: Plan, handover_s: float, rows: int) -> Floats:
    """Fades out the new plan's offset from the old one, so that position and velocity carry on."""
    times = new.time_of(np.arange(len(new.rows), dtype=float))
    fade_s = min(rows * new.row_period_s, new.end_s - handover_s)
    u = np.clip((times - handover_s) / fade_s, 0, 1) if fade_s > 0 else np.ones(len(times))
    both = np.minimum(times, old.end_s)  # where the old plan ends, the offset stays as it was
    return new.rows + (1 - u * u * (3 - 2 * u))[:, None] * (old.at(both) - new.at(both))


def snap(rows: Floats, joints: Sequence[Joint], above: float) -> Floats:
    """Opens fully each gripper that is told to be nearly open."""
    nearly_open = (rows > above) & [joint.is_gripper for joint in joints]
    return np.where(nearly_open, [joint.upper for joint in joints], rows)


class Ensemble:
    """ACT (arXiv:2304.13705): each row is a mean of its predictions, in which older weigh more."""

    def __init__(self, decay: float, shape: tuple[int, int]) -> None:
        self._decay, self.first_row = decay, 0
        self.sums = np.zeros((shape[0], shape[1] + 2))  # and for each row, its weight and count

    def add(self, rows: Floats, first_row: int) -> Floats:
        shared = self.sums[first_row - self.first_row :]
        sums = self.sums = np.pad(shared, ((0, len(rows) - len(shared)), (0, 0)))
        weights = np.exp(-self._decay * sums[:, -1:])
        sums += np.hstack([weights * rows, weights, np.ones_like(weights)])
        self.first_row = first_row
        return sums[:, :-2] / sums[:, -2:-1]


class Playback:
    """Plays rows faster or slower than they were recorded, at the same number of rows a second."""

    def __init__(self, config: StrategyConfig, joints: Sequence[Joint]) -> None:
        self._config = config
        self._is_velocity = [joint.is_velocity for joint in joints]
        self._event = [
            GRIPPER_EVENT * (joint.upper - joint.lower) if joint.is_gripper else np.inf
            for joint in joints
        ]
        if config.speed != 1:
            _spline(2, 1, 2)  # imports SciPy now, and not while the arms move

    def squeeze(self, rows: Floats) -> tuple[Floats, int]:
        """For stop and go: the rows to play, and how many of `rows` they stand for.

        The guard shortens what is executed, so that the time between requests stays the same.
        """
        steps = max(2, round(len(rows) / self._config.speed))
        if len(rows) in (1, steps) or self._guarded(rows):
            return rows[:steps], min(steps, len(rows))
        stride, speed = (len(rows) - 1) / (steps - 1), len(rows) / steps
        return self._resample(rows, stride, steps, speed), len(rows)

    def stream(self, rows: Floats, due: int) -> tuple[Floats, float]:
        """For a chunk replaced after about `due` rows: the rows to play, and their speed."""
        speed = self._config.speed
        if speed == 1 or self._guarded(rows[:due]):
            return rows, 1
        return self._resample(rows, speed, int((len(rows) - 1) / speed) + 1, speed), speed

    def _guarded(self, rows: Floats) -> bool:
        hurried = self._config.gripper_guard and self._config.speed > 1
        return hurried and bool((np.ptp(rows, axis=0) > self._event).any())

    def _resample(self, rows: Floats, stride: float, count: int, speed: float) -> Floats:
        resampled = _spline(len(rows), stride, count) @ rows
        return np.asarray(resampled * np.where(self._is_velocity, speed, 1))


@lru_cache(256)
def _spline(knots: int, stride: float, count: int) -> Floats:
    """The matrix that samples a not-a-knot cubic spline through `knots` rows at that stride."""
    from scipy.interpolate import CubicSpline

    return np.asarray(CubicSpline(np.arange(knots), np.eye(knots))(stride * np.arange(count)))
