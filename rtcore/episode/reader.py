"""Reads an episode's records back, and reports those that are missing."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
from mcap.writer import MCAP0_MAGIC

from rtcore import records
from rtcore.decode_limits import TOO_DEEP
from rtcore.episode import mcap_chunks
from rtcore.episode.damage import Damage, Gap
from rtcore.episode.mark import FIRST_VERSION_WITH_MARK, has_intact_mark
from rtcore.episode.mcap_chunks import Chunk, Corruption
from rtcore.errors import ConfigError
from rtcore.stored import decode_json

log = logging.getLogger(__name__)

DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    topic: msgspec.json.Decoder(kind) for topic, kind in records.TOPICS.items()
}
NO_INDEX = "the file was cut off, is still being written, or has a corrupt index"


class EpisodeReader:
    """Raises `ConfigError` unless `path` is an episode in a format version that is known."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.damage: Damage | None = None  # set when `read_chunks` is exhausted
        # The recorder's channel ids, for a file that has lost both copies of their definitions.
        self._topics = dict(enumerate(records.TOPICS, 1))
        with translate_read_errors(self.path):
            with self.path.open("rb") as file:
                self._size = file.seek(0, os.SEEK_END)
                self._index = mcap_chunks.read_index(file)
            self._topics |= self._index.topics if self._index else {}
            self._start_s, self._header = self._read_first_record()

    def get_header(self) -> records.Header:
        if not self._header:
            raise ConfigError(
                f"{self.path} has lost its header to corrupt data, and with it the configuration; "
                "rtcore.episode.read_episode still yields its other records"
            )
        return self._header

    def read_chunks(self) -> Iterator[Chunk]:
        """Yield every intact chunk. At the end, set `damage`, and log it as a warning."""
        counts, gaps = Counter[str](), list[Gap]()
        for item in self._scan_file():
            if isinstance(item, Gap):
                gaps.append(item)
            else:
                counts.update(map(itemgetter(0), item.messages))
                yield item
        missing = None
        if self._index:
            expected = self._index.message_counts.items()
            by_topic = Counter({self._topics.get(id_, "unknown"): n for id_, n in expected})
            missing = dict(by_topic - counts) if expected or not gaps else None
        has_slot = not self._header or self._header.format_version >= FIRST_VERSION_WITH_MARK
        is_mark_lost = has_slot and not has_intact_mark(self.path)
        if gaps or missing or is_mark_lost:
            self.damage = Damage(gaps, missing, is_mark_lost)
            log.warning("%s is incomplete: %s", self.path, self.damage.describe(self._start_s))

    def read_chunk(self, offset: int) -> Chunk:
        """Read again a chunk that `read_chunks` has yielded."""
        with self.path.open("rb") as file:
            return mcap_chunks.read_chunk(file, offset, self._topics)

    def _scan_file(self) -> Iterator[Chunk | Gap]:
        """Yield the chunks that have messages, and each corrupt range with the times around it."""
        end_offset = self._index.offset if self._index else self._size
        last_s, corruption = -math.inf, None
        with self.path.open("rb") as file:
            for item in mcap_chunks.read_chunks(file, end_offset, self._topics):
                if isinstance(item, Corruption):
                    corruption = (corruption or item)._replace(end_offset=item.end_offset)
                elif item.messages:
                    if corruption:
                        yield Gap(*corruption, last_s, max(item.first_s, last_s))
                    last_s, corruption = item.last_s, None
                    yield item
        if not self._index:
            offset = corruption.offset if corruption else end_offset
            corruption = Corruption(offset, end_offset, NO_INDEX)
        if corruption:
            yield Gap(*corruption, last_s, math.inf)

    def _read_first_record(self) -> tuple[float, records.Header | None]:
        """Return its time, and the header unless that is lost."""
        follows_gap = False
        for item in self._scan_file():
            if isinstance(item, Gap):
                follows_gap = True
                continue
            topic, data = item.messages[0]
            if topic == "/header":
                header = decode_json(bytes(data), records.Header, records.FORMAT_VERSION)
                return header.time_s, header
            if follows_gap and topic in records.TOPICS:
                return item.first_s, None
            raise ValueError(f"its first message has the topic {topic!r:.40}, not '/header'")
        with self.path.open("rb") as file:
            if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
                raise ConfigError(f"{self.path} is not an MCAP file")
        raise ConfigError(f"{self.path} was cut off before its header, or has no intact chunk")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `ConfigError` for an I/O error, or for content that no recorder writes."""
    try:
        yield
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror or error}") from error
    except (*mcap_chunks.PARSE_ERRORS, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else error
        raise ConfigError(f"{path} is not a readable episode: {reason}") from error


def read_header(path: str | Path) -> records.Header:
    """Raises `ConfigError` unless the file is an episode that this release can read."""
    return EpisodeReader(path).get_header()


def read_episode(
    path: str | Path, on_damage: Callable[[Damage], object] | None = None
) -> Iterator[records.Record]:
    """Yield every intact record, in the order written.

    After the last record of an incomplete file, a warning is logged and `on_damage` is called.
    """
    reader = EpisodeReader(path)
    with translate_read_errors(reader.path):
        for chunk in reader.read_chunks():
            for topic, data in chunk.messages:
                if topic not in DECODERS:
                    raise ValueError(f"a message has the unknown topic {topic!r:.40}")
                yield DECODERS[topic].decode(data)
    if reader.damage and on_damage:
        on_damage(reader.damage)
