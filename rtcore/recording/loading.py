"""`load_episode`: a whole episode in memory, but for its pictures."""

import gc
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from rtcore import records, wire
from rtcore.episode.damage import Damage
from rtcore.episode.labels import find_recorded_outcome
from rtcore.episode.mark import Outcome, read_mark
from rtcore.episode.reader import DECODERS, EpisodeReader, translate_read_errors
from rtcore.episode.summary import Summary, Tally
from rtcore.errors import ConfigError
from rtcore.lifecycle import State
from rtcore.recording.film import Film, Reel
from rtcore.recording.trace import QueryLog, Trace, rows_between, tick_table, tick_type
from rtcore.robot import Joint

BATCH = 50  # of messages: few enough that their floats stay in the processor's cache
TALLIED_TICKS = 64  # at a time: the tally looks at every tick for each chunk that may be playing


@dataclass(frozen=True)
class Recording(Trace):
    path: Path
    header: records.Header
    mark: Outcome | None  # the operator's
    prompt: str  # as it was sent: on BEHAVIOR, the configuration has only a template
    damage: Damage | None
    end_s: float
    summary: Summary
    video: Film  # as the cameras gave it; the same as `seen` if none was recorded
    seen: Film  # as the policy was sent it

    @property
    def whole(self) -> bool:
        """Whether the file is complete: not truncated, and not corrupt."""
        return self.damage is None

    @property
    def start_s(self) -> float:
        """Reports and replays count from here."""
        return self.header.time_s


class _Unread(Struct):
    """Any object, which the decoder only steps over."""


class _BareWireRequest(wire.Request, frozen=True, tag="request"):
    images: _Unread  # type: ignore[assignment]
    sampler: _Unread  # type: ignore[assignment]


class _BareRequest(records.Request, frozen=True):
    request: _BareWireRequest


class _ActionShape(Struct):
    """The header's values that size the tables, within the limits of `wire.Rows`."""

    joints: Annotated[list[str], Meta(min_length=1, max_length=64)]
    horizon: Annotated[int, Meta(ge=1, le=128)]


NOTES = {"/request": Decoder(_BareRequest)} | {t: DECODERS[t] for t in ("/chunk", "/event")}


def load_episode(path: str | Path, without: Collection[str] = ()) -> Recording:
    """Raises `ConfigError` if it is no episode. A damaged file gives its intact records.

    The joints' columns that `without` names are left as NaN, which saves time.
    """
    collecting = gc.isenabled()
    gc.disable()  # millions of lists come and go, none in a cycle
    try:
        with translate_read_errors(Path(path)):
            return _load(Path(path), without)
    except (LookupError, TypeError, ArithmeticError) as error:
        raise ConfigError(f"{path} has records that contradict its header: {error!r}") from error
    finally:
        if collecting:
            gc.enable()


def _load(path: Path, without: Collection[str]) -> Recording:
    tick_decoder, video_decoder = _leaving(records.Tick, without), _leaving(records.Video, ["h264"])
    header = (reader := EpisodeReader(path)).get_header()
    msgspec.convert(header.config["policy"] | {"joints": header.joints}, _ActionShape)
    joints, end_s = len(header.joints), header.time_s
    log, ticks, dropped = QueryLog(header.config, joints), bytearray(), 0
    reels = {topic: Reel(reader, topic) for topic in ("/video", "/request")}
    notes: list[records.Record] = []  # what a summary needs, without pictures or rows
    for chunk in reader.read_chunks():
        by_topic = defaultdict(list)
        for topic, data in chunk.messages:
            by_topic[topic].append(data)
        for topic in reels.keys() & by_topic.keys():
            reels[topic].note(chunk)
        for batch in _decoded(tick_decoder, by_topic["/tick"]):
            ticks += tick_table(batch, joints).tobytes()
        dropped += sum(video_decoder.decode(data).dropped for data in by_topic["/video"])
        for topic, decoder in NOTES.items():
            for record in map(decoder.decode, by_topic[topic]):
                log.add(record)
                notes.append(_note(record))
        end_s = max(end_s, chunk.last_s)

    events = [note for note in notes if isinstance(note, records.Event)]
    table = np.frombuffer(ticks, tick_type(joints))
    gaps = reader.damage.lossy_gaps if reader.damage else []
    trace = Trace(header.config, header.joints, table, log.table(), log.plans, events, gaps=gaps)
    seen = Film(reels["/request"])
    prompts = (note.request.prompt for note in notes if isinstance(note, records.Request))
    return Recording(
        **{field.name: getattr(trace, field.name) for field in fields(trace)},
        path=path,
        header=header,
        mark=read_mark(path),
        prompt=next(prompts, header.config["run"]["prompt"]),
        damage=reader.damage,
        end_s=end_s,
        summary=replace(_summarise(trace, header, str(path), notes), dropped_pictures=dropped),
        video=Film(reels["/video"]) if reels["/video"] else seen,
        seen=seen,
    )


def _leaving(kind: type[Struct], unread: Collection[str]) -> Decoder[Any]:
    """Steps over those fields, which then read as empty."""
    kept = [
        (f.name, f.type, f.default) for f in msgspec.structs.fields(kind) if f.name not in unread
    ]
    return Decoder(
        msgspec.defstruct(kind.__name__, kept, namespace=dict.fromkeys(unread, ()), gc=False)
    )


def _decoded(decoder: Decoder[Any], messages: list[memoryview]) -> Iterator[list[Any]]:
    for first in range(0, len(messages), BATCH):
        yield decoder.decode_lines(b"\n".join(messages[first : first + BATCH]))


def _note(record: records.Record) -> records.Record:
    """Without rows, and in the words of the newest version."""
    match record:
        case records.Chunk(reply=reply) if reply:
            return replace(record, reply=replace(reply, candidates=[], notes={}), played=None)
        case records.Event(time_s, "playing", detail):
            return records.Event(time_s, State.RUNNING.value, detail)
        case records.Event(time_s, "finished", detail):
            return records.Event(time_s, "finished", detail.removeprefix("outcome: "))
    return record


def _summarise(
    trace: Trace, header: records.Header, name: str, notes: Iterable[records.Record]
) -> Summary:
    """By the daemon's own tally, so that the figures are those that it printed."""
    kinds = zip(trace.joints, trace.is_gripper, strict=True)
    tally = Tally([Joint(joint, "", 0, 0, 0, gripper) for joint, gripper in kinds], header, name)
    waiting = deque(sorted(notes, key=attrgetter("time_s")))
    for span in trace.driving:
        driven = rows_between(trace.ticks, *span)
        for first in range(0, len(driven), TALLIED_TICKS):
            part = driven[first : first + TALLIED_TICKS]
            while waiting and waiting[0].time_s <= part["time_s"][-1]:
                tally.add(waiting.popleft())
            tally.add_ticks(part)
        tally.pause()
    for note in waiting:
        tally.add(note)
    if outcome := find_recorded_outcome(trace.events):
        tally.success = outcome == "success"
    return tally.summary()
