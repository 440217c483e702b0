"""Pillow's bilinear resize, compiled by XLA for the CPU: the same pixels, three times as fast.

Each image size is a program of its own, and no request may cause a compilation. So this serves
the common camera sizes, and Pillow itself serves all others.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from rtcore.arrays import Pixels
from rtcore.images import resize_with_pillow

COMPILED_SHAPES = ((480, 640, 3), (480, 848, 3), (720, 1280, 3))
MIN_WIDTH = 224  # a smaller output has so many taps that it compiles slowly, and gains little
FRACTION_BITS = 22  # of Pillow's fixed-point filter weights


def get_compiled_shapes(output_width: int) -> tuple[tuple[int, int, int], ...]:
    """Return the input shapes whose resize to `output_width` is a compiled program."""
    return COMPILED_SHAPES if output_width >= MIN_WIDTH else ()


def resize_antialiased(pixels: Pixels, height: int, width: int) -> Pixels:
    if pixels.shape not in get_compiled_shapes(width):
        return resize_with_pillow(pixels, height, width)
    has_cpu_backend = "cpu" in (jax.config.jax_platforms or "cpu")
    with jax.default_device("cpu" if has_cpu_backend else None):
        return np.asarray(_resize(pixels, height, width))


@partial(jax.jit, static_argnums=(1, 2))
def _resize(pixels: Array, height: int, width: int) -> Array:
    """Filter the columns and then the rows, rounding after each, as Pillow does."""
    # With one 32-bit word for each pixel, a gather fetches all three channels.
    words = sum(pixels[..., channel].astype(jnp.int32) << 8 * channel for channel in range(3))
    for axis, size in (1, width), (0, height):
        # Without the barriers, XLA would recompute each word for each of its uses.
        words = _filter_axis(jax.lax.optimization_barrier(words), axis, size)
    return jax.lax.bitcast_convert_type(jax.lax.optimization_barrier(words), jnp.uint8)[..., :3]


def _filter_axis(words: Array, axis: int, size: int) -> Array:
    indices, weights = _compute_taps(words.shape[axis], size)
    taps = [
        (words.take(i, axis, mode="clip"), np.expand_dims(w, 1 - axis))
        for i, w in zip(indices, weights, strict=True)
    ]
    output = jnp.int32(0)
    for shift in (0, 8, 16):
        total = sum((tap >> shift & 255) * weight for tap, weight in taps)
        output |= (total + 2 ** (FRACTION_BITS - 1)) >> FRACTION_BITS << shift
    return jnp.asarray(output)


def _compute_taps(input_size: int, output_size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the filter's input indices and integer weights, each `[taps, output_size]`."""
    scale = input_size / output_size
    radius, centers = max(scale, 1), (np.arange(output_size) + 0.5) * scale
    start, stop = (
        (centers + offset + 0.5).astype(int).clip(0, input_size) for offset in (-radius, radius)
    )
    indices = start + np.arange((stop - start).max())[:, None]
    weights = (1 - np.abs((indices - centers + 0.5) * (1 / radius))).clip(0) * (indices < stop)
    weights = weights / weights.sum(axis=0) * 2**FRACTION_BITS + 0.5
    return indices.clip(max=input_size - 1), weights.astype(np.int32)
