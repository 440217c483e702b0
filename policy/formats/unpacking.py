"""Unpacks a stored array from front to back, straight into the memory that is asked for.

Orbax stores chunks of up to 2 GiB. TensorStore unpacks all of one for any part of it, through
three copies, and their page faults cost four times as much as the unpacking.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorstore import KvStore
from zstandard import ZstdDecompressionReader, ZstdDecompressor

PIECE = 2**20


def unpack(store: Any, rows: int) -> Iterator[NDArray[Any]]:
    """So many `rows` of the first axis at a time, which they must divide."""
    keys = _chunk_keys(store)
    if keys is None:
        yield from np.split(store.read().result(), store.shape[0] // rows)
        return
    chunks = {corner: _open(store.kvstore, key) for corner, key in keys.items()}
    for first in range(0, store.shape[0], rows):
        block = np.empty((rows, *store.shape[1:]), store.dtype.numpy_dtype)
        for (row, *corner), chunk in chunks.items():
            starts = np.array([row - first, *corner])
            ends = starts + store.chunk_layout.read_chunk.shape
            _fill(block[*map(slice, starts.clip(0), ends.clip(0))], chunk)
        yield block


def _chunk_keys(store: Any) -> dict[tuple[int, ...], str] | None:
    """By each chunk's first corner. None unless they lie as Orbax lays them: whole, in zstd."""
    chunk = store.chunk_layout.write_chunk.shape
    match store.spec().to_json()["metadata"]:
        case {"compressor": {"id": "zstd"}, "order": "C", "dtype": "<f4" | "<f2" | "bfloat16"}:
            prefix, separator = "", "."
        case {"codecs": [{"configuration": {"chunk_shape": inner, "codecs": codecs} as shard}]} if (
            tuple(inner) == chunk
            and shard.get("index_location", "end") == "end"
            and [codec["name"] for codec in codecs] == ["bytes", "zstd"]
            and codecs[0].get("configuration") == {"endian": "little"}
        ):
            prefix, separator = "c/", "/"
        case _:
            return None
    grid, overhang = np.divmod(store.shape, chunk)
    keys = {
        tuple(np.multiply(index, chunk)): prefix + separator.join(map(str, index))
        for index in np.ndindex(*grid)
    }
    stored = {key.decode() for key in store.kvstore.list().result()}
    return keys if stored >= set(keys.values()) and not overhang.any() else None


def _open(values: KvStore, key: str) -> ZstdDecompressionReader:
    return ZstdDecompressor().stream_reader(_Value(values, key), read_size=4 * PIECE)


def _fill(part: NDArray[Any], chunk: ZstdDecompressionReader) -> None:
    access: Any = ["writeonly", "contig"]  # NumPy's stubs misspell the second
    pieces: Any = np.nditer(
        part, ["external_loop", "buffered", "zerosize_ok"], access, order="C", buffersize=PIECE
    )
    with pieces:
        for piece in pieces:
            if chunk.readinto(piece.view(np.uint8)) < piece.nbytes:
                raise ValueError("a chunk is cut short")


class _Value:
    """One value of a key-value store, as a file."""

    def __init__(self, values: KvStore, key: str) -> None:
        self._values, self._key, self._position = values, key, 0

    def read(self, size: int = PIECE) -> bytes:
        try:
            data = self._until(self._position + size)
        except ValueError:  # a range may not pass the end, and nothing tells where that is
            data = self._until(None)
        self._position += len(data)
        return data

    def _until(self, end: int | None) -> bytes:
        return self._values.read(self._key, byte_range=slice(self._position, end)).result().value
