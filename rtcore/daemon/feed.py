"""The daemon's last few seconds, for a page to fetch. Keeping them costs one append each."""

from collections import deque
from itertools import count
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rtcore import records, wire
from rtcore.arrays import Pixels
from rtcore.motion.controller import Ticks
from rtcore.recording.trace import PER_JOINT, PER_TICK, join_tables, tick_type

KEPT = 1024  # ticks come about two at a time
JPEG_QUALITY, LARGEST_SIDE = 85, 320


class Thumbnail(Struct, frozen=True):
    camera: str
    time_s: float
    jpeg: bytes

    @classmethod
    def of(cls, camera: str, time_s: float, pixels: Pixels) -> "Thumbnail":
        stride = -(-max(pixels.shape) // LARGEST_SIDE)
        return cls(camera, time_s, wire.Image.of(pixels[::stride, ::stride], JPEG_QUALITY).jpeg)


class News(Struct, frozen=True):
    """What has happened since a cursor."""

    cursor: int
    ticks: bytes  # of `tick_type`
    requests: list[records.Request]
    chunks: list[records.Chunk]
    events: list[records.Event]


class Watched(Struct, frozen=True):
    """The answer to `watch`."""

    daemon: int  # its process id: another's cursors mean nothing
    now_s: float
    config: dict[str, Any]  # a blind episode's has no strategy
    joints: tuple[str, ...]
    prompt: str  # of the next episode
    episode: str | None
    success: bool | None
    as_sent: bool  # whether the pictures are the policy's
    pictures: list[Thumbnail]
    camera_trouble: str | None
    news: News


class Feed:
    def __init__(self, joints: int) -> None:
        self.sent: records.Request | None = None  # the latest, with its pictures
        self._joints = joints
        self._numbers = count(1)
        self._items: deque[tuple[int, Ticks | records.Record]] = deque(maxlen=KEPT)

    def add(self, item: Ticks | records.Record) -> None:
        """Only from the daemon's thread."""
        if isinstance(item, records.Request):
            self.sent, item = item, replace(item, request=replace(item.request, images={}))
        self._items.append((next(self._numbers), item))

    def forget_records(self) -> None:
        """Each episode numbers its queries from 0."""
        self.sent = None
        self._items = deque((x for x in self._items if isinstance(x[1], np.ndarray)), KEPT)

    def since(self, cursor: int) -> News:
        """From any thread."""
        fresh = {number: item for number, item in self._items.copy() if number > cursor}
        return News(
            max(fresh, default=cursor),
            self._packed([item for item in fresh.values() if isinstance(item, np.ndarray)]),
            [item for item in fresh.values() if isinstance(item, records.Request)],
            [item for item in fresh.values() if isinstance(item, records.Chunk)],
            [item for item in fresh.values() if isinstance(item, records.Event)],
        )

    def _packed(self, parts: list[Ticks]) -> bytes:
        if not parts:
            return b""
        ticks = join_tables(parts, parts[0].dtype)
        table = np.zeros(len(ticks), tick_type(self._joints))
        for name in PER_TICK:
            table[name] = ticks[name]
        for name in PER_JOINT:
            table[name] = ticks[name][:, : self._joints]
        return table.tobytes()
