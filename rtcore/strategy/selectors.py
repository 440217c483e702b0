"""Selectors: which of several candidates `[n, rows, joints]` to play. None makes an average."""

from collections.abc import Callable

import numpy as np

from rtcore.arrays import Floats
from rtcore.strategy.weights import row_weights

# Also given the rest of the chunk that is being played, if there is any, and the delay in rows.
Selector = Callable[[Floats, Floats | None, int], int]


def first(candidates: Floats, previous: Floats | None, delay: int) -> int:
    return 0


def central(candidates: Floats, previous: Floats | None, delay: int) -> int:
    """The one nearest the mean."""
    return int(np.square(candidates - candidates.mean(axis=0)).sum(axis=(1, 2)).argmin())


def backward(candidates: Floats, previous: Floats | None, delay: int) -> int:
    """The one that agrees best with what is being played (BID, arXiv:2408.17355)."""
    if previous is None:
        return 0
    distances = np.linalg.norm(candidates[:, : len(previous)] - previous, axis=2)
    return int((distances @ row_weights("exp", delay, len(previous))).argmin())


def consensus(candidates: Floats, previous: Floats | None, delay: int) -> int:
    """The medoid of the largest group that distances below the median link."""
    count = len(candidates)
    if count == 1:
        return 0
    a, b = np.triu_indices(count, 1)
    distances = np.zeros((count, count))
    distances[a, b] = distances[b, a] = warped_distances(candidates[a], candidates[b])
    linked = (distances < np.median(distances[a, b])) | np.eye(count, dtype=bool)
    groups = np.linalg.matrix_power(linked, count - 1)
    members = np.flatnonzero(groups[groups.sum(axis=1).argmax()])
    return int(members[distances[np.ix_(members, members)].sum(axis=1).argmin()])


def warped_distances(a: Floats, b: Floats) -> Floats:
    """Dynamic time warping, with Euclidean steps, between each `a[i]` and `b[i]`."""
    squares = np.square(a).sum(2)[:, :, None] + np.square(b).sum(2)[:, None] - 2 * a @ b.mT
    costs = np.sqrt(np.maximum(squares, 0)).transpose(1, 2, 0)  # [row of a, row of b, pair]
    # A path enters each line of the table once and runs along it, so with the costs summed along
    # the line, the best entry is a running minimum.
    through = costs.cumsum(axis=1)
    line = np.vstack([np.full(len(a), np.inf), through[0]])
    for total, before in zip(through[1:], (through - costs)[1:], strict=True):
        line[1:] = total + np.minimum.accumulate(np.minimum(line[1:], line[:-1]) - before)
    return np.asarray(line[-1])


SELECTORS: dict[str, Selector] = {
    "first": first,
    "central": central,
    "backward": backward,
    "consensus": consensus,
}
