"""Rearranges stored arrays for speed: one set of plain matrices per layer, fused where they can be.

Layers are not left stacked, because on a CPU a loop over a stack copies each layer's weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from policy import device, layout
from policy.layout import BLOCK, BLOCK_ATTENTION, IMG, LAYERS, LLM

CPU_DEPTH = 1024

Matrix = Array | list[Array]  # whole, or in equal bands of rows
# A stored array by its name. Each is asked for once, and if `is_stack`, only iterated over.
Read = Callable[[str], Any]


class Dense(NamedTuple):
    kernel: Array
    bias: Array


class Norm(NamedTuple):
    scale: Array
    bias: Array | None = None
    gate: Array | None = None  # multiplies the update that is added just before this norm


class VisionLayer(NamedTuple):
    attention_norm: Norm
    qkv: Dense  # its bias is [3, heads, size]
    out: Dense
    mlp_norm: Norm
    up: Dense
    down: Dense


class Vision(NamedTuple):
    patches: Dense
    positions: Array
    layers: list[VisionLayer]
    norm: Norm
    head: Dense


class GemmaLayer(NamedTuple):
    qkv: Array  # the query heads, then the one key head and the one value head
    out: Matrix
    gate_up: Array
    down: Matrix


class Language(NamedTuple):
    layers: list[GemmaLayer]
    norms: list[Norm]  # two for each layer, in the order in which they run


class Expert(NamedTuple):
    action_in: Dense
    layers: list[GemmaLayer]
    action_out: Dense


class Timing(NamedTuple):
    """Needed only to make the table of modulations. Its norms keep their layer axis."""

    mlp_in: Dense
    mlp_out: Dense
    attention_norms: Dense
    mlp_norms: Dense
    final_norm: Dense
    label: Array | None = None  # what "a good episode" adds to the time's condition


class Staging(NamedTuple):
    """What a staged model adds to the prefix."""

    tasks: Array
    stages: Array
    task_gate: Dense
    wave_gate: Dense
    stage_gate: Dense
    fusion_in: Dense
    fusion_out: Dense
    stage_projection: Dense
    key_mixing: Dense  # [layers out, layers in], with a bias of [layers, 1, size]
    value_mixing: Dense
    final_norm: Norm
    stage_head: Dense
    progress_head: Dense | None
    label: Array | None  # the token for "a good episode"


def is_stack(name: str) -> bool:
    """Of one large matrix for each layer, or of a few."""
    return name.endswith("kernel" if name.startswith(BLOCK) else ("einsum", "/w", "linear"))


def vision(read: Read, dtype: DTypeLike) -> Vision:
    def dense(name: str) -> list[Dense]:
        pairs = zip(read(f"{name}/kernel"), read(f"{name}/bias"), strict=True)
        return [_dense(kernel, bias, dtype) for kernel, bias in pairs]

    def norms(name: str) -> list[Norm]:
        return list(map(Norm, _float(read(f"{name}/scale")), _float(read(f"{name}/bias"))))

    qkv = [
        Dense(jnp.hstack([part.kernel for part in parts]), jnp.stack([part.bias for part in parts]))
        for parts in zip(
            *(dense(f"{BLOCK_ATTENTION}/{part}") for part in ("query", "key", "value")), strict=True
        )
    ]
    layers = map(
        VisionLayer,
        norms(f"{BLOCK}/LayerNorm_0"),
        qkv,
        dense(f"{BLOCK_ATTENTION}/out"),
        norms(f"{BLOCK}/LayerNorm_1"),
        dense(f"{BLOCK}/MlpBlock_0/Dense_0"),
        dense(f"{BLOCK}/MlpBlock_0/Dense_1"),
    )
    norm = f"{IMG}/Transformer/encoder_norm"
    return Vision(
        _read_dense(read, f"{IMG}/embedding"),
        _float(read(f"{IMG}/pos_embedding")[0]),
        list(layers),
        Norm(_float(read(f"{norm}/scale")), _float(read(f"{norm}/bias"))),
        _read_dense(read, f"{IMG}/head", dtype),
    )


def language(read: Read, dtype: DTypeLike) -> Language:
    layers = _gemma_layers(read, "", dtype)
    scales = (
        1 + read(f"{LAYERS}/pre_{name}_norm/scale").astype("float32")
        for name in ("attention", "ffw")
    )
    return Language(layers, [Norm(_float(s)) for pair in zip(*scales, strict=True) for s in pair])


def expert(read: Read, dtype: DTypeLike) -> Expert:
    layers = _gemma_layers(read, "_1", dtype)
    return Expert(
        _read_dense(read, "action_in_proj"),
        [layer._replace(out=_bands(layer.out), down=_bands(layer.down)) for layer in layers],
        _read_dense(read, "action_out_proj"),
    )


def timing(read: Read) -> Timing:
    def dense(name: str) -> Dense:
        return Dense(_float(read(f"{name}/kernel")), _float(read(f"{name}/bias")))

    return Timing(
        dense("time_mlp_in"),
        dense("time_mlp_out"),
        dense(f"{LAYERS}/pre_attention_norm_1/Dense_0"),
        dense(f"{LAYERS}/pre_ffw_norm_1/Dense_0"),
        dense(f"{LLM}/final_norm_1/Dense_0"),
    )


def staging(read: Read, sizes: layout.Sizes, dtype: DTypeLike) -> Staging:
    def mixing(name: str) -> Dense:
        return Dense(_float(read(f"{name}_coeffs")), _float(read(f"{name}_bias")))

    return Staging(
        _float(read(layout.TASKS)),
        _float(read(layout.STAGES)),
        _read_dense(read, "gate_task", dtype),
        _read_dense(read, "gate_sincos", dtype),
        _read_dense(read, "gate_task_stage", dtype),
        _read_dense(read, "fusion_layer1", dtype),
        _read_dense(read, "fusion_layer2", dtype),
        _read_dense(read, "stage_projection", dtype),
        mixing("kv_transform/k"),
        mixing("kv_transform/v"),
        Norm(1 + _float(read(f"{LLM}/final_norm/scale"))),
        _read_dense(read, layout.STAGE_HEAD),
        _read_dense(read, layout.PROGRESS_HEAD) if sizes.progress else None,
        _float(read(layout.ADVANTAGE_TOKENS)[0]) if sizes.advantage else None,
    )


def _gemma_layers(read: Read, suffix: str, dtype: DTypeLike) -> list[GemmaLayer]:
    gate_up = [_matrix(dtype, *pair) for pair in read(f"{LAYERS}/mlp{suffix}/gating_einsum")]
    down = [_matrix(dtype, matrix) for matrix in read(f"{LAYERS}/mlp{suffix}/linear")]
    attention = f"{LAYERS}/attn"
    queries = read(f"{attention}/q_einsum{suffix}/w")
    pairs = read(f"{attention}/kv_einsum{suffix}/w")
    qkv = [_matrix(dtype, *q, *kv[:, 0]) for q, kv in zip(queries, pairs, strict=True)]
    out = [
        _matrix(dtype, heads.reshape(-1, heads.shape[-1]))
        for heads in read(f"{attention}/attn_vec_einsum{suffix}/w")
    ]
    return list(map(GemmaLayer, qkv, out, gate_up, down))


def _matrix(dtype: DTypeLike, *parts: Any) -> Array:
    """Side by side. Stored parts are joined and rounded in one copy, by NumPy."""
    matrix: Array = jax.device_put(parts[0].__array_namespace__().hstack(parts, dtype=dtype))
    return matrix


def _bands(matrix: Any) -> Matrix:
    """With as few rows as a chunk has, XLA's CPU product is twice as fast up to this depth."""
    count, rest = divmod(len(matrix), CPU_DEPTH)
    return jnp.split(matrix, count) if device.is_cpu_backend() and not rest else matrix


def _read_dense(read: Read, name: str, dtype: DTypeLike = jnp.float32) -> Dense:
    return _dense(read(f"{name}/kernel"), read(f"{name}/bias"), dtype)


def _dense(kernel: Any, bias: Any, dtype: DTypeLike) -> Dense:
    return Dense(_matrix(dtype, kernel.reshape(-1, bias.size)), _float(bias))


def _float(array: Any) -> Array:
    return jnp.asarray(array, jnp.float32)
