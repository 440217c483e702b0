"""Each fused operation against its portable form, on seeded shapes that need masks."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from policy.fused.tiles import Tile, Tiles
from policy.network import compute_rotation
from policy.operations import PORTABLE
from policy.weights import Dense, Norm


@dataclass(frozen=True)
class FixedTiles(Tiles):
    """Small tiles, so that small inputs span several tiles and splits."""

    tile: Tile | None = None

    def select_matmul_tile(self, *_):
        return self.tile

    def select_attention_tile(self, *arguments):
        return self.tile._replace(k=super().select_attention_tile(*arguments).k)

    def select_row_tile(self, *arguments):
        return super().select_row_tile(*arguments)._replace(m=self.tile.m)


class Case:
    def __init__(self, fused, seed):
        self.rng = np.random.default_rng(seed)
        tile = Tile(*self.rng.choice([16, 32], 3).tolist(), 4, 2, split_count=seed % 3 + 1)
        self.ops = replace(fused, tiles=FixedTiles(tile=tile))
        self.is_aligned = seed == 0  # the kernels omit masks where sizes are multiples of tiles

    def draw_size(self, low, high):
        return 64 if self.is_aligned else int(self.rng.integers(low, high))

    def draw_array(self, *shape, scale=1.0):
        return jnp.asarray(scale * self.rng.standard_normal(shape), np.float32)

    def assert_equal(self, compute, row_count=None):
        """`compute` takes the operations. Only the first `row_count` rows are compared."""
        actual, expected = (jax.jit(lambda ops=ops: compute(ops))() for ops in (self.ops, PORTABLE))
        for result, reference in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            assert result.shape == reference.shape
            assert np.isfinite(result).all()
            np.testing.assert_allclose(result[:row_count], reference[:row_count], 1e-4, 2e-5)


@pytest.fixture(params=range(4))
def case(fused, request):
    return Case(fused, request.param)


@pytest.mark.parametrize("centered", [False, True])
def test_normalize(case, centered):
    x = case.draw_array(2, 5, width := case.draw_size(20, 90)) + 3
    norm = Norm(case.draw_array(width), case.draw_array(width) if centered else None)
    case.assert_equal(lambda ops: ops.normalize(x, norm, dtype="float32", centered=centered))


def test_add_projection_with_a_bias_and_padding(case):
    row_count, depth, width = (case.draw_size(35, 90) for _ in range(3))
    length = np.int32(case.rng.integers(1, row_count))
    x, inputs = case.draw_array(row_count, width), case.draw_array(row_count, depth)
    layer = case.draw_array(depth, width, scale=0.2), case.draw_array(width)
    norm = Norm(*case.draw_array(2, width))
    case.assert_equal(
        lambda ops: ops.add_projection(
            x, inputs, *layer, norm, length=length, dtype="float32", centered=True
        ),
        length,
    )


def test_add_projection_uses_each_sequences_row_of_the_norm_tables(case):
    depth, width = case.draw_size(35, 90), case.draw_size(35, 90)
    x, inputs = case.draw_array(7, width), case.draw_array(2, 7, depth)
    matrix, norm = case.draw_array(depth, width, scale=0.2), Norm(*case.draw_array(3, 5, width))

    def compute(ops):
        def add(inputs, index):
            return ops.add_projection(x, inputs, matrix, None, norm, index, dtype="float32")

        return jax.vmap(lambda part: jax.vmap(add, (None, 0))(part, np.int32([4, 1])))(inputs)

    case.assert_equal(compute)


@pytest.mark.parametrize("gelu", [False, True])
def test_project(case, gelu):
    row_count, depth, width = (case.draw_size(5, 40) for _ in range(3))
    x = case.draw_array(2, row_count, depth, scale=3)
    layer = Dense(case.draw_array(depth, 2 * width, scale=0.2), case.draw_array(2, width))
    case.assert_equal(lambda ops: ops.project(x, layer, dtype="float32", gelu=gelu))


def test_project_float32(case):
    row_count, depth, width = (case.draw_size(5, 70) for _ in range(3))
    x = case.draw_array(row_count, depth)
    layer = Dense(case.draw_array(depth, width, scale=0.2), case.draw_array(width))
    case.assert_equal(lambda ops: ops.project_float32(x, layer))


def test_project_geglu(case):
    row_count, depth, width = (case.draw_size(35, 90) for _ in range(3))
    length = np.int32(case.rng.integers(1, row_count))
    x, matrix = case.draw_array(row_count, depth), case.draw_array(depth, 2 * width, scale=0.2)
    case.assert_equal(lambda ops: ops.project_geglu(x, matrix, length), length)


def test_project_qkv(case):
    row_count, depth = case.draw_size(35, 70), case.draw_size(35, 70)
    size, length = case.draw_size(8, 50) // 2 * 2, np.int32(case.rng.integers(1, row_count))
    x, matrix = case.draw_array(row_count, depth), case.draw_array(depth, 5 * size, scale=0.2)
    rotation = compute_rotation(700 + np.arange(row_count), size)
    case.assert_equal(lambda ops: ops.project_qkv(x, matrix, rotation, length), length)


def test_attend_patches(case):
    qkv = case.draw_array(2, case.draw_size(17, 50), 3, 3, case.draw_size(5, 40))
    case.assert_equal(lambda ops: ops.attend_patches(qkv))


def test_attend_prefix_with_blocks_and_padding(case):
    token_count, size = case.draw_size(50, 80), case.draw_size(8, 40)
    q, (k, v) = (
        case.draw_array(token_count, 3, size, scale=0.4),
        case.draw_array(2, token_count, size),
    )
    first, length = case.rng.integers(1, 20), case.rng.integers(21, 40)
    counts = np.repeat(np.int32([first, length, 0]), np.diff([0, first, length, token_count]))
    case.assert_equal(lambda ops: ops.attend_prefix(q, k, v, counts), length)


def test_attend_chunk_for_requests_and_their_candidates(case):
    token_count, slot_count, size = (case.draw_size(*r) for r in ((5, 40), (60, 99), (8, 40)))
    q = case.draw_array(2, 2, token_count, 2, size, scale=0.4)
    own, cached = (
        case.draw_array(2, 2, 2, token_count, size),
        case.draw_array(2, 2, slot_count, size),
    )
    counts = np.int32([case.rng.integers(1, 16), slot_count])

    def compute(ops):
        attend_candidates = jax.vmap(ops.attend_chunk, (0, 0, 0, None, None, None))
        return jax.vmap(attend_candidates)(q, *own, *cached, counts)

    case.assert_equal(compute)
