"""A moment of an episode from which it can go on. This is a stored format."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from rtcore import stored
from rtcore.errors import ConfigError, Fault
from rtcore.scoring import Score

VERSION = 1

S = TypeVar("S", bound="Snapshot")


class SnapshotRejected(Fault):
    """A moment that is no place to restart from, or a restore that gave another world."""


class Snapshot(Struct, frozen=True, kw_only=True):
    """Each kind of environment adds its `scene`."""

    evaluator: str
    task: str
    instance: int
    score: Score  # with the credit already earned
    policy: bytes
    version: int = VERSION

    def encode(self) -> bytes:
        return stored.pack(self)

    def save(self, path: Path) -> None:
        stored.write_whole(path, self.encode())

    @classmethod
    def decode(cls: type[S], data: bytes, source: object = "this") -> S:
        try:
            return stored.unpack(data, cls, VERSION)
        except ValueError as error:
            raise ConfigError(f"{source} is no readable snapshot: {error}") from error

    @classmethod
    def load(cls: type[S], path: Path) -> S:
        try:
            return cls.decode(path.read_bytes(), path)
        except OSError as error:
            raise ConfigError(f"{path} is no readable snapshot: {error}") from error
