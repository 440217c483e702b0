"""The messages between processes: one ZeroMQ frame of MessagePack each."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
import simplejpeg
from msgspec import Meta, Struct, field

from rtcore.arrays import Pixels
from rtcore.config import Candidates, Guidance, Options, Seconds, Seed, TaskId
from rtcore.decode_limits import MAX_ELEMENTS, TOO_DEEP, check_msgpack_limits
from rtcore.finding import Finding

VERSION = 3
MAX_MESSAGE_BYTES = 32 * 2**20
MAX_FRAME_BYTES = 4 * MAX_MESSAGE_BYTES  # beyond this ZeroMQ hangs up before reading it

Finite = Annotated[float, Meta(ge=-1e6, le=1e6)]
Row = Annotated[list[Finite], Meta(min_length=1, max_length=64)]
Rows = Annotated[list[Row], Meta(min_length=1, max_length=128)]
Side = Annotated[int, Meta(ge=1, le=4096)]


class Message(Struct, frozen=True, tag=str.lower, forbid_unknown_fields=True):
    pass


class Image(Struct, frozen=True, omit_defaults=True):
    """Raw or compressed, never both."""

    height: Side
    width: Side
    rgb: bytes = b""
    jpeg: bytes = b""

    def __post_init__(self) -> None:
        if self.jpeg:
            if self.rgb or simplejpeg.decode_jpeg_header(self.jpeg)[:2] != (
                self.height,
                self.width,
            ):
                raise ValueError(f"the JPEG is no {self.width}x{self.height} image")
        elif len(self.rgb) != self.height * self.width * 3:
            raise ValueError(f"{len(self.rgb)} bytes are no {self.width}x{self.height} RGB image")

    @classmethod
    def of(cls, pixels: Pixels, jpeg_quality: int | None = None) -> Self:
        height, width = pixels.shape[:2]
        if jpeg_quality is None:
            return cls(height, width, pixels.tobytes())
        jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), jpeg_quality, "RGB", "420")
        return cls(height, width, jpeg=jpeg)

    def pixels(self) -> Pixels:
        if self.jpeg:
            return np.asarray(simplejpeg.decode_jpeg(self.jpeg))
        return np.frombuffer(self.rgb, np.uint8).reshape(self.height, self.width, 3)


class Hello(Message, frozen=True):
    version: int = VERSION


class Model(Struct, frozen=True):
    """What answers the requests. The first three are hashes of content."""

    weights: str
    statistics: str
    tokenizer: str
    precision: str
    device: str
    origin: Literal["checkpoint", "simulator", "random", "unknown"]

    @property
    def fingerprint(self) -> str:
        return f"{self.weights}/{self.statistics}/{self.tokenizer}/{self.precision}"


class Offer(Message, frozen=True):
    """The answer to `Hello`. `settings` holds the server's own `policy.*` keys."""

    version: int
    samplers: tuple[str, ...]
    joints: tuple[str, ...]
    cameras: tuple[str, ...]
    settings: dict[str, str | bool | int | float | None]
    model: Model
    stage_counts: tuple[int, ...] = ()  # for each task, if the model takes tasks and stages

    @property
    def kernels(self) -> str | None:
        """Return "fused" or "portable", or None if the server does not say."""
        return str(kernels) if (kernels := self.settings.get("kernels")) else None

    @property
    def runtime(self) -> str:
        """Return the precision, device and kernels, as text."""
        kernels = f" with {self.kernels} kernels" if self.kernels else ""
        return f"{self.model.precision} on {self.model.device}{kernels}"

    @property
    def tasks(self) -> list[str]:
        """Their names in the order of their ids, if the model has names for them."""
        return str(self.settings.get("tasks", "")).split()


class Sampling(Struct, frozen=True, forbid_unknown_fields=True):
    """The server calls the sampler's class with the prefix, if there is one, and the options."""

    name: Annotated[str, Meta(max_length=200)] = field(default="plain", name="type")
    prefix: Rows | None = None  # rows of the old chunk from s on, in robot units
    options: Options = {}
    candidates: Candidates = 1
    noise_row: Seed | None = None  # to carry noise from chunk to chunk: the number of row 0
    guidance: Guidance = 1.0  # towards good episodes, for a model with an advantage input

    def __post_init__(self) -> None:
        if self.noise_row is not None and self.candidates > 1:
            raise ValueError("carried noise gives one candidate")


