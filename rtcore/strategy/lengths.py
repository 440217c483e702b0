"""How many rows of a chunk a stop-and-go schedule plays before it asks again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcore.arrays import Flags, Floats
from rtcore.config import AacConfig
from rtcore.robot import HandPoses, Joint

TINY = 1e-12


class Length(NamedTuple):
    rows: int
    cause: str  # what decided it, so that a rule which never does shows in the summary


class Entropy:
    """AAC: play until the candidates' hand motions begin to disagree, or have moved enough."""

    GRIP_MOTION = 0.2  # what opening or closing counts for, beside metres and radians

    def __init__(self, config: AacConfig, joints: Sequence[Joint], hand_poses: HandPoses) -> None:
        self._config, self._hand_poses = config, hand_poses
        self._grippers = [j for j, joint in enumerate(joints) if joint.is_gripper]
        self._half_open = [(joints[j].lower + joints[j].upper) / 2 for j in self._grippers]

    def __call__(self, candidates: Floats, choice: int, state: Floats) -> Length:
        rows = np.concatenate([np.tile(state, (len(candidates), 1, 1)), candidates], axis=1)
        positions, rotations = self._hand_poses(rows)  # [candidate, row, arm, ...]
        opened = rows[..., self._grippers] >= np.array(self._half_open)
        elbow = self._elbow(positions, rotations, opened)
        floor = self._floor(positions[choice], rotations[choice], opened[choice])
        return Length(elbow, "entropy") if elbow >= floor else Length(floor, "motion")

    def _elbow(self, positions: Floats, rotations: Floats, opened: Flags) -> int:
        shifts = np.diff(positions, axis=1) / self._config.step_m
        turns = _turn(rotations[:, :-1], rotations[:, 1:]) / self._config.step_rad
        share = opened[:, 1:].mean(axis=0)
        entropy = (_gaussian_entropy(shifts) + _gaussian_entropy(turns)).mean(axis=1)
        entropy += _entropy(np.stack([share, 1 - share], axis=-1)).mean(axis=1)
        means = entropy.cumsum() / np.arange(1, len(entropy) + 1)
        return max(2, int(np.diff(means).argmax()) + 1)

    def _floor(self, positions: Floats, rotations: Floats, opened: Flags) -> int:
        motion = np.linalg.norm(positions[1:] - positions[0], axis=-1)
        motion += np.linalg.norm(_turn(rotations[:1], rotations[1:]), axis=-1)
        motion += self.GRIP_MOTION * np.logical_or.accumulate(opened[1:] != opened[0])
        return max(2, _count_until(motion.mean(axis=1) > self._config.motion, inclusive=True))


def by_attention(attention: Floats) -> Length:
    """AutoHorizon (arXiv:2602.21445): play as far as the rows' attention keeps moving along."""
    horizon = len(attention)
    attention = attention / np.maximum(attention.sum(axis=1, keepdims=True), TINY)
    ahead = int(_stall(attention)) + 1
    behind = int(horizon - 1 - _stall(attention[::-1, ::-1])) + 1
    # The authors also ask that the two pointers meet, but a running maximum and minimum always do.
    if ahead + behind >= horizon:
        return Length(horizon, "horizon")
    return Length(min(max(ahead, 1), horizon), "attention")


class Variance:
    """DVAC (arXiv:2606.03847): play up to the first row that the last flow steps disagree on."""

    ALPHA, WINDOW = 2.0, 5

    def __init__(self) -> None:
        self.recent: list[Floats] = []

    def __call__(self, variance: Floats, alpha: float = ALPHA, window: int = WINDOW) -> Length:
        """A row disagrees at `alpha` deviations above the mean of the last `window` chunks."""
        usual = np.concatenate(self.recent[-window:] or [variance])
        self.recent = [*self.recent, variance][-window:]
        rows = _count_until(variance > usual.mean() + alpha * usual.std())
        return Length(max(rows, 1), "variance" if rows < len(variance) else "horizon")


def _stall(attention: Floats) -> float:
    """Where the rows are looking when a confident one first looks no further than the last."""
    pointer = np.maximum.accumulate(attention @ np.arange(len(attention)))
    entropy = _entropy(attention)
    stalls = (np.diff(pointer, prepend=0) < 0.3) & (entropy <= np.quantile(entropy, 0.9))
    return float(pointer[_count_until(stalls, inclusive=True) - 1])


def _count_until(found: Flags, inclusive: bool = False) -> int:
    """How many entries come before the first that is true; all of them if none is."""
    return int(found.argmax()) + inclusive if found.any() else len(found)


def _entropy(shares: Floats) -> Floats:
    return np.asarray(-(shares * np.log(np.maximum(shares, TINY))).sum(axis=-1))


def _gaussian_entropy(samples: Floats) -> Floats:
    """Of vectors `[sample, ..., 3]`."""
    centred = np.moveaxis(samples - samples.mean(axis=0), 0, -2)
    covariance = centred.mT @ centred / (len(samples) - 1) + 1e-6 * np.eye(3)
    return np.asarray(np.linalg.slogdet(2 * np.pi * np.e * covariance).logabsdet / 2)


def _turn(start: Floats, end: Floats) -> Floats:
    """The rotation vector between rotation matrices."""
    m = end @ start.mT
    axis = np.stack([m[..., j, i] - m[..., i, j] for i, j in ((1, 2), (2, 0), (0, 1))], axis=-1)
    sine = np.sqrt(np.einsum("...i,...i", axis, axis))
    angle = np.arctan2(sine, np.einsum("...ii", m) - 1)
    return np.asarray(axis * (angle / np.maximum(sine, TINY))[..., None])
