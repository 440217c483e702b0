"""The policy's own state, as a snapshot holds it. This is a stored format."""

from msgspec import Struct

from rtcore import stored, wire
from rtcore.arrays import Floats
from rtcore.strategy.memory import Memory
from rtcore.strategy.stages import Belief

FORMAT_VERSION = 1


class Saved(Struct, frozen=True):
    format_version: int
    task: int
    step: int
    belief: Belief
    memory: Memory  # with the kept actions and the unplayed commands
    asked_state: Floats
    command: Floats
    in_flight: wire.Reply | None  # held back by the simulated delay
    due_s: float


def encode(saved: Saved) -> bytes:
    return stored.pack(saved)


def decode(data: bytes) -> Saved:
    saved: Saved = stored.unpack(data, Saved, FORMAT_VERSION)
    return saved
