"""openpi's low-rank factors, which are added to the matrices that they stand beside."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policy.layout import LAYERS, Shape, require_names, require_shapes

_ATTENTION, _MLP = ("q_einsum", "kv_einsum", "attn_vec_einsum"), ("gating_einsum", "linear")
# From a matrix to the stem of its factors' names. A group is adapted as a whole, or not at all.
_GROUPS = [
    group
    for part in ("", "_1")
    for group in (
        {f"{LAYERS}/attn/{n}{part}/w": f"{LAYERS}/attn/{n}{part}/lora" for n in _ATTENTION},
        {f"{LAYERS}/mlp{part}/{n}": f"{LAYERS}/mlp{part}/{n}_lora" for n in _MLP},
    )
]


def factors(shapes: Mapping[str, Shape]) -> dict[str, tuple[str, str]]:
    """The names of both factors, for each matrix that has them."""
    found: dict[str, tuple[str, str]] = {}
    for group in _GROUPS:
        pairs = {name: (f"{stem}_a", f"{stem}_b") for name, stem in group.items()}
        names = {factor for pair in pairs.values() for factor in pair}
        if names & shapes.keys():
            needed = names | group.keys()
            require_names(needed & shapes.keys(), needed)
            found |= pairs
    for name, (a, b) in found.items():
        (*stack, inputs, outputs), rank = shapes[name], shapes[a][-1]
        require_shapes(shapes, {a: (*stack, inputs, rank), b: (*stack, rank, outputs)})
    return found


def merge(name: str, matrix: NDArray[Any], a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """In float32, with alpha equal to the rank, as in each of openpi's LoRA models."""
    a, b = a.astype(np.float32), b.astype(np.float32)
    if "attn_vec_einsum" in name:  # openpi's product pairs each head's a with every head's b
        b = b.sum(axis=-3, keepdims=True)
    merged: NDArray[Any] = a @ b
    merged += matrix
    return merged
