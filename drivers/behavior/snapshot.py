"""BEHAVIOR's part of a snapshot."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct, msgpack

from drivers.behavior.protocol import SCENE_REFERENCE
from rtcore import snapshot
from rtcore.decode_limits import check_msgpack_limits
from rtcore.snapshot import SnapshotRejected

__all__ = ["Layout", "Scene", "Snapshot", "SnapshotRejected"]

TOLERANCE = 1e-4  # restores are not exact to the bit
_TENSOR, _SCENE = 1, 2  # MessagePack extension codes


class Layout(Struct, frozen=True):
    """Where everything is, which a restore must reproduce."""

    poses: dict[str, list[float]]  # by object: xyz, quaternion xyzw
    joints: list[float]  # the robot's
    bindings: dict[str, str | None]  # from the task's names to the scene's

    def differences(self, other: Layout) -> list[str]:
        found = [f"existence of {name}" for name in sorted(self.poses.keys() ^ other.poses.keys())]
        for name in sorted(self.poses.keys() & other.poses.keys()):
            a, b = self.poses[name], other.poses[name]
            if not (_close(a, b) or _close(a, b[:3] + [-x for x in b[3:]])):  # q and -q agree
                found.append(f"pose of {name}")
        if not _close(self.joints, other.joints):
            found.append("robot's joints")
        rebound = (key for key, name in self.bindings.items() if other.bindings.get(key) != name)
        return found + [f"binding of {key}" for key in rebound]


class Scene(Struct, frozen=True):
    """The simulator's part of a snapshot."""

    json: str  # OmniGibson's own scene file
    layout: Layout
    dark: list[str]  # lights that are off
    metrics: bytes  # this and the next are from `encode_state`
    generators: bytes


class Snapshot(snapshot.Snapshot, frozen=True, kw_only=True):
    scene: Scene


def encode_state(state: object) -> bytes:
    """Serializes the adapter's metrics or random states."""

    def encode_extension(value: Any) -> msgpack.Ext:
        if value is SCENE_REFERENCE:
            return msgpack.Ext(_SCENE, b"")
        return msgpack.Ext(_TENSOR, msgpack.encode((value.dtype.name, value.tolist())))

    return msgpack.encode(state, enc_hook=encode_extension)


def decode_state(data: bytes) -> Any:
    def decode_extension(code: int, payload: memoryview) -> object:
        if code == _SCENE:
            return SCENE_REFERENCE
        check_msgpack_limits(payload)
        dtype, values = msgpack.decode(payload)
        return np.array(values, dtype)

    check_msgpack_limits(data)
    return msgpack.decode(data, ext_hook=decode_extension)


def _close(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=0, atol=TOLERANCE)
