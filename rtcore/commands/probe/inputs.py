"""Shows the text and the pixels that the model gets."""

import json
import logging
from pathlib import Path
from urllib.parse import quote

import av
from msgspec import Struct
from msgspec.structs import asdict, replace

from rtcore import wire
from rtcore.commands.probe.observation import Observation
from rtcore.config import Config
from rtcore.exchange import make_request
from rtcore.finding import Finding
from rtcore.link.client import Ask
from rtcore.stored import write_whole

log = logging.getLogger(__name__)


class Inputs(Struct):
    source: str
    text: str | None  # None for a model that takes a task and a stage
    tokens: list[int]
    pictures: dict[str, str]  # a PNG file for each camera, in the model's order
    border: float
    findings: list[Finding]

    def in_words(self) -> dict[str, object]:
        quoted = json.dumps(self.text, ensure_ascii=False)  # which shows newlines and last spaces
        return {
            "inputs from": self.source,
            "text": "none: the model takes a task and a stage" if self.text is None else quoted,
            "tokens": " ".join(map(str, self.tokens)),
            "pictures": self.pictures,
            "border": self.border,
        } | (
            {f"warning {i + 1}": str(finding) for i, finding in enumerate(self.findings)}
            or {"statistics": "no misfit found"}
        )


def inspect(config: Config, offer: wire.Offer, ask: Ask, seen: Observation) -> Inputs | None:
    request = make_request(config, offer.model, 0, seen.state, seen.pictures, wire.Sampling())
    answer = ask(replace(wire.Inspect(**asdict(request)), task=seen.task))
    if not isinstance(answer, wire.Inspection):
        reason = getattr(answer, "reason", "it answers with a chunk")
        log.warning("the server does not show the model's inputs: %s", reason)
        return None
    paths = _save(answer.images, Path(config.run.output_dir).expanduser() / "probe")
    return Inputs(seen.source, answer.text, answer.tokens, paths, answer.border, answer.findings)


def _save(images: dict[str, wire.Image], folder: Path) -> dict[str, str]:
    """A folder that cannot be written does not cost the rest of the report."""
    paths = {name: folder / f"{quote(name, safe='')}.png" for name in images}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, path in paths.items():
            write_whole(path, _png(images[name]))
    except OSError as error:
        log.warning("run.output_dir: cannot save the pictures: %s", error)
        return {}
    return {name: str(path) for name, path in paths.items()}


def _png(image: wire.Image) -> bytes:
    codec = av.VideoCodecContext.create("png", "w")
    assert isinstance(codec, av.VideoCodecContext)
    codec.height, codec.width, codec.pix_fmt = image.height, image.width, "rgb24"
    frame = av.VideoFrame.from_ndarray(image.pixels(), "rgb24")
    return b"".join(map(bytes, [*codec.encode(frame), *codec.encode()]))
