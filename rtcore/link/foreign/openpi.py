"""openpi's protocol: the server greets with a map, and answers each observation with actions."""

import hashlib
from typing import NamedTuple

import numpy as np
from websockets.sync.server import ServerConnection

from rtcore import wire
from rtcore.config import Config, PolicyConfig
from rtcore.link.abilities import narrowed
from rtcore.link.foreign import riders
from rtcore.link.foreign.client import Line
from rtcore.link.foreign.fields import Widths, field, image, joined, reject_unknown_cameras, split
from rtcore.link.foreign.server import Session
from rtcore.link.replies import checked_reply
from rtcore.websocket import codec


class Keys(NamedTuple):
    """Of one robot's observations."""

    cameras: dict[str, str]
    state: Widths
    nested: bool = False  # its pictures are in a map of their own, with the channels first
    unused: tuple[str, ...] = ()  # cameras that the robot has, and that Pi05 has no slot for

    def camera(self, name: str) -> str:
        return self.cameras.get(name, f"observation/{name}")


STATE = {"observation/state": None}
USUAL = Keys({"base": "observation/image"}, STATE)  # YAM's, and those of any robot not listed
ROBOTS = {
    "aloha": Keys(
        {"base": "cam_high", "left_wrist": "cam_left_wrist", "right_wrist": "cam_right_wrist"},
        {"state": None},
        nested=True,
        unused=("cam_low",),
    ),
    "droid": Keys(
        {"base": "observation/exterior_image_1_left", "left_wrist": "observation/wrist_image_left"},
        {"observation/joint_position": 7, "observation/gripper_position": 1},
        unused=("observation/exterior_image_2_left",),
    ),
    "libero": Keys({"base": "observation/image", "left_wrist": "observation/wrist_image"}, STATE),
}


def kinds(config: Config) -> list[wire.Sampling]:
    return [wire.Sampling()]


def converse(connection: ServerConnection, session: Session) -> None:
    keys = ROBOTS.get(session.config.policy.robot, USUAL)
    connection.send(codec.encode(riders.on_greeting(session.offer)))
    for data in connection:
        message = codec.Message(data)
        images = _images(message, keys, session.offer.cameras)
        state, prompt = joined(message, keys.state), message.get("prompt")
        reply = session.ask(message, state, images, prompt, wire.Sampling())
        answer = {
            "actions": np.array(reply.candidates[0]),
            "policy_timing": {"infer_ms": reply.extras.get("infer_ms", session.took_ms)},
            "server_timing": {"infer_ms": session.took_ms},
        }
        connection.send(codec.encode(answer | riders.on_reply(reply, message)))


def greet(line: Line) -> wire.Offer:
    metadata = line.receive()
    digest = hashlib.sha256(metadata.data).hexdigest()[:16]  # all that tells two servers apart
    offer = riders.offer_in(metadata, ("plain",), instance=None, metadata=digest)
    return narrowed(offer, ["plain"], candidates=False)


def ask(
    line: Line, config: PolicyConfig, offer: wire.Offer, request: wire.Request
) -> wire.Reply | wire.Error:
    keys = ROBOTS.get(config.robot, USUAL)
    pictures = {keys.camera(name): picture.pixels() for name, picture in request.images.items()}
    channels_first = {key: pixels.transpose(2, 0, 1) for key, pixels in pictures.items()}
    observation: dict[str, object] = {
        **({"images": channels_first} if keys.nested else pictures),
        **split(request.state, keys.state),
        "prompt": request.prompt,
    }
    line.connection.send(codec.encode(observation | riders.on_request(request, offer)))
    answer = line.receive()
    chunk, extras = field(answer, "actions"), riders.carried_by(answer)
    return checked_reply(request, offer, config.horizon, [chunk], extras=extras)


def _images(message: codec.Message, keys: Keys, cameras: tuple[str, ...]) -> dict[str, wire.Image]:
    pictures = field(message, "images") if keys.nested else message
    named = {name: keys.camera(name) for name in cameras}
    if keys.nested and isinstance(pictures, dict):  # a wrist that ALOHA's client omits is masked
        named = {name: key for name, key in named.items() if name == "base" or key in pictures}
    images = {name: image(key, field(pictures, key)) for name, key in named.items()}
    known = {*map(keys.camera, cameras), *keys.cameras.values(), *keys.unused}
    extra = (key for key in pictures if key not in known)
    reject_unknown_cameras((key for key in extra if keys.nested or _is_image(pictures[key])), known)
    return images


def _is_image(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3 and 3 in value.shape[::2]
