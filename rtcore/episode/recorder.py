"""Streams an episode to an MCAP file of JSON messages, on a thread of its own."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from queue import Full, Queue
from threading import Thread

import msgspec
from mcap.writer import Writer

from rtcore import records, wire
from rtcore.config import Config
from rtcore.episode.mark import reserve_mark
from rtcore.errors import Fault, Refused
from rtcore.motion.controller import Ticks
from rtcore.robot import Joint

FLUSH_S = 0.5
BACKLOG = 512
PATIENCE_S, CLOSE_S = 1.0, 10.0


def new_episode(
    config: Config, joints: Sequence[Joint], offer: wire.Offer, now_s: float, blind: bool = False
) -> tuple[Path, records.Header]:
    started, names = datetime.now().astimezone(), tuple(joint.name for joint in joints)
    label = "blind" if blind else config.strategy.name
    name = f"{started:%Y%m%d-%H%M%S}-{label}-{uuid.uuid4().hex[:6]}.mcap"
    settings = msgspec.to_builtins(config)
    header = records.Header(
        now_s, records.FORMAT_VERSION, started.isoformat(), settings, names, offer
    )
    return Path(config.run.output_dir).expanduser().resolve() / name, header


class Recorder:
    def __init__(self, path: Path, header: records.Header) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb")
        except OSError as error:
            raise Refused(f"run.output_dir: {error}") from error
        self.path = path
        self._joints = len(header.joints)
        self._failure: Exception | None = None
        self._stalled = False
        self._queue: Queue[records.Record | Ticks | None] = Queue(BACKLOG)
        self._thread = Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()
        self.add(header)

    def add(self, item: records.Record | Ticks) -> None:
        """If the disk stalls, the rest is given up: the daemon has arms to look after."""
        try:
            if not self._stalled:
                self._queue.put(item, timeout=PATIENCE_S)
        except Full:
            self._stalled, self._failure = True, TimeoutError("the disk does not keep up")

    def check(self) -> None:
        """Raises once if writing has failed."""
        if failure := self._failure:
            self._failure = None
            raise Fault(f"cannot write {self.path}: {failure}")

    def close(self) -> None:
        with suppress(Full):
            self._queue.put(None, timeout=PATIENCE_S)
        self._thread.join(PATIENCE_S if self._stalled else CLOSE_S)

    def _run(self) -> None:
        items = self._items()
        try:
            with self._file:
                self._write(items)
        except Exception as error:
            self._failure = error
            for _ in items:
                pass  # so that `add` never blocks for good

    def _items(self) -> Iterator[records.Record]:
        while (item := self._queue.get()) is not None:
            yield from [item] if isinstance(item, records.Record) else self._tick_records(item)

    def _write(self, items: Iterator[records.Record]) -> None:
        writer = Writer(self._file)
        writer.start(library="rtcore")
        reserve_mark(writer)
        channels = {kind: _register(writer, topic, kind) for topic, kind in records.TOPICS.items()}
        flushed = 0.0
        for record in items:
            stamp = round(record.time_s * 1e9)
            writer.add_message(channels[type(record)], stamp, msgspec.json.encode(record), stamp)
            if time.monotonic() - flushed > FLUSH_S:
                writer.flush()
                flushed = time.monotonic()
        writer.finish()

    def _tick_records(self, ticks: Ticks) -> Iterator[records.Tick]:
        columns = (ticks[name] for name in records.Tick.__struct_fields__)
        trimmed = (part[:, : self._joints] if part.ndim > 1 else part for part in columns)
        return map(records.Tick, *(part.tolist() for part in trimmed))


def _register(writer: Writer, topic: str, kind: type[records.Record]) -> int:
    schema = msgspec.json.encode(msgspec.json.schema(kind))
    return writer.register_channel(
        topic, "json", writer.register_schema(f"rtcore.{kind.__name__}", "jsonschema", schema)
    )
