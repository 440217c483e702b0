"""The optimiser, and one step of flow matching."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from policy import layout, network, staged, weights
from policy.training.dataset import Examples
from policy.training.initial import bin_basis, initial, matrix_axes

Arrays = dict[str, Array]

DRAWS = 2  # of noise and time for each observation, which share its prefix pass
AT_ZERO = 0.04  # the share of draws at t = 0, where PAINT's inverse pass begins
UNLABELLED = 0.2  # the share of draws in which the advantage label is hidden
AIM_WEIGHT, STAGE_WEIGHT, PROGRESS_WEIGHT = 0.5, 0.02, 0.3  # in the loss
MATRIX_RATE, OTHER_RATE, WEIGHT_DECAY = 0.01, 0.002, 0.02
FINE_TUNING_PACE = 0.05  # of those rates
WARM_UP, COOL_DOWN = 0.02, 0.6  # shares of the run
PREFIX_ONLY = 0.4  # the share of a run from scratch that leaves out the action expert, for speed
AT_ONCE = 4  # examples of a batch. So few stay in the cache, which halves the time of a step


class Progress(NamedTuple):
    arrays: Arrays  # as stored, except that the embedding is still a factor of the table
    optimiser: Any
    step: Array


class Learner:
    def __init__(self, sizes: layout.Sizes, steps: int, start: Arrays | None) -> None:
        """`start` holds a checkpoint's arrays, to fine-tune them."""
        self._sizes, self._start = sizes, start
        self._basis = (bin_basis() / sizes.language_width**0.5).astype(np.float32)
        self._shapes = layout.shapes(sizes._replace(vocabulary=self._basis.shape[1]))
        pace = FINE_TUNING_PACE if start else 1

        def rate(peak: float, step: Array) -> Array:
            done = (step + 0.5) / steps
            return pace * peak * jnp.minimum(jnp.minimum(done / WARM_UP, (1 - done) / COOL_DOWN), 1)

        axes = {name: matrix_axes(name) for name in self._shapes}
        self._optimiser = optax.chain(
            optax.clip_by_global_norm(1.0),
            optax.contrib.muon(
                partial(rate, MATRIX_RATE),
                weight_decay=WEIGHT_DECAY,
                adam_learning_rate=partial(rate, OTHER_RATE),
                adam_b2=0.99,
                muon_weight_dimension_numbers={
                    name: pair and optax.contrib.MuonDimensionNumbers(*pair)
                    for name, pair in axes.items()
                },
            ),
        )
        self.step = jax.jit(self._step, donate_argnums=0, static_argnums=3)
        self.first_flow_step = 0 if start else round(PREFIX_ONLY * steps)

    def begin(self, rng: np.random.Generator) -> Progress:
        found: dict[str, Any] = {name: initial(name, s, rng) for name, s in self._shapes.items()}
        if self._start:
            factor = np.linalg.lstsq(self._basis, self._start[layout.EMBEDDING])[0]
            found = self._start | {layout.EMBEDDING: factor}
        arrays = {name: jnp.array(array, jnp.float32) for name, array in found.items()}
        return Progress(arrays, self._optimiser.init(arrays), jnp.zeros((), jnp.int32))

    def stored(self, arrays: Arrays) -> Arrays:
        return arrays | {layout.EMBEDDING: jnp.dot(self._basis, arrays[layout.EMBEDDING])}

    def _step(
        self, progress: Progress, batch: Examples, seed: int, flows: bool
    ) -> tuple[Progress, Array]:
        parts = jax.tree.map(lambda part: part.reshape(-1, AT_ONCE, *part.shape[1:]), batch)
        count = len(parts.chunks)
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), progress.step), count)

        def add(mean: Any, part: tuple[Examples, Array]) -> tuple[Any, None]:
            found = jax.value_and_grad(self._loss)(progress.arrays, *part, flows)
            return jax.tree.map(lambda mean, one: mean + one / count, mean, found), None

        zeros = jax.tree.map(jnp.zeros_like, (0.0, progress.arrays))
        (loss, gradients), _ = jax.lax.scan(add, zeros, (parts, keys))
        updates, state = self._optimiser.update(gradients, progress.optimiser, progress.arrays)
        arrays = optax.apply_updates(progress.arrays, updates)
        return Progress(arrays, state, progress.step + 1), loss

    def _loss(self, arrays: Arrays, batch: Examples, key: Array, flows: bool) -> Array:
        read, sizes = self.stored(arrays).__getitem__, self._sizes
        vision, language = weights.vision(read, "float32"), weights.language(read, "float32")
        expert, timing = weights.expert(read, "float32"), weights.timing(read)
        staging = weights.staging(read, sizes, "float32")

        def loss(example: Examples, noises: Array, times: Array, labelled: Array) -> Array:
            label = read(layout.ADVANTAGE_TOKENS)[1 - example.good]
            cache, (logits, progress) = staged.encode_prefix(
                language,
                staging._replace(label=label),
                network.encode_images(vision, example.images),
                read(layout.EMBEDDING)[example.tokens],
                example.place,
                sizes.head,
            )

            def error(noise: Array, t: Array, labelled: Array) -> Array:
                vector = labelled * example.good * read(layout.ADVANTAGE_VECTOR)[0]
                modulation = network.modulate(timing._replace(label=vector), t)
                x, seen = t * noise + (1 - t) * example.chunks, cache.length - 1 + labelled
                flow = network.evaluate(expert, cache, x, modulation, seen)[0]
                return jnp.asarray(flow - (noise - example.chunks))

            flow = jnp.mean(jax.vmap(error)(noises, times, labelled) ** 2) if flows else 0
            return jnp.asarray(
                flow
                + AIM_WEIGHT * _aim_error(cache, example)
                - STAGE_WEIGHT * jax.nn.log_softmax(logits)[example.stage]
                + PROGRESS_WEIGHT * (progress - example.progress) ** 2
            )

        noise_key, time_key, label_key = jax.random.split(key, 3)
        count, *chunk = batch.chunks.shape
        noises = jax.random.normal(noise_key, (count, DRAWS, *chunk))
        labelled = jax.random.uniform(label_key, (count, DRAWS)) > UNLABELLED
        return jax.vmap(loss)(batch, noises, flow_times(time_key, (count, DRAWS)), labelled).mean()


def _aim_error(cache: network.Cache, example: Examples) -> Array:
    """The state tokens' values are to hold the pose at which a gripper next shuts or opens.

    Unlike the way there, that has no style or noise in it, so it teaches seeing much sooner.
    """
    joints, opened = example.chunks.shape[-1], example.opened
    turns = (opened != opened[0]).any(axis=1)
    aim = cache.values[-1][-1 - joints : -1, :joints].mean(axis=0) / 2
    error = jnp.abs(aim - example.chunks[turns.argmax()]).mean()
    return jnp.asarray(error * turns.any() * example.good)


def flow_times(key: Array, shape: tuple[int, ...]) -> Array:
    """Pi05's Beta(1.5, 1), with weight added on the two ends, where every pass begins."""
    u = (jax.random.uniform(key, shape) - AT_ZERO) / (1 - 3 * AT_ZERO)
    return jnp.clip(u, 0, 1) ** (1 / 1.5)
