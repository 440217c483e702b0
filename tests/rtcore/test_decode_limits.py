"""Every decoder rejects too many elements and too deep a nesting, and names the limit."""

import json
import random
import tracemalloc

import msgspec
import numpy as np
import pytest
from msgspec import msgpack

from drivers.behavior.snapshot import decode_state
from rtcore import control_socket, decode_limits, stored, wire
from rtcore.decode_limits import MAX_DEPTH, MAX_ELEMENTS, check_json_limits, check_msgpack_limits
from rtcore.snapshot import Snapshot
from rtcore.websocket.codec import BadMessage, Message

SCALARS = [None, True, 1, -1, 200, -200, 2**20, -(2**40), 0.5, "", '\\"[{,:', "x" * 40, "x" * 300]
BINARY_SCALARS = [b"\x91" * 3, b"\x91" * 300, *(msgpack.Ext(1, b"\x91" * n) for n in (1, 3, 16))]
REPLY_PREFIX = b"\x82\xa4type\xa5reply\xa5notes\x81\xa1a"
MSGPACK_DECODERS = {
    "websocket": Message,
    "zeromq": lambda data: wire.decode(data, wire.to_client),
    "snapshot": Snapshot.decode,
    "behavior state": decode_state,
}


def make_tree(rng, scalars, depth):
    """Return a random value, its element count and its depth."""
    if not depth or rng.random() < 0.3:
        return rng.choice(scalars), 0, 0
    if rng.random() < 0.2:
        return [0.5] * (length := rng.randrange(20)), length, 1
    children = [make_tree(rng, scalars, depth - 1) for _ in range(rng.choice([0, 1, 2, 17]))]
    values = [value for value, _, _ in children]
    count = len(children) + sum(count for _, count, _ in children)
    depth = 1 + max((depth for _, _, depth in children), default=0)
    if rng.random() < 0.5:
        return values, count, depth
    return {str(index): value for index, value in enumerate(values)}, count + len(values), depth


def test_the_msgpack_limits_are_exact(monkeypatch):
    for seed in range(200):
        value, count, depth = make_tree(random.Random(seed), SCALARS + BINARY_SCALARS, 3)
        data = msgpack.encode([value])
        for name, exact in (("MAX_ELEMENTS", count + 1), ("MAX_DEPTH", depth + 1)):
            with monkeypatch.context() as patch:
                patch.setattr(decode_limits, name, exact)
                check_msgpack_limits(data)
                patch.setattr(decode_limits, name, exact - 1)
                with pytest.raises(ValueError, match="exceeds the limit"):
                    check_msgpack_limits(data)


def test_the_json_depth_limit_is_exact_and_ignores_strings():
    for seed in range(100):
        value, _, depth = make_tree(random.Random(seed), SCALARS, 3)
        text = "[" * (MAX_DEPTH - depth) + json.dumps(value) + "]" * (MAX_DEPTH - depth)
        check_json_limits(text)
        with pytest.raises(ValueError, match=f"depth exceeds the limit of {MAX_DEPTH}"):
            check_json_limits(f"[{text}]")


@pytest.mark.parametrize("decoder", MSGPACK_DECODERS)
def test_30_mib_of_empty_lists_are_rejected_without_allocating_them(decoder):
    data = REPLY_PREFIX + b"\xdd" + (count := 30 * 2**20).to_bytes(4) + b"\x90" * count
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"element count exceeds the limit of {MAX_ELEMENTS}"):
            MSGPACK_DECODERS[decoder](data)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("decoder", MSGPACK_DECODERS)
def test_deep_msgpack_is_rejected(decoder):
    with pytest.raises(ValueError, match=f"depth exceeds the limit of {MAX_DEPTH}"):
        MSGPACK_DECODERS[decoder](b"\x81\xa7unknown" + b"\x91" * 10**6 + b"\x90")


def test_the_largest_legal_reply_is_accepted():
    reply = wire.Reply(0, [[[0.5] * 64] * 128] * 64, {}, {"attention": [[0.5] * 128**2] * 64})
    assert wire.decode(wire.encode(reply), wire.to_client) == reply


def test_stored_json_and_control_commands_are_bounded():
    with pytest.raises(ValueError, match=f"limit of {MAX_ELEMENTS}"):
        stored.decode_json(b'{"a":[' + b"0," * MAX_ELEMENTS + b"0]}", dict, 1)
    with control_socket.serving(lambda *_: {}):
        nested = json.loads("[" * 100 + "]" * 100)
        assert f"limit of {MAX_DEPTH}" in control_socket.ask("status", nested)["error"]


def test_a_stored_array_of_strings_is_rejected_before_numpy_pads_them():
    kind = msgspec.defstruct("Stored", [("values", np.ndarray)])
    with pytest.raises(ValueError, match="array of numbers"):
        stored.unpack(msgpack.encode({"values": ["long" * 1000, ""]}), kind, 1)


@pytest.mark.parametrize("dtype", [",f8", "(2,)f8", "1f8", "O"])
def test_only_a_plain_numeric_dtype_is_decoded(dtype):
    array = {b"__ndarray__": True, b"dtype": dtype, b"shape": [], b"data": bytes(8)}
    with pytest.raises(BadMessage, match="not a type of number"):
        Message(msgpack.encode({"state": array}))["state"]
