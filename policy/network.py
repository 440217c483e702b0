"""Pi05 as pure functions of one observation, over portable or fused operations.

Serving and training both use these. In each layer, `x` is the float32 residual stream, and
`normed` is the input of the next sublayer.
"""

from functools import partial
from math import isqrt
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policy.operations import PORTABLE, Operations, apply_dense
from policy.weights import Expert, Language, Norm, Timing, Vision

ROPE_BASE = 10_000.0
TIME_PERIODS = 0.004, 4.0

type Modulation = list[Norm]  # the action expert's adaptive norms, in the order in which they run


class Cache(NamedTuple):
    """Each layer's rotated keys and its values. The first `length` tokens are valid."""

    keys: list[Array]
    values: list[Array]
    length: Array


def encode_images(vision: Vision, images: Array, ops: Operations = PORTABLE) -> Array:
    """From `[cameras, size, size, 3]`, with white at 255, to `[cameras, patches, width]`."""
    cameras, patches = len(images), len(vision.positions)
    grid, dtype = isqrt(patches), vision.head.kernel.dtype
    tiles = images.reshape(cameras, grid, images.shape[1] // grid, grid, -1).swapaxes(2, 3)
    pixels = tiles.reshape(cameras, patches, -1) / 255 * 2 - 1
    x = ops.project_float32(pixels, vision.patches) + vision.positions
    norms = [*(layer.attention_norm for layer in vision.layers), vision.norm]
    add_projection = partial(ops.add_projection, dtype=dtype, centered=True)
    normed = ops.normalize(x, norms[0], dtype=dtype, centered=True)
    for layer, next_norm in zip(vision.layers, norms[1:], strict=True):
        mixed = ops.attend_patches(ops.project(normed, layer.qkv, dtype=dtype))
        x, normed = add_projection(x, mixed, *layer.out, layer.mlp_norm)
        hidden = ops.project(normed, layer.up, dtype=dtype, gelu=True)
        x, normed = add_projection(x, hidden, *layer.down, next_norm)
    return ops.project(normed, vision.head, dtype=jnp.float32)


def encode_prefix(
    language: Language,
    image_tokens: Array,
    prompt: Array,
    prompt_length: Array,
    head_size: int,
    ops: Operations = PORTABLE,
) -> Cache:
    """`prompt` holds rows of the embedding table, padded on the right."""
    width = prompt.shape[-1]
    x = jnp.vstack([image_tokens.reshape(-1, width), prompt.astype(jnp.float32) * width**0.5])
    length = len(x) - len(prompt) + prompt_length
    visible_counts = jnp.where(jnp.arange(len(x)) < length, length, 0)
    keys, values, _ = run_language(language, x, visible_counts, head_size, ops, length)
    return Cache(keys, values, length)


def run_language(
    language: Language,
    x: Array,
    visible_counts: Array,
    head_size: int,
    ops: Operations,
    length: Array | None = None,
    readout: tuple[int, Norm] | None = None,
) -> tuple[list[Array], list[Array], Array]:
    """Return each layer's keys and values, and the final output of the `readout` token, if any.

    Token `i` attends to the first `visible_counts[i]` tokens, and those from `length` on are
    padding. `readout` holds a token's index and the final norm.
    """
    keys, values, rotation = [], [], compute_rotation(jnp.arange(len(x)), head_size)
    norms, dtype = list(language.norms), language.layers[0].qkv.dtype
    add_projection = partial(ops.add_projection, length=length, dtype=dtype)
    normed = ops.normalize(x, norms[0], dtype=dtype)
    for i, layer in enumerate(language.layers):
        q, k, v = ops.project_qkv(normed, layer.qkv, rotation, length)
        keys.append(k)
        values.append(v)
        if i == len(language.layers) - 1:
            if readout is None:
                break  # nothing reads the rest of the last layer
            x, q, visible_counts = (part[readout[0], None] for part in (x, q, visible_counts))
            norms.append(readout[1])
            dtype = jnp.dtype(jnp.float32)
        mixed = ops.attend_prefix(q, k, v, visible_counts)
        x, normed = add_projection(x, mixed, layer.out, None, norms[2 * i + 1])
        hidden = ops.project_geglu(normed, layer.gate_up, length)
        x, normed = add_projection(x, hidden, layer.down, None, norms[2 * i + 2], dtype=dtype)
    return keys, values, normed[0]


def embed_sinusoidal(t: Array, size: int, shortest_period: float, longest_period: float) -> Array:
    periods = shortest_period * (longest_period / shortest_period) ** jnp.linspace(0, 1, size // 2)
    angles = 2 * jnp.pi / periods * t
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])


def time_condition(timing: Timing, t: Array) -> Array:
    x = embed_sinusoidal(t, len(timing.mlp_in.kernel), *TIME_PERIODS)
    x = jax.nn.silu(apply_dense(jax.nn.silu(apply_dense(x, timing.mlp_in)), timing.mlp_out))
    return x if timing.label is None else x + timing.label


def modulate(timing: Timing, t: Array) -> Modulation:
    """Return all that depends on flow time. A sublayer's gate goes with the next norm."""
    condition = time_condition(timing, t)
    layers = timing.attention_norms, timing.mlp_norms, timing.final_norm
    attention, mlp, final = (apply_dense(condition, layer) for layer in layers)
    rows = jnp.vstack([jnp.hstack([attention, mlp]).reshape(-1, len(final)), final])
    scales, shifts, gates = jnp.split(rows, 3, axis=-1)
    return list(map(Norm, 1 + scales, shifts, [None, *gates[:-1]]))


def evaluate(
    expert: Expert,
    cache: Cache,
    x: Array,
    modulation: Modulation,
    visible_count: Array | None = None,
    index: Array | None = None,
    ops: Operations = PORTABLE,
) -> tuple[Array, Array]:
    """Return the velocity at `x`, which is `[horizon, action width]`, and the mean attention
    among its timesteps, which costs nothing unless read.

    `visible_count` hides the later cached tokens, without changing positions. With `index`,
    `modulation` holds tables with one row for each flow time.
    """
    rotation = compute_rotation(cache.length + jnp.arange(len(x)), cache.keys[0].shape[-1])
    visible_count = cache.length if visible_count is None else visible_count
    attention, dtype = jnp.zeros((len(x), len(x))), expert.layers[0].qkv.dtype
    add_projection = partial(ops.add_projection, index=index, dtype=dtype)
    x = ops.project_float32(x, expert.action_in)
    normed = ops.normalize(x, modulation[0], index, dtype=dtype)
    for i, layer in enumerate(expert.layers):
        q, k, v = ops.project_qkv(normed, layer.qkv, rotation)
        mixed, weights = ops.attend_chunk(q, k, v, cache.keys[i], cache.values[i], visible_count)
        attention += weights.mean(axis=1)
        x, normed = add_projection(x, mixed, layer.out, None, modulation[2 * i + 1])
        hidden = ops.project_geglu(normed, layer.gate_up)
        if i == len(expert.layers) - 1:
            dtype = expert.action_out.kernel.dtype
        x, normed = add_projection(x, hidden, layer.down, None, modulation[2 * i + 2], dtype=dtype)
    return ops.project_float32(normed, expert.action_out), attention / len(expert.layers)


def compute_rotation(positions: Array, head_size: int) -> Array:
    """Return RoPE's `[tokens, head_size]` table: in each row the cosines, then the sines."""
    angles = positions[:, None] / ROPE_BASE ** (2 * jnp.arange(head_size // 2) / head_size)
    return jnp.hstack([jnp.cos(angles), jnp.sin(angles)])