class Request(Message, frozen=True):
    """All that an answer depends on. The noise comes from `seed` and `number`."""

    number: Seed
    model: str  # the fingerprint agreed in the handshake
    timeout_s: Seconds  # from receipt, since the two hosts share no clock
    seed: Seed
    prompt: Annotated[str, Meta(max_length=2000)]
    state: Row
    images: Annotated[dict[str, Image], Meta(max_length=8)]
    sampler: Sampling = field(default_factory=Sampling)
    task: TaskId | None = None  # for a model that takes this and the stage instead of a prompt
    stage: Annotated[int, Meta(ge=0, le=999)] = 0

    def misfit(self, offer: Offer, optional: Collection[str] = ()) -> str | None:
        """Why it is not meant for that model, which can do without the `optional` cameras."""
        if self.model != offer.model.fingerprint:
            return f"the server now has model {offer.model.fingerprint}, not {self.model}"
        if {*self.images, *optional} != set(offer.cameras):
            return f"expected images {offer.cameras}, not {tuple(self.images)}"
        return None


class Inspect(Request, frozen=True):
    """Asks what the model would get of this request. A server may not know how to tell."""


class Batch(Message, frozen=True):
    """Requests that share a pass where they can. Each gets its own `Reply` or `Error`."""

    requests: Annotated[list[Request], Meta(min_length=1, max_length=64)]


class Reply(Message, frozen=True):
    number: int
    candidates: Annotated[list[Rows], Meta(min_length=1, max_length=64)]
    extras: dict[str, Annotated[float, Meta(ge=-1e12, le=1e12)]]
    notes: dict[str, list[list[Finite]]] = {}  # by the sampler, flattened, for each candidate


class Inspection(Message, frozen=True):
    """The answer to `Inspect`."""

    number: int
    text: str | None  # None for a model that reads none
    tokens: list[int]
    images: Annotated[dict[str, Image], Meta(max_length=8)]  # in the model's order
    border: Finite  # around them, with black at -1: no image can show one that is darker
    findings: list[Finding]  # where the statistics do not fit


class Error(Message, frozen=True):
    number: int | None  # None if the request could not be read
    reason: str
    bad_chunk: bool = False  # the model did answer, with something that must not be played


class Frames(Message, frozen=True):
    """What a camera process on the robot PC publishes."""

    time_s: Annotated[float, Meta(ge=0, le=1e12)]  # of capture, on the monotonic clock
    images: dict[str, Image]
    success: bool | None = None  # only a simulator knows, and it always says
    reset_endpoint: str = ""  # where a simulator takes `ResetScene`


class ResetScene(Message, frozen=True):
    """Asks a simulator to lay out a task's instance. It responds with `SceneReady` or `Error`."""

    task: str
    seed: Seed


class SceneReady(Message, frozen=True):
    time_s: float  # `Frames` with a later `time_s` show the new scene


class WireError(ValueError):
    pass


to_server: msgspec.msgpack.Decoder[Hello | Request | Batch] = msgspec.msgpack.Decoder(
    Hello | Request | Inspect | Batch
)
to_client: msgspec.msgpack.Decoder[Offer | Reply | Inspection | Error] = msgspec.msgpack.Decoder(
    Offer | Reply | Inspection | Error
)
from_cameras = msgspec.msgpack.Decoder(Frames)
to_simulator = msgspec.msgpack.Decoder(ResetScene)
from_simulator: msgspec.msgpack.Decoder[SceneReady | Error] = msgspec.msgpack.Decoder(
    SceneReady | Error
)


def encode(message: Message) -> bytes:
    data = msgspec.msgpack.encode(message)
    _check_size(len(data))
    return data


def decode[T](data: bytes | memoryview, decoder: msgspec.msgpack.Decoder[T]) -> T:
    _check_size(len(data))
    try:
        # A shorter message cannot exceed the element limit, and its type bounds the decoded depth.
        if len(data) > MAX_ELEMENTS:
            check_msgpack_limits(data)
        return decoder.decode(data)
    except RecursionError as error:  # in an unknown field, which the decoder skips
        raise WireError(f"malformed message: {TOO_DEEP}") from error
    except ValueError as error:
        raise WireError(f"malformed or non-finite message: {error}") from error


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise WireError(f"a message of {size} bytes is over the limit of {MAX_MESSAGE_BYTES}")
