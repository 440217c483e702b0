"""The fused form of each operation: which kernels it launches, on which grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.typing import DTypeLike
from triton import cdiv

from policy.fused import attention, matmul, norm, scheduling
from policy.fused.batching import support_vmap
from policy.fused.launch import launch_kernel
from policy.fused.tiles import Tile, Tiles
from policy.operations import CLOCK_PERIOD_US, EPSILON, PORTABLE, Operations
from policy.weights import Dense, Matrix, Norm


@dataclass(frozen=True)
class FusedOperations(Operations):
    tiles: Tiles
    launch: Callable[..., Sequence[Array]] = launch_kernel

    @support_vmap("x", "index")
    def normalize(
        self,
        x: Array,
        norm: Norm,
        index: Array | None = None,
        *,
        dtype: DTypeLike,
        centered: bool = False,
    ) -> Array:
        return self._add_and_normalize(x, None, norm, index, dtype, centered)[1]

    @support_vmap("x", "inputs", "index")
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
        matrix = jnp.vstack(matrix) if isinstance(matrix, list) else matrix
        tile = self._select_tile(inputs, matrix)
        sums = self._project(tile, inputs, matrix, bias, length, jnp.float32, gelu=False)
        x, normed = self._add_and_normalize(x, sums, norm, index, dtype, centered)
        return x, normed

    @support_vmap("x")
    def project(self, x: Array, layer: Dense, *, dtype: DTypeLike, gelu: bool = False) -> Array:
        tile = self._select_tile(x, layer.kernel)._replace(split_count=1)
        output = self._project(tile, x, *layer, None, dtype, gelu)
        return output.reshape(x.shape[:-1] + layer.bias.shape)

    @support_vmap("x")
    def project_float32(self, x: Array, layer: Dense) -> Array:
        tile = self._select_tile(x, layer.kernel)
        return self._project(tile, x, *layer, None, jnp.float32, gelu=False).sum(axis=-2)

    @support_vmap("x")
    def project_geglu(self, x: Array, matrix: Array, length: Array | None = None) -> Array:
        tile, width = self._select_tile(x, matrix), matrix.shape[1]
        output = ShapeDtypeStruct((*x.shape[:-1], width // 2), matrix.dtype)
        grid = (cdiv(width, tile.n),)
        return self._multiply(matmul.project_geglu, tile, grid, [x, matrix, length], [output])[0]

    @support_vmap("x", "rotation")
    def project_qkv(
        self, x: Array, matrix: Array, rotation: Array, length: Array | None = None
    ) -> tuple[Array, Array, Array]:
        tile, size = self._select_tile(x, matrix), rotation.shape[-1]
        head_count = matrix.shape[1] // size - 2
        shapes = (head_count, size), (size,), (size,)
        q, k, v = self._multiply(
            matmul.project_qkv,
            tile,
            (cdiv(size, tile.n), head_count + 2),
            [x, matrix, rotation, length],
            [ShapeDtypeStruct(x.shape[:-1] + shape, matrix.dtype) for shape in shapes],
            HEAD_SIZE=size,
        )
        return q, k, v

    @support_vmap("qkv")
    def attend_patches(self, qkv: Array) -> Array:
        *images, patch_count, _, head_count, size = qkv.shape
        tile = self.tiles.select_attention_tile("patches", patch_count, size)
        return self._attend(
            attention.attend_patches,
            tile,
            (cdiv(patch_count, tile.m), head_count, prod(images)),
            [qkv],
            [ShapeDtypeStruct((*images, patch_count, head_count * size), qkv.dtype)],
            PATCH_COUNT=patch_count,
        )[0]

    @partial(jax.jit, static_argnums=0)
    def attend_prefix(self, q: Array, k: Array, v: Array, visible_counts: Array) -> Array:
        token_count, head_count, size = q.shape
        tile = self.tiles.select_attention_tile("prefix", token_count, size)
        return self._attend(
            attention.attend_prefix,
            tile,
            (cdiv(token_count * head_count, tile.m),),
            [q, k, v, visible_counts],
            [ShapeDtypeStruct((token_count, head_count * size), q.dtype)],
            QUERY_COUNT=token_count * head_count,
            KEY_COUNT=len(k),
        )[0]

    def attend_chunk(
        self, q: Array, k: Array, v: Array, cached_k: Array, cached_v: Array, visible_count: Array
    ) -> tuple[Array, Array]:
        mixed = self._attend_chunk(q, k, v, cached_k, cached_v, visible_count)
        # Only `autohorizon` reads the weights. Otherwise they are eliminated as dead code.
        return mixed, PORTABLE.attend_chunk(q, k, v, cached_k, cached_v, visible_count)[1]

    def read_clock[T](self, value: T) -> tuple[T, Any]:
        value = jax.lax.optimization_barrier(value)
        (time_us,) = self.launch(
            scheduling.read_clock,
            (1,),
            jax.tree.leaves(value)[:1],
            [ShapeDtypeStruct((), jnp.int32)],
            num_warps=1,
            PERIOD_US=CLOCK_PERIOD_US,
        )
        value, time_us = jax.lax.optimization_barrier((value, time_us))
        return value, time_us

    @support_vmap("q", "k", "v", "visible_count")
    def _attend_chunk(
        self, q: Array, k: Array, v: Array, cached_k: Array, cached_v: Array, visible_count: Array
    ) -> Array:
        *sequences, token_count, head_count, size = q.shape
        sequence_count, slot_count = prod(sequences), cached_k.shape[-2]
        tile = self.tiles.select_attention_tile("chunk", sequence_count * token_count, size)
        cache_split_count = cdiv(slot_count, cdiv(slot_count, tile.split_count * tile.n) * tile.n)
        query_count, split_count = prod(q.shape[:-1]), cache_split_count + 1
        parts = self._attend(
            attention.attend_chunk,
            tile,
            (cdiv(token_count * head_count, tile.m), split_count, sequence_count),
            [q, k, v, cached_k, cached_v, visible_count],
            [
                ShapeDtypeStruct((query_count, split_count, size), q.dtype),
                ShapeDtypeStruct((query_count, split_count), jnp.float32),
            ],
            TOKEN_COUNT=token_count,
            SLOT_COUNT=slot_count,
            SEQUENCES_PER_CACHE=sequence_count // prod(cached_k.shape[:-2]),
            SPLIT_COUNT=cache_split_count,
        )
        tile = self.tiles.select_row_tile("merge", size)
        return self._launch_tiled(
            attention.merge_splits,
            tile,
            (cdiv(query_count, tile.m),),
            parts,
            [ShapeDtypeStruct((*q.shape[:-2], head_count * size), q.dtype)],
            {"QUERY_COUNT": query_count, "SPLIT_COUNT": split_count, "HEAD_SIZE": size},
        )[0]

    def _select_tile(self, x: Array, matrix: Array) -> Tile:
        depth, width = matrix.shape
        return self.tiles.select_matmul_tile(prod(x.shape[:-1]), depth, width, matrix.dtype)

    def _project(
        self,
        tile: Tile,
        x: Array,
        matrix: Array,
        bias: Array | None,
        length: Array | None,
        dtype: DTypeLike,
        gelu: bool,
    ) -> Array:
        width = matrix.shape[1]
        return self._multiply(
            matmul.project,
            tile,
            (cdiv(width, tile.n), tile.split_count),
            [x, matrix, bias, length],
            [ShapeDtypeStruct((*x.shape[:-1], tile.split_count, width), dtype)],
            GELU=gelu,
            SPLIT_COUNT=tile.split_count,
        )[0]

    def _add_and_normalize(
        self,
        x: Array,
        sums: Array | None,
        weights: Norm,
        index: Array | None,
        dtype: DTypeLike,
        centered: bool,
    ) -> Sequence[Array]:
        row_count, width = prod(x.shape[:-1]), x.shape[-1]
        tile = self.tiles.select_row_tile("norm", width)
        return self._launch_tiled(
            norm.add_and_normalize,
            tile,
            (cdiv(row_count, tile.m),),
            [x, sums, *weights, index],
            [ShapeDtypeStruct(x.shape, x.dtype), ShapeDtypeStruct(x.shape, dtype)],
            {
                "ROW_COUNT": row_count,
                "WIDTH": width,
                "SPLIT_COUNT": 0 if sums is None else sums.shape[-2],
                "TOKEN_COUNT": x.shape[-2],
                "CENTERED": centered,
                "EPSILON": EPSILON,
            },
        )

    def _multiply(
        self,
        kernel: Any,
        tile: Tile,
        column_grid: Sequence[int],
        inputs: Sequence[Any],
        outputs: Sequence[ShapeDtypeStruct],
        **constants: Any,
    ) -> Sequence[Array]:
        """Launch a kernel of `matmul`, whose first two inputs are the factors."""
        row_count, (depth, width) = prod(inputs[0].shape[:-1]), inputs[1].shape
        grid = cdiv(row_count, tile.m), *column_grid
        constants |= {"ROW_COUNT": row_count, "DEPTH": depth, "WIDTH": width, "BLOCK_K": tile.k}
        return self._launch_tiled(kernel, tile, grid, inputs, outputs, constants)

    def _attend(
        self,
        kernel: Any,
        tile: Tile,
        grid: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[ShapeDtypeStruct],
        **constants: Any,
    ) -> Sequence[Array]:
        """Launch a kernel of `attention`, whose first input ends in `[heads, head size]`."""
        head_count, size = inputs[0].shape[-2:]
        constants |= {"HEAD_COUNT": head_count, "HEAD_SIZE": size, "BLOCK_D": tile.k}
        return self._launch_tiled(kernel, tile, grid, inputs, outputs, constants)

    def _launch_tiled(
        self,
        kernel: Any,
        tile: Tile,
        grid: Sequence[int],
        inputs: Sequence[Any],
        outputs: Sequence[ShapeDtypeStruct],
        constants: dict[str, Any],
    ) -> Sequence[Array]:
        return self.launch(
            kernel,
            grid,
            inputs,
            outputs,
            num_warps=tile.warp_count,
            num_stages=tile.stage_count,
            BLOCK_M=tile.m,
            BLOCK_N=tile.n,
            **constants,
        )
