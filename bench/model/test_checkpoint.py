"""Loading a full-size float32 checkpoint, beside a plain read of its files, both from the cache."""

import json
import resource
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import pytest
import tensorstore
import zstandard
from sentencepiece import SentencePieceProcessor

import policy
from policy import layout
from tests.support import DATA

CHUNK_BYTES = 2**31  # Orbax's limit
VALUES = 0.02 * np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def write_array(params, keys, shape):
    """As Orbax stores it. Orbax itself, and TensorStore's own packing, take many copies."""
    chunk = list(shape)
    while 4 * np.prod(chunk) > CHUNK_BYTES:
        chunk[np.argmax(chunk)] //= 2
    spec = {
        "driver": "zarr",
        "kvstore": {"driver": "ocdbt", "base": f"file://{params}/", "path": ".".join(keys)},
        "metadata": {"shape": shape, "chunks": chunk, "dtype": "<f4", "compressor": {"id": "zstd"}},
        "context": {"file_io_sync": False},
    }
    store = tensorstore.open(spec, create=True).result()
    packed = zstandard.compress(np.resize(VALUES, chunk), level=1)
    for index in np.ndindex(*np.floor_divide(shape, chunk)):
        store.kvstore[".".join(map(str, index))] = packed


def enlarge_tokenizer(path):
    """Appends pieces to its protobuf, since it must have as many as the embedding has rows."""
    count = layout.Sizes().vocabulary - SentencePieceProcessor(str(path)).vocab_size()
    path.write_bytes(path.read_bytes() + b"".join(b"\n\x08\n\x06%06d" % i for i in range(count)))


def write(folder):
    shutil.copytree(DATA / "pi05_tiny", folder, ignore=shutil.ignore_patterns("params", "goldens"))
    enlarge_tokenizer(folder / "tokenizer.model")
    leaves = {}
    for name, shape in layout.shapes(layout.Sizes()).items():
        keys = ["params", *name.split("/")]
        write_array(folder / "params", keys, shape)
        leaves[name] = {"key_metadata": [{"key": key} for key in keys]}
    (folder / "params/_METADATA").write_text(json.dumps({"tree_metadata": leaves}))


@pytest.fixture
def folder():
    with TemporaryDirectory() as parent:  # pytest would keep its own, with all 12 GB
        write(Path(parent) / "full")
        yield Path(parent) / "full"


def plain_read_s(files):
    buffer, began = bytearray(2**22), time.perf_counter()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - began


def test_loading_a_checkpoint(benchmark, report, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    plain_s = plain_read_s(files)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of the writing
    benchmark.pedantic(lambda: jax.block_until_ready(policy.load(folder).parameters))
    report("size (GB)", round(sum(path.stat().st_size for path in files) / 1e9, 1))
    report("plain read (s)", round(plain_s, 1))
    report("loading over plain read", round(benchmark.stats["median"] / plain_s, 1))
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report("peak memory (GiB)", round(peak_gib, 1))
    assert peak_gib <= 9
