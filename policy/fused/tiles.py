"""Tile sizes, chosen for the published model on an H100, and reduced to fit smaller GPUs.

They depend on shapes and on the compute capability alone, never on a timing, so that a model
gives the same bits after every start.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from jax.typing import DTypeLike
from triton import next_power_of_2

# Per thread block, by compute capability. GeForce and embedded GPUs have the default.
SHARED_MEMORY_KIB = {(8, 0): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}
DEFAULT_SHARED_MEMORY_KIB = 99
MIN_BLOCK = 16  # of `tl.dot`


class Tile(NamedTuple):
    m: int  # rows, or queries
    n: int  # columns, or keys
    k: int  # depth per step, or the padded head size
    warp_count: int
    stage_count: int  # of the software pipeline
    split_count: int = 1  # of the depth, or of the cached keys


MATMUL = {
    (588, 1152): {4096: Tile(64, 64, 16, 4, 3)},
    (32, 1024): {4096: Tile(16, 64, 32, 4, 1)},
    (1024, 32): {4096: Tile(16, 32, 64, 4, 1, 16)},
    (1152, 3456): {4096: Tile(128, 128, 64, 8, 3)},
    (1152, 1152): {4096: Tile(64, 128, 64, 4, 5)},
    (1152, 4304): {4096: Tile(128, 128, 64, 8, 3)},
    (4304, 1152): {4096: Tile(128, 128, 64, 8, 4, 2)},
    (1152, 2048): {4096: Tile(128, 128, 64, 8, 4)},
    (2048, 2560): {4096: Tile(128, 128, 64, 8, 3)},
    (2048, 2048): {4096: Tile(128, 128, 64, 8, 4)},
    (2048, 32768): {4096: Tile(128, 256, 64, 8, 4)},
    (16384, 2048): {4096: Tile(128, 256, 64, 8, 4, 2)},
    (1024, 2560): {64: Tile(64, 32, 128, 4, 6), 256: Tile(64, 128, 64, 4, 5)},
    (2048, 1024): {64: Tile(64, 32, 128, 4, 5, 4), 256: Tile(64, 64, 128, 4, 5, 2)},
    (1024, 8192): {64: Tile(64, 64, 128, 4, 5), 256: Tile(128, 128, 64, 8, 5)},
    (4096, 1024): {64: Tile(64, 64, 128, 4, 5, 8), 256: Tile(64, 128, 64, 4, 5, 4)},
}
ATTENTION = {
    "patches": {4096: Tile(64, 64, 0, 4, 2)},
    "prefix": {4096: Tile(64, 64, 0, 4, 2)},
    "chunk": {64: Tile(64, 64, 0, 4, 2, 16), 256: Tile(64, 64, 0, 4, 2, 4)},
}


ROWS = {"norm": Tile(1, 0, 0, 8, 1), "merge": Tile(4, 0, 0, 4, 1)}
DEFAULT_MATMUL = Tile(128, 128, 64, 8, 3)
DEFAULT_FLOAT32_MATMUL = Tile(32, 32, 32, 4, 2)  # it runs without tensor cores
DEFAULT_ATTENTION = Tile(64, 64, 0, 4, 2)


@dataclass(frozen=True)
class Tiles:
    shared_memory_bytes: int = 1024 * DEFAULT_SHARED_MEMORY_KIB

    @classmethod
    def for_device(cls, compute_capability: tuple[int, int]) -> Self:
        return cls(1024 * SHARED_MEMORY_KIB.get(compute_capability, DEFAULT_SHARED_MEMORY_KIB))

    def select_matmul_tile(self, row_count: int, depth: int, width: int, dtype: DTypeLike) -> Tile:
        default = DEFAULT_FLOAT32_MATMUL if dtype == np.float32 else DEFAULT_MATMUL
        tile = _look_up(MATMUL.get((depth, width), {}), row_count, default)
        m, n, k = map(_limit_block, tile[:3], (row_count, width, depth))
        tile = tile._replace(m=m, n=n, k=k)
        while (
            tile.stage_count * (m + n) * tile.k * np.dtype(dtype).itemsize
            > self.shared_memory_bytes
        ):
            if tile.stage_count > 4 or tile.k <= 32:
                tile = tile._replace(stage_count=tile.stage_count - 1)
            else:
                tile = tile._replace(k=tile.k // 2)
        return tile

    def select_attention_tile(
        self, kind: Literal["patches", "prefix", "chunk"], token_count: int, head_size: int
    ) -> Tile:
        tile = _look_up(ATTENTION[kind], token_count, DEFAULT_ATTENTION)
        tile = tile._replace(k=max(MIN_BLOCK, next_power_of_2(head_size)))
        # In bfloat16: the queries, and the keys and values of each stage.
        while 2 * tile.k * (tile.m + 2 * tile.stage_count * tile.n) > self.shared_memory_bytes:
            if tile.stage_count > 2 or tile.n == MIN_BLOCK:
                tile = tile._replace(stage_count=tile.stage_count - 1)
            else:
                tile = tile._replace(n=tile.n // 2)
        return tile

    def select_row_tile(self, kind: Literal["norm", "merge"], width: int) -> Tile:
        """For a kernel whose tiles are whole rows."""
        return ROWS[kind]._replace(n=next_power_of_2(width))


def _look_up(tiles: dict[int, Tile], row_count: int, default: Tile) -> Tile:
    return next((tile for limit, tile in tiles.items() if row_count <= limit), default)


def _limit_block(block: int, size: int) -> int:
    return int(min(block, max(MIN_BLOCK, next_power_of_2(size))))
