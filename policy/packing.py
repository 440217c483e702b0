"""Packs a tree of arrays into one buffer, so that it crosses to or from a GPU in one transfer."""

from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """It is static, so a compiled function can take or return it beside its buffer."""

    structure: PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]  # each one's shape and dtype


def pack_tree(tree: Any, xp: Any) -> tuple[Any, Layout]:
    """Return 32-bit words and their layout. `xp` is NumPy on the host, or `jnp` in a trace.

    As in any call of a compiled function, 64-bit values become 32-bit ones.
    """
    leaves, structure = jax.tree.flatten(tree)
    arrays = [xp.asarray(leaf, jnp.result_type(leaf)) for leaf in leaves]
    words = []
    for array in arrays:
        flat = array.ravel()
        if padding := -len(flat) % (4 // array.itemsize):
            flat = xp.concatenate([flat, xp.zeros(padding, array.dtype)])
        words.append(flat.view(np.uint32))
    return xp.concatenate(words), Layout(structure, tuple((a.shape, a.dtype) for a in arrays))


def unpack_tree(words: Any, layout: Layout) -> Any:
    leaves, start = [], 0
    for shape, dtype in layout.leaves:
        stop = start + (prod(shape) * dtype.itemsize + 3) // 4
        leaves.append(words[start:stop].view(dtype)[: prod(shape)].reshape(shape))
        start = stop
    return layout.structure.unflatten(leaves)
