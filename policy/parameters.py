"""One checkpoint's arrays, ready for the compiled passes."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from policy import device, network, weights
from policy.layout import ADVANTAGE_VECTOR, EMBEDDING, Sizes
from policy.noise import Correlation
from policy.transforms import AnyStatistics, StagedStatistics


class Parameters(NamedTuple):
    vision: weights.Vision
    embedding: NDArray[Any]  # stays on the host, which looks up the few rows a prompt needs
    language: weights.Language
    staging: weights.Staging | None
    expert: weights.Expert
    # Tables with rows for t = 0, 1/N, ... 1. With an advantage input, as many follow without it.
    modulations: network.Modulation
    correlation: Correlation | None

    @classmethod
    def read(
        cls,
        read: weights.Read,
        sizes: Sizes,
        statistics: AnyStatistics,
        dtype: str,
        steps: int,
    ) -> "Parameters":
        with ThreadPoolExecutor(1, "load") as beside:
            language = beside.submit(weights.language, read, dtype)  # over half of the work
            embedding = np.asarray(read(EMBEDDING), jnp.dtype(dtype))  # while there is most room
            tables = _compute_modulations(read, sizes, steps)
            vision, expert = weights.vision(read, dtype), weights.expert(read, dtype)
        staging, correlation = None, None
        if isinstance(statistics, StagedStatistics):
            staging = weights.staging(read, sizes, dtype)
            cholesky = statistics.actions.cholesky
            correlation = Correlation.of(cholesky) if cholesky else None
        return cls(vision, embedding, language.result(), staging, expert, tables, correlation)


def _compute_modulations(read: weights.Read, sizes: Sizes, steps: int) -> network.Modulation:
    timing, modulate = weights.timing(read), device.jit_function(_modulate_all_steps)
    unlabelled: network.Modulation = modulate(steps, timing)
    if not sizes.advantage:
        return unlabelled
    label = jnp.asarray(read(ADVANTAGE_VECTOR)[0], jnp.float32)
    labelled = modulate(steps, timing._replace(label=label))
    return list(jax.tree.map(lambda *tables: jnp.vstack(tables), labelled, unlabelled))


def _modulate_all_steps(steps: int, timing: weights.Timing) -> network.Modulation:
    # As a constant, XLA would fold the times' sines, and round them differently.
    times = jax.lax.optimization_barrier(jnp.asarray(np.arange(steps + 1) / steps))
    return jax.vmap(network.modulate, (None, 0))(timing, times)
