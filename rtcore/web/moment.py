"""What the page shows at one time, whether of a live daemon or of a recording."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from msgspec import Struct

from rtcore.arrays import Floats
from rtcore.daemon.feed import Thumbnail
from rtcore.recording.trace import Trace

PAST_S, FUTURE_S = 6.0, 2.0
AS_SENT, AS_TAKEN = "as sent to the policy", "as they see it"

Mode = Literal["live", "replay"]


class Wish(Struct, frozen=True):
    """What one browser wants to see."""

    time_s: float = 0  # in a replay, from the episode's start
    joint: int = 0
    as_sent: bool = True  # the policy's pictures, instead of the cameras'


class Status(Struct, frozen=True, kw_only=True):
    """All of it is shown as text."""

    mode: Mode
    state: str
    stale: str | None = None  # why what is shown is not the present
    faults: list[str] = []
    remedy: str = ""
    waiting_for: str | None = None  # of a pending start
    orders: list[str] = []  # those that would be taken now
    prompt: str = ""
    strategy: str = ""
    episode: str = ""
    success: bool | None = None
    mark: str | None = None
    seconds: float = 0  # a replay's length
    cameras: str = ""  # whose pictures these are, or why there are none


@dataclass(frozen=True)
class Moment:
    status: Status
    trace: Trace | None = None  # from PAST_S before
    time_s: float = 0
    origin_s: float = 0  # the time that is shown as 0
    pictures: list[Thumbnail] = field(default_factory=list)
    answers: dict[int, Floats] = field(default_factory=dict)  # of a policy that was asked again


class Source(Protocol):
    mode: Mode

    def moment(self, wish: Wish) -> Moment:
        """From one thread at a time."""

    def obey(self, order: str, argument: object) -> str | None:
        """From any thread. Returns why it failed, if it did."""
