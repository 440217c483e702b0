"""Our own parsers on mangled input. RTCORE_FUZZ_ROUNDS makes it a long run."""

import os
import random
import socket
import struct
import time

import numpy as np

from rtcore import wire
from tests.support.plant import arm_executor, yam_stream
from tests.support.scripted import OFFER

ROUNDS = int(os.environ.get("RTCORE_FUZZ_ROUNDS", 20_000))
PIXELS = np.zeros((2, 2, 3), np.uint8)
IMAGES = {"a": wire.Image.of(PIXELS), "b": wire.Image.of(PIXELS, 50)}
SEEDS = [
    (wire.Hello(), wire.to_server),
    (
        wire.Request(
            0, "m", 1, 0, "p", [0.5], IMAGES, wire.Sampling("rtc", [[0.5]], {"beta": 5.0})
        ),
        wire.to_server,
    ),
    (wire.Reply(0, [[[0.5, 1e5]]], {"a": 1.0}, {"b": [[0.5]]}), wire.to_client),
    (OFFER, wire.to_client),
    (wire.Frames(1, IMAGES), wire.from_cameras),
]


def test_a_mangled_message_is_refused_or_valid():
    rng, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        message, decoder = rng.choice(SEEDS)
        data = bytearray(wire.encode(message))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([1, 1, 2]))
        try:
            found = wire.decode(bytes(data), decoder)
        except wire.WireError:
            outcomes.add("refused")
            continue
        outcomes.add("valid")
        assert np.isfinite(getattr(found, "state", 0)).all()
        assert all(
            np.isfinite(row).all() for rows in getattr(found, "candidates", []) for row in rows
        )
    assert outcomes == {"refused", "valid"}


def test_random_frames_never_make_the_driver_send_anything_wild():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    executor, rng, now = arm_executor(yam_stream(ours)[0]), random.Random(0), time.monotonic()
    for tick in range(ROUNDS // 10):
        for _ in range(10):
            motor = rng.randint(0, 8)
            first = rng.choice([0x10 | motor, rng.randrange(256)])
            can_id = rng.choice([0x10 + motor] * 9 + [rng.randrange(2**32)])
            frame = struct.pack(
                "=IB3xB7s", can_id, rng.choice([8, 8, 8, 3, 200]), first, rng.randbytes(7)
            )
            theirs.send(frame[: rng.choice([16] * 9 + [5])])
        executor.step(now + tick / 100)
        for motor, kp_limit in enumerate([80, 80, 80, 10, 10, 10, 20], 1):
            can_id, word = struct.unpack("=I4x8s", theirs.recv(99))
            kp, torque = int.from_bytes(word) >> 24 & 0xFFF, int.from_bytes(word) & 0xFFF
            assert (can_id, kp * 500 / 4095 <= kp_limit) == (motor, True)
            assert abs(torque / 4095 * 2 - 1) * (28 if motor <= 3 else 10) < (
                16 if motor <= 3 else 2
            )
        assert np.isfinite(executor.drain()["command"]).all()
