"""What an episode holds: one kind of record on each topic. Times are on the robot PC's clock.

These are a stored format. Any change needs a new version, and older files must go on opening.
"""

from typing import Any

from msgspec import Struct

from rtcore import wire

# In version 4 the model is never unknown. 3 also lacks the slot for a mark, 2 also a chunk's
# fields from `choice` on, and 1 also video, temperatures and obstacles.
FORMAT_VERSION = 5


class Record(Struct, frozen=True):
    time_s: float


class Header(Record, frozen=True):
    format_version: int
    started: str  # the time of day, in ISO 8601
    config: dict[str, Any]
    joints: tuple[str, ...]
    policy: wire.Offer


class Tick(Record, frozen=True):
    """See `Tick` in native/executor.hpp."""

    late_s: float
    work_s: float
    bus_s: float
    feedback_time_s: float
    plan: int
    unsent_frames: int
    limited: bool
    measured: list[float]
    velocity: list[float]
    torque: list[float]
    reference: list[float]
    command: list[float]
    temperature_c: tuple[float, ...] = ()
    obstacle: int = 0


class Request(Record, frozen=True):
    executed_rows: int
    delay_rows: int
    request: wire.Request


class Seam(Struct, frozen=True):
    """For each joint. The arms play rows a and b of one chunk, and then c, d and e of the next."""

    position_jump: list[float]  # (c - b) - (b - a): the new chunk's offset from the old motion
    velocity_jump: list[float]  # (d - c) - (b - a)
    jerk: list[float]  # the third difference of a to d
    inner_bend: list[float]  # (e - d) - (d - c): what a position jump is where there is no seam


class Chunk(Record, frozen=True):
    """How a request ended, or a reply that nobody was waiting for any more."""

    number: int
    refusal: str | None
    reply: wire.Reply | None = None
    latency_s: float | None = None
    start_s: float | None = None  # of row 0
    trimmed_rows: int = 0
    conditioned: bool = False
    prefix_error: list[float] | None = None  # for each joint, mean |new[i] - old[s+i]| over i < d
    choice: int = 0  # among the candidates
    length_cause: str | None = None  # what decided how many rows to play, if a rule did
    seam: Seam | None = None  # of the candidate as it came
    played_seam: Seam | None = None  # after the chunk rules
    played: list[list[float]] | None = None  # from `start_s`, unless they are the candidate's rows
    plan: int = 0  # as ticks name it
    spent_s: float | None = None  # when its rows run out


class Video(Record, frozen=True):
    """One picture, at its time of capture. A camera's packets in order are an H.264 stream."""

    camera: str
    dropped: int  # pictures lost since the one before
    h264: bytes


class Event(Record, frozen=True):
    name: str
    detail: str = ""


TOPICS: dict[str, type[Record]] = {
    "/header": Header,
    "/tick": Tick,
    "/request": Request,
    "/chunk": Chunk,
    "/video": Video,
    "/event": Event,
}
