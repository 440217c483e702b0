"""The prefix of a staged model, such as the winner's of the 2025 BEHAVIOR challenge."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policy.network import Cache, embed_sinusoidal, run_language
from policy.operations import PORTABLE, Operations, apply_dense, multiply
from policy.stages import Place
from policy.weights import Dense, Language, Staging

STAGE_PERIODS = 0.001, 1.0


class Heads(NamedTuple):
    """What the model makes of the images and the task alone."""

    stage_logits: Array
    progress: Array | None


def task_tokens(staging: Staging, place: Place) -> Array:
    task, stage = staging.tasks[place.task], staging.stages[place.row]
    phase = embed_sinusoidal(jnp.asarray(place.fraction), len(stage), *STAGE_PERIODS)
    joined = jnp.hstack([task, phase, stage])

    def gated(x: Array, gate: Dense) -> Array:
        return x * jax.nn.sigmoid(apply_dense(joined, gate))

    where = jnp.hstack([gated(phase, staging.wave_gate), gated(stage, staging.stage_gate)])
    tokens = [
        task,
        gated(task, staging.task_gate),
        apply_dense(jax.nn.relu(apply_dense(joined, staging.fusion_in)), staging.fusion_out),
        apply_dense(where, staging.stage_projection),
        jnp.hstack([phase, stage]),
    ]
    return jnp.stack(tokens)


def encode_prefix(
    language: Language,
    staging: Staging,
    image_tokens: Array,
    state: Array,
    place: Place,
    head_size: int,
    ops: Operations = PORTABLE,
) -> tuple[Cache, Heads]:
    """`state` holds rows of the embedding table. A token sees its block and the earlier ones."""
    width, task = state.shape[-1], task_tokens(staging, place)
    blocks = [
        jnp.vstack([image_tokens.reshape(-1, width), task[:1]]),
        jnp.vstack([task[1:], state.astype(jnp.float32) * width**0.5]),
        *([] if staging.label is None else [staging.label[None]]),
    ]
    x, lengths = jnp.vstack(blocks), [len(block) for block in blocks]
    visible_counts = jnp.asarray(np.repeat(np.cumsum(lengths), lengths))
    readout = lengths[0] - 1, staging.final_norm
    keys, values, summary = run_language(language, x, visible_counts, head_size, ops, None, readout)
    keys, values = _mix(keys, staging.key_mixing), _mix(values, staging.value_mixing)
    return Cache(keys, values, jnp.int32(len(x))), _heads(staging, summary, place)


def _mix(layers: list[Array], mixing: Dense) -> list[Array]:
    """Each layer of the expert reads its own blend of all the language model's."""
    stack = jnp.stack(layers)
    mixed = multiply(mixing.kernel, stack.reshape(len(stack), -1).astype(jnp.float32))
    return list((mixed.reshape(stack.shape) + mixing.bias).astype(stack.dtype))


def _heads(staging: Staging, summary: Array, place: Place) -> Heads:
    logits, progress = apply_dense(summary, staging.stage_head), staging.progress_head
    return Heads(
        jnp.where(jnp.arange(len(logits)) < place.stages, logits, -jnp.inf),
        None if progress is None else jax.nn.sigmoid(apply_dense(summary, progress)[0]),
    )
