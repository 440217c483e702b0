"""Between the robot's units and the model's."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from msgspec import Struct, field
from numpy.typing import ArrayLike

from policy.presets import Preset
from rtcore.arrays import Floats

Matrix = tuple[tuple[float, ...], ...]

DEVIATIONS = 2.326  # from a normal distribution's mean to its q99
NARROW = 0.002  # a range below this, in radians or metres, is sensor noise
CONSTANT = 1e-5  # a range below this is rounding error or an epsilon


class Quantiles(Struct, frozen=True):
    """Maps q01 to -1 and q99 to 1, without clipping. Surplus entries are padding."""

    q01: tuple[float, ...]
    q99: tuple[float, ...]
    anchor: ClassVar[int] = -1

    def normalise(self, x: Floats) -> Floats:
        low, span = self._range(x.shape[-1])
        return (x - low) / span * 2 - 1

    def restore(self, z: Floats) -> Floats:
        low, span = self._range(z.shape[-1])
        return (z + 1) / 2 * span + low

    @property
    def width(self) -> int:
        return min(len(self.q01), len(self.q99))

    def ranges(self) -> Floats:
        """For each value, the lowest and the highest that are usual."""
        return np.column_stack([self.q01[: self.width], self.q99[: self.width]])

    def _range(self, width: int) -> tuple[Floats, Floats]:
        low = np.array(self.q01[:width])
        return low, np.array(self.q99[:width]) - low + 1e-6


class Statistics(Struct, frozen=True):
    state: Quantiles
    actions: Quantiles


class Scale(Struct, frozen=True):
    """Any of LeRobot's normalisations. An origin maps to `anchor` without rounding."""

    origin: tuple[float, ...]
    unit: tuple[float, ...]
    anchor: Literal[-1, 0]  # the origin is the low end of a range, or a mean

    def normalise(self, x: Floats) -> Floats:
        return (x - self.origin) / self.unit + self.anchor

    def restore(self, z: Floats) -> Floats:
        return (z - self.anchor) * self.unit + self.origin

    @property
    def width(self) -> int:
        return len(self.origin)

    def ranges(self) -> Floats:
        return self.restore(np.array([[-1], [1]]) * (1 if self.anchor else DEVIATIONS)).T


class ScaledStatistics(Struct, frozen=True):
    state: Scale
    actions: Scale


class Moments(Struct, frozen=True):
    """Z-scores. Surplus entries are padding."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    anchor: ClassVar[int] = 0

    def normalise(self, x: Floats) -> Floats:
        return self._make_scale(x.shape[-1]).normalise(x)

    def restore(self, z: Floats) -> Floats:
        return self._make_scale(z.shape[-1]).restore(z)

    @property
    def width(self) -> int:
        return min(len(self.mean), len(self.std))

    def ranges(self) -> Floats:
        return Scale(self.mean[: self.width], self.std[: self.width], 0).ranges()

    def _make_scale(self, width: int) -> Scale:
        return Scale(self.mean[:width], tuple(std + 1e-6 for std in self.std[:width]), 0)


class ZScoreStatistics(Struct, frozen=True):
    state: Moments
    actions: Moments


class RowMoments(Struct, frozen=True):
    """Z-scores for each row of a chunk, and a factor of the correlations among all its values.

    Only a checkpoint with a card may lack the factor, and then its noise is white.
    """

    mean: Matrix = field(name="per_timestamp_mean")
    std: Matrix = field(name="per_timestamp_std")
    cholesky: Matrix | None = field(name="action_correlation_cholesky", default=None)
    anchor: ClassVar[int] = 0

    def normalise(self, x: Floats) -> Floats:
        mean, std = self._corner(*x.shape[-2:])
        return (x - mean) / std

    def restore(self, z: Floats) -> Floats:
        mean, std = self._corner(*z.shape[-2:])
        return z * std + mean

    @property
    def width(self) -> int:
        return min(map(len, self.mean + self.std), default=0)

    def ranges(self) -> Floats:
        """Of the last row, which has moved furthest."""
        return Moments(self.mean[-1], self.std[-1]).ranges()

    def _corner(self, rows: int, width: int) -> tuple[Floats, Floats]:
        mean, std = (np.array(part)[:rows, :width] for part in (self.mean, self.std))
        return mean, std + 1e-6


class StagedStatistics(Struct, frozen=True):
    state: Moments
    actions: RowMoments


AnyStatistics = Statistics | ZScoreStatistics | ScaledStatistics | StagedStatistics


@dataclass(frozen=True)
class ActionSpace:
    """Chunks in robot units are absolute; the model's are relative to the state it observed."""

    scale: Quantiles | Moments | Scale | RowMoments
    preset: Preset
    shape: tuple[int, int]  # of the model's chunk

    def to_model(self, rows: ArrayLike, state: Floats) -> Floats:
        """Missing rows and columns are zero."""
        rows, joints = np.asarray(rows, np.float64), len(self.preset.joints)
        if rows.ndim != 2 or rows.shape[1] != joints or len(rows) > self.shape[0]:
            raise ValueError(
                f"expected up to {self.shape[0]} rows of {joints} joints, not {rows.shape}"
            )
        if not np.isfinite(rows).all():
            raise ValueError("the rows must be finite")
        chunk, adapted = np.zeros(self.shape), (rows - self.preset.bias) / self.preset.gain
        if order := self.preset.joint_order:
            adapted = adapted[:, order]
        chunk[: len(rows), :joints] = self._normalise_bounded(adapted - self._offset(state))
        return chunk

    def to_robot(self, chunk: ArrayLike, state: Floats) -> Floats:
        rows = self.scale.restore(np.asarray(chunk, np.float64)[..., : len(self.preset.joints)])
        rows = rows + self._offset(state)
        if order := self.preset.joint_order:
            rows = rows[..., np.argsort(order)]
        return rows * self.preset.gain + self.preset.bias

    def _normalise_bounded(self, actions: Floats) -> Floats:
        """Normalise, but keep a nearly constant dimension within its training range.

        There, one encoder count normalises to hundreds, which a sampler spreads to every joint.
        """
        low, high = self.scale.ranges()[: actions.shape[-1]].T
        bounded = np.where(high - low < NARROW, actions.clip(low, high), actions)
        return np.where(high - low < CONSTANT, self.scale.anchor, self.scale.normalise(bounded))

    def _offset(self, state: Floats) -> Floats:
        return self.preset.state(state)[: len(self.preset.joints)] * self.preset.deltas
