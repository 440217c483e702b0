"""The arrays that training starts from, and which of them are matrices."""

import math

import numpy as np

from policy import layout
from policy.prompt import BINS
from rtcore.arrays import Floats

WAVES = 8

# The input and output axes of the matrices that Muon steps; Adam takes the other arrays.
MATRIX_AXES = {
    "img/embedding/kernel": ((0, 1, 2), (3,)),
    "img/head/kernel": ((0,), (1,)),
    "query/kernel": ((1,), (2, 3)),
    "key/kernel": ((1,), (2, 3)),
    "value/kernel": ((1,), (2, 3)),
    "Attention_0/out/kernel": ((1, 2), (3,)),
    "MlpBlock_0/Dense_0/kernel": ((1,), (2,)),
    "MlpBlock_0/Dense_1/kernel": ((1,), (2,)),
    "q_einsum/w": ((2,), (1, 3)),
    "kv_einsum/w": ((3,), (4,)),
    "attn_vec_einsum/w": ((1, 2), (3,)),
    "gating_einsum": ((2,), (3,)),
    "linear": ((1,), (2,)),
}
PLAIN_KERNELS = ("time_mlp_out", "action_in_proj", "gate_", "fusion_", "stage_projection")
TABLES = (layout.EMBEDDING, layout.TASKS, layout.STAGES, layout.ADVANTAGE_TOKENS)


def matrix_axes(name: str) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    plain = name.replace("einsum_1", "einsum")
    return next((axes for ending, axes in MATRIX_AXES.items() if plain.endswith(ending)), None)


def bin_basis() -> Floats:
    """`[bins, features]`. The state's table is learned as this times a matrix, and stored whole.

    The features are smooth, so that what is learned at one value holds at its neighbours.
    """
    u, orders = np.linspace(0, 1, BINS), np.arange(1, WAVES + 1)
    waves = 0.5 * np.cos(np.pi * np.outer(u, orders + 1)) / orders
    return np.column_stack([np.full_like(u, 0.7), 2.4 * (u - 0.5), waves])


def initial(name: str, shape: layout.Shape, rng: np.random.Generator) -> Floats:
    normal = rng.standard_normal(shape)
    if axes := matrix_axes(name):
        return normal / math.sqrt(math.prod(shape[axis] for axis in axes[0]))
    if name == "time_mlp_in/kernel":  # only the slow waves, so that nearby times act alike
        slow = np.tile(np.linspace(0, 1, shape[0] // 2) > 0.7, 2)
        return normal * slow[:, None] / math.sqrt(slow.sum() / 4)
    if name.startswith(PLAIN_KERNELS) and name.endswith("kernel"):
        return normal / math.sqrt(shape[0])
    # Rows learn their place in the chunk only through RoPE, which needs a part that they share.
    if name in (*TABLES, "action_in_proj/bias"):
        return normal
    if name.endswith("pos_embedding"):
        return 0.3 * normal
    if name.endswith("_coeffs"):  # each layer of the expert reads its own and the last
        return np.asarray((np.eye(shape[0]) + np.eye(shape[0])[-1]) / 2)
    if name.endswith("norm_1/Dense_0/bias"):  # scale, shift and gate
        return np.broadcast_to(np.repeat([0, 0, 0.5], shape[-1] // 3), shape)
    return np.full(shape, float(name.startswith(layout.IMG) and name.endswith("scale")))
