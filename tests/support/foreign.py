"""The frames of openpi and XPolicyLab, built by hand and without rtcore's codec."""

import threading
import uuid
from contextlib import contextmanager, suppress

import numpy as np
from msgspec.msgpack import decode, encode
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

PICTURES = np.random.default_rng(1).integers(256, size=(3, 24, 32, 3), dtype=np.uint8)
STATE = np.arange(14) / 16
PARTS = {
    "left_arm_joint_state": slice(0, 6),
    "left_ee_joint_state": slice(6, 7),
    "right_arm_joint_state": slice(7, 13),
    "right_ee_joint_state": slice(13, 14),
}
CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist")


def ndarray(values):
    """As openpi packs an array."""
    array = np.asarray(values)
    described = {b"dtype": array.dtype.str, b"shape": array.shape}
    return {b"__ndarray__": True, b"data": array.tobytes(), **described}


def nd(values):
    """As msgpack-numpy does."""
    array = np.asarray(values)
    described = {b"type": array.dtype.str, b"kind": b"", b"shape": array.shape}
    return {b"nd": True, b"data": array.tobytes(), **described}


def from_ndarray(packed):
    assert packed[b"__ndarray__"] is True
    return np.frombuffer(packed[b"data"], packed[b"dtype"]).reshape(packed[b"shape"])


def from_nd(packed):
    assert (packed[b"nd"], packed[b"kind"]) == (True, b"")
    return np.frombuffer(packed[b"data"], packed[b"type"]).reshape(packed[b"shape"])


def by_part(row):
    return {key: nd(row[part].astype(np.float32)) for key, part in PARTS.items()}


def rows_of(actions):
    return np.array([np.concatenate([from_nd(row[key]) for key in PARTS]) for row in actions])


def observation(**changes):
    vision = {name: {"color": nd(p)} for name, p in zip(CAMERAS, PICTURES, strict=True)}
    return {"vision": vision, "state": by_part(STATE), "instruction": "fold"} | changes


def dial(config, **options):
    return connect(f"ws://{config.policy.endpoint.partition('://')[2]}", proxy=None, **options)


def call(socket, kind, **payload):
    """The answer's type and payload."""
    ids = {"message_id": str(uuid.uuid4()), "evaluation_id": "run", "trial_id": None, "step": 2}
    socket.send(encode({"message_type": kind, "payload": payload, **ids}))
    answer = decode(socket.recv(60))
    assert answer.items() >= ids.items()
    return answer["message_type"], answer["payload"]


def infer(socket, **sampling):
    kind, result = call(socket, "infer", observation=observation(), sampling=sampling)
    assert kind == "infer_result", result
    return result


@contextmanager
def stranger(converse, port=0):
    """Yields the port of a server that is not ours."""
    connections = []

    def attend(connection):
        connections.append(connection)
        with suppress(ConnectionClosed):
            converse(connection)

    with serve(attend, "127.0.0.1", port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            for connection in connections:
                connection.close()


def like_openpi(policy, metadata=dict):
    def converse(connection):
        connection.send(encode(metadata()))
        for data in connection:
            try:
                actions = policy(decode(data))
            except KeyError as error:
                connection.send(f"Traceback (most recent call last):\n  ...\nKeyError: {error}\n")
                return connection.close(1011)
            connection.send(encode({"actions": ndarray(actions)}))
        return None

    return converse


def like_xpolicylab(result, modes, frames, instance=lambda: "first"):
    """Puts what it gets in `frames`, and sends another's answer ahead of each of its own."""

    def converse(connection):
        for frame in map(decode, connection):
            frames.append(frame)
            if frame["message_type"] == "hello":
                kind, payload = "hello_ack", {"ok": True, "server_instance_id": instance()}
                payload |= {"capabilities": {"sampling_modes": modes}} if modes else {}
            elif frame["message_type"] == "reset":
                kind, payload = "reset_result", {"ok": True}
            else:
                payload = result(frame["payload"])
                kind = "infer_result" if "actions" in payload else "error"
            connection.send(encode({"message_type": kind, "message_id": "other", "payload": {}}))
            connection.send(encode(frame | {"message_type": kind, "payload": payload}))

    return converse
