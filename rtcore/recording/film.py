"""An episode's pictures, read from its file when they are wanted, and their export as MP4."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from rtcore import records
from rtcore.arrays import Pixels
from rtcore.episode.mcap_chunks import Chunk
from rtcore.episode.reader import DECODERS, EpisodeReader, translate_read_errors
from rtcore.episode.video import is_key_frame
from rtcore.errors import ConfigError
from rtcore.recording.mp4 import Mp4Writer, pixels_of
from rtcore.robot import Picture

RUN_UP_S = 2.5  # before a picture, in which to find the key frame that it builds on
MP4_RATE_HZ, MP4_HEIGHT = 30, 360


class Reel:
    """Where in a file the records of one topic are."""

    def __init__(self, reader: EpisodeReader, topic: str) -> None:
        self._reader, self._topic = reader, topic
        self._offsets: list[int] = []
        self._ends_s: list[float] = []

    def __len__(self) -> int:
        return len(self._offsets)

    def note(self, chunk: Chunk) -> None:
        self._offsets.append(chunk.offset)
        self._ends_s.append(chunk.last_s)

    def records(self, from_s: float = -math.inf) -> Iterator[Any]:
        """Begins a little early, so that the last one before `from_s` is among them.

        A camera's video is skipped up to its first key frame, and again after each gap in the
        file: the frames before that depend on missing ones, and would decode to wrong pixels.
        """
        first = max(bisect_left(self._ends_s, from_s) - 1, 0)
        gaps = damage.lossy_gaps if (damage := self._reader.damage) else []
        indices_after_gaps = {bisect_left(self._offsets, gap.end_offset) for gap in gaps}
        decodable_cameras: set[str] = set()
        for index in range(first, len(self._offsets)):
            if index in indices_after_gaps:
                decodable_cameras.clear()
            for record in self._read_records(self._offsets[index]):
                if isinstance(record, records.Video):
                    if record.camera not in decodable_cameras and not is_key_frame(record):
                        continue
                    decodable_cameras.add(record.camera)
                yield record

    def _read_records(self, offset: int) -> list[Any]:
        with translate_read_errors(self._reader.path):
            messages = self._reader.read_chunk(offset).messages
            return [
                DECODERS[topic].decode(data) for topic, data in messages if topic == self._topic
            ]


class Film:
    """Going forwards in small steps is quickest."""

    def __init__(self, reel: Reel) -> None:
        self.reel = reel
        self._time_s = math.inf

    def at(self, time_s: float) -> dict[str, Picture]:
        """Each camera's latest picture by then."""
        if not self._time_s <= time_s <= self._time_s + RUN_UP_S:
            self._coming = decoded(self.reel.records(time_s - RUN_UP_S))
            self._next, self._latest = next(self._coming, None), dict[str, Picture]()
        while self._next and self._next.time_s <= time_s:
            self._latest[self._next.camera] = self._next
            self._next = next(self._coming, None)
        self._time_s = time_s
        return dict(sorted(self._latest.items()))


def decoded(found: Iterator[records.Video | records.Request]) -> Iterator[Picture]:
    decoders: dict[str, av.VideoCodecContext] = {}
    for record in found:
        try:
            if isinstance(record, records.Request):
                for camera, image in record.request.images.items():
                    yield Picture(camera, record.time_s, image.pixels())
                continue
            if record.camera not in decoders:
                decoders[record.camera] = av.CodecContext.create("h264", "r")
                decoders[record.camera].thread_count = 1  # more would hold pictures back
            for frame in decoders[record.camera].decode(av.Packet(record.h264)):
                yield Picture(record.camera, record.time_s, pixels_of(frame))
        except (ValueError, av.FFmpegError) as error:
            raise ConfigError(
                f"cannot decode the image at time_s={record.time_s}: {error}"
            ) from error


def export_mp4(film: Film, first_s: float, last_s: float, file: Path | BinaryIO) -> None:
    """The cameras side by side, in real time. One that has no picture yet is black."""
    last = film.at(last_s)
    if not last:
        raise ConfigError("this episode holds no pictures")
    black = {name: _scaled(np.zeros_like(picture.pixels)) for name, picture in last.items()}
    width = sum(tile.shape[1] for tile in black.values())
    with closing(Mp4Writer(file, MP4_RATE_HZ, MP4_HEIGHT, width, {"preset": "veryfast"})) as mp4:
        for time_s in np.arange(first_s, last_s + 1 / MP4_RATE_HZ, 1 / MP4_RATE_HZ):
            shown = film.at(time_s)
            tiles = [_scaled(shown[n].pixels) if n in shown else tile for n, tile in black.items()]
            mp4.add(np.hstack(tiles))


def _scaled(pixels: Pixels) -> Pixels:
    """To an even width, as H.264 wants."""
    width = 2 * max(round(MP4_HEIGHT * pixels.shape[1] / pixels.shape[0] / 2), 1)
    return pixels_of(av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(width, MP4_HEIGHT))
