"""A request's noise, from nothing but what the request says, and a model's correlations in it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from policy.operations import multiply
from rtcore import wire
from rtcore.arrays import Floats

BLOCK_ROWS = 128  # no chunk is longer
CARRIED = 1  # keeps the two kinds of noise apart
WHITE_SHARE = 0.5  # of the covariance of correlated noise


class Correlation(NamedTuple):
    """The lower Cholesky factor of the noise's covariance over a flattened chunk."""

    factor: Array
    inverse: Array

    @classmethod
    def of(cls, data_factor: ArrayLike) -> "Correlation":
        data = np.asarray(data_factor)
        covariance = (1 - WHITE_SHARE) * data @ data.T + WHITE_SHARE * np.eye(len(data))
        factor = np.linalg.cholesky(covariance)
        return cls(*(jnp.asarray(part, jnp.float32) for part in (factor, np.linalg.inv(factor))))

    def colour(self, white: Array) -> Array:
        return multiply(self.factor, white.ravel()).reshape(white.shape)

    def spread(self, change: Array, in_prefix: Array) -> Array:
        """The expected change of every row, given that of the first rows.

        The factor is triangular, so this needs no matrix of its own for each length of prefix.
        """
        white = multiply(self.inverse, change.ravel()).reshape(change.shape)
        return self.colour(white * in_prefix)


def noise_for(request: wire.Request, shape: tuple[int, int]) -> Floats:
    """`[candidates, rows, width]`. The first candidate's does not depend on how many there are."""
    if (row := request.sampler.noise_row) is None:
        rng = np.random.default_rng([request.seed, request.number])
        return rng.normal(size=(request.sampler.candidates, *shape))
    block, first = divmod(row, BLOCK_ROWS)
    rngs = (np.random.default_rng([request.seed, block + i, CARRIED]) for i in range(2))
    rows = np.vstack([rng.normal(size=(BLOCK_ROWS, shape[1])) for rng in rngs])
    return rows[None, first : first + shape[0]]
