"""The operations that the transformer layers are written over, in portable JAX.

They serve the CPU and training, and are the reference for the Triton kernels in `policy.fused`.
A matrix multiplication rounds its inputs to the weights' dtype and accumulates in float32. Norms,
softmax and the residual stream are float32.
"""

import time
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from policy import device
from policy.weights import Dense, Matrix, Norm

EPSILON = 1e-6
MASKED_LOGIT = -2.3819763e38
CLOCK_PERIOD_US = 2**31


@dataclass(frozen=True)
class Operations:
    """Where a method takes `length`, its rows from that index on are padding: any finite value."""

    def normalize(
        self,
        x: Array,
        norm: Norm,
        index: Array | None = None,
        *,
        dtype: DTypeLike,
        centered: bool = False,
    ) -> Array:
        """Apply RMS norm, or layer norm if `centered`. `index` selects a row of `norm`'s tables."""
        scale, bias, _ = _select_row(norm, index)
        x = x - x.mean(axis=-1, keepdims=True) if centered else x
        x = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + EPSILON) * scale
        return (x if bias is None else x + bias).astype(dtype)

    def add_projection(
        self,
        x: Array,
        inputs: Array,
        matrix: Matrix,
        bias: Array | None,
        norm: Norm,
        index: Array | None = None,
        length: Array | None = None,
        *,
        dtype: DTypeLike,
        centered: bool = False,
    ) -> tuple[Array, Array]:
        """Return the residual stream `x + norm.gate * (inputs @ matrix + bias)`, and its norm."""
        update, gate = multiply(inputs, matrix), _select_row(norm, index).gate
        update = update if bias is None else update + bias
        x += update if gate is None else gate * update
        return x, self.normalize(x, norm, index, dtype=dtype, centered=centered)

    def project(self, x: Array, layer: Dense, *, dtype: DTypeLike, gelu: bool = False) -> Array:
        """Apply a dense layer. The output's last axes have the shape of its bias."""
        output = apply_dense(x, layer)
        return (jax.nn.gelu(output) if gelu else output).astype(dtype)

    def project_float32(self, x: Array, layer: Dense) -> Array:
        """Apply a dense layer whose weights are float32 in any precision: a small one."""
        return apply_dense(x, layer)

    def project_geglu(self, x: Array, matrix: Array, length: Array | None = None) -> Array:
        """Return `gelu(gate) * up`. `matrix` holds the gate's columns first."""
        gate, up = jnp.split(multiply(x, matrix), 2, axis=-1)
        return (jax.nn.gelu(gate) * up).astype(matrix.dtype)

    def project_qkv(
        self, x: Array, matrix: Array, rotation: Array, length: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return scaled queries `[tokens, heads, size]`, and keys and values `[tokens, size]`."""
        cos, sin = jnp.split(rotation[:, None], 2, axis=-1)
        size, dtype = rotation.shape[-1], matrix.dtype
        heads = multiply(x, matrix).reshape(len(x), -1, size)
        a, b = jnp.split(heads[:, :-1], 2, axis=-1)
        rotated = jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
        queries = rotated[:, :-1] * size**-0.5
        return queries.astype(dtype), rotated[:, -1].astype(dtype), heads[:, -1].astype(dtype)

    def attend_patches(self, qkv: Array) -> Array:
        """From `[images, patches, 3, heads, size]` to `[images, patches, width]`."""
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)
        mixed, _ = _attend(q, [k], [v], scale=q.shape[-1] ** -0.5)
        return mixed.swapaxes(1, 2).reshape(*qkv.shape[:2], -1)

    def attend_prefix(self, q: Array, k: Array, v: Array, visible_counts: Array) -> Array:
        """Attend from token `i` to the first `visible_counts[i]` keys. 0 marks padding."""
        visible = jnp.arange(len(k)) < jnp.repeat(visible_counts, q.shape[1])[:, None]
        return _attend(q.reshape(-1, q.shape[-1]), [k], [v], visible)[0].reshape(len(q), -1)

    def attend_chunk(
        self, q: Array, k: Array, v: Array, cached_k: Array, cached_v: Array, visible_count: Array
    ) -> tuple[Array, Array]:
        """Attend to the first `visible_count` cached keys, and to all of the chunk's own.

        Return the mixed values, and the weights on its own keys as `[tokens, heads, tokens]`.
        """
        visible = jnp.arange(len(cached_k)) < visible_count
        mixed, weights = _attend(q.reshape(-1, q.shape[-1]), [cached_k, k], [cached_v, v], visible)
        return mixed.reshape(len(q), -1), weights.reshape(len(q), -1, len(q))

    def read_clock[T](self, value: T) -> tuple[T, Any]:
        """Return `value`, and when it was ready, in microseconds modulo `CLOCK_PERIOD_US`."""
        jax.block_until_ready(value)
        return value, np.int32(time.perf_counter_ns() // 1000 % CLOCK_PERIOD_US)


PORTABLE = Operations()


def apply_dense(x: Array, layer: Dense) -> Array:
    return multiply(x, layer.kernel).reshape(x.shape[:-1] + layer.bias.shape) + layer.bias


def multiply(x: Array, matrix: Matrix) -> Array:
    if isinstance(matrix, list):
        return jnp.asarray(sum(map(multiply, jnp.split(x, len(matrix), axis=-1), matrix)))
    x = x.astype(matrix.dtype)
    if _is_faster_in_float32(x):
        x = x.astype(jnp.float32)
        matrix = matrix + 0 * x.ravel()[0]  # depends on x, or XLA would upcast all layers at once
    # A GPU would otherwise multiply float32 in TF32, and upcast the weights in a backward pass.
    is_gpu_bfloat16 = x.dtype == jnp.bfloat16 and device.has_bfloat16_tensor_cores()
    precision = "BF16_BF16_F32" if is_gpu_bfloat16 else "highest"
    return jnp.matmul(x, matrix, precision=precision, preferred_element_type=jnp.float32)


def _is_faster_in_float32(x: Array) -> bool:
    """Emulated bfloat16 has 60% of float32's throughput, but few rows do not amortize an upcast."""
    has_many_rows = x.ndim > 1 and x.shape[-2] >= 256
    return x.dtype == jnp.bfloat16 and has_many_rows and device.emulates_bfloat16()


def _select_row(norm: Norm, index: Array | None) -> Norm:
    return norm if index is None else jax.tree.map(lambda table: table[index], norm)


def _attend(
    q: Array, keys: list[Array], values: list[Array], visible: ArrayLike = True, scale: float = 1
) -> tuple[Array, Array]:
    """Keys and values come in parts, so that a cache is not copied.

    `visible` masks the first part. Return the mixed values, and the weights of the last part.
    """
    first, *rest = (multiply(q, part.mT) * scale for part in keys)
    logits = jnp.concatenate([jnp.where(visible, first, MASKED_LOGIT), *rest], axis=-1)
    boundaries = list(accumulate(part.shape[-2] for part in keys[:-1]))
    weights = jnp.split(jax.nn.softmax(logits), boundaries, axis=-1)
    return jnp.asarray(sum(map(multiply, weights, values))), weights[-1]
