"""What a small policy is trained on, from demonstrations and from its own rollouts."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtcore.arrays import Floats, Pixels

Samples = NDArray[np.void]  # records with the fields of `Sample`


class Sample(NamedTuple):
    """One observation, and what to make of it. Actions and state are in robot units."""

    images: Pixels  # one for each camera
    state: Floats
    task: int
    belief: int  # the stage that the policy is told, which trails the true one
    actions: Floats
    stage: int
    progress: float
    good: bool  # the advantage label


def stack(samples: Iterable[Sample]) -> Samples:
    listed = list(samples)
    first = {name: np.asarray(value) for name, value in listed[0]._asdict().items()}
    return np.array(listed, [(name, value.dtype, value.shape) for name, value in first.items()])
