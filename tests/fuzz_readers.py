"""Coverage-guided fuzzing of the MCAP and MessagePack readers. CONTRIBUTING.md has the command."""

import logging
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris
import msgspec
import numpy as np
from mcap.writer import CompressionType

with atheris.instrument_imports(include=["rtcore", "mcap"]):
    from rtcore import stored, wire
    from rtcore.decode_limits import MAX_DEPTH, TOO_DEEP, check_msgpack_limits
    from rtcore.episode import read_episode
    from rtcore.errors import ConfigError
    from rtcore.recording import load_episode
    from rtcore.scoring import Score
    from rtcore.snapshot import Snapshot
    from rtcore.websocket import codec

from tests.rtcore.test_fuzz import SEEDS
from tests.support import DATA
from tests.support.mcap_files import encode_episode


class Arrays(msgspec.Struct):
    format_version: int
    values: list[np.ndarray]


def make_mcap_seeds():
    """Without compression and CRCs, mutations reach the records too."""
    all_records = list(read_episode(DATA / "episode_v2.mcap"))
    one_of_each = list({type(record): record for record in all_records}.values())
    for index, record in enumerate(one_of_each):
        if request := getattr(record, "request", None):
            request = msgspec.structs.replace(request, images=SEEDS[1][0].images)
            one_of_each[index] = msgspec.structs.replace(record, request=request)
    for compression in (CompressionType.NONE, CompressionType.ZSTD):
        for has_crcs in (False, True):
            yield encode_episode(one_of_each, 2, compression=compression, enable_crcs=has_crcs)


def read_mcap(data):
    (path := directory / "input.mcap").write_bytes(data)
    with suppress(ConfigError):
        list(read_episode(path))
    with suppress(ConfigError):
        episode = load_episode(path)
        episode.video.at(episode.end_s)
        episode.seen.at(episode.end_s)


def make_msgpack_seeds():
    yield from (wire.encode(message) for message, _ in SEEDS)
    yield Snapshot(
        evaluator="", task="", instance=0, score=Score((), frozenset()), policy=b""
    ).encode()
    yield stored.pack(Arrays(1, [np.ones((2, 2)), np.arange(3)]))
    for encode_array in (codec.as_openpi, codec.as_msgpack_numpy):
        yield codec.encode({"a": np.ones((2, 2)), "b": [{"c": np.int8(1)}, 0.5]}, encode_array)


def read_msgpack(data):
    for decoder in (wire.to_server, wire.to_client, wire.from_cameras):
        with suppress(wire.WireError):
            wire.decode(data, decoder)
    with suppress(codec.BadMessage):
        dict(codec.Message(data))
    with suppress(ConfigError):
        Snapshot.decode(data)
    with suppress(ValueError):
        stored.unpack(data, Arrays, 1)
    try:
        check_msgpack_limits(data)
    except ValueError as error:
        assert str(error) != TOO_DEEP or len(data) > MAX_DEPTH
        return
    with suppress(ValueError, OverflowError):
        assert measure_depth(msgspec.msgpack.decode(data)) <= MAX_DEPTH


def measure_depth(value):
    if not isinstance(value, dict | list | tuple):
        return 0
    children = [*value, *value.values()] if isinstance(value, dict) else value
    return 1 + max(map(measure_depth, children), default=0)


if __name__ == "__main__":
    logging.disable()
    make_seeds, read = {
        "mcap": (make_mcap_seeds, read_mcap),
        "msgpack": (make_msgpack_seeds, read_msgpack),
    }[sys.argv.pop(1)]
    with TemporaryDirectory() as name:
        (corpus := (directory := Path(name)) / "corpus").mkdir()
        for number, seed in enumerate(make_seeds()):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, str(corpus)], read)
        atheris.Fuzz()
