"""XPolicyLab's protocol: each frame has a type, an id that its answer repeats, and a payload."""

import logging
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
import simplejpeg
from websockets.sync.server import ServerConnection

from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import Fault
from rtcore.link.abilities import narrowed
from rtcore.link.client import TRIAL_NUMBER
from rtcore.link.foreign import modes, riders
from rtcore.link.foreign.client import Line
from rtcore.link.foreign.fields import Widths, field, image, joined, reject_unknown_cameras, split
from rtcore.link.foreign.modes import kinds as kinds
from rtcore.link.foreign.server import Session
from rtcore.link.replies import checked_reply
from rtcore.strategy import lengths
from rtcore.websocket import codec
from rtcore.websocket.codec import BadMessage

log = logging.getLogger(__name__)

ONE_ARM = {"arm_joint_state": 6, "ee_joint_state": 1}
TWO_ARMS = {f"{side}_{key}": width for side in ("left", "right") for key, width in ONE_ARM.items()}
# The state and rows of a robot that is not listed are plain arrays.
ROBOTS: dict[str, Widths] = {"yam": TWO_ARMS, "aloha": TWO_ARMS, "yam_single": ONE_ARM}
# The protocol defines these, so a client may send them to a model that has no slot for them.
STANDARD_CAMERAS = ("cam_head", "cam_left_wrist", "cam_right_wrist", "cam_third_view")
ANSWERS = {
    "hello": "hello_ack",
    "reset": "reset_result",
    "infer": "infer_result",
    "call": "call_result",
    "heartbeat": "heartbeat_ack",
    "prepare_case": "prepare_case_ack",
    "trial_end": "trial_end_ack",
}
ECHOED = ("message_id", "evaluation_id", "action_case_id", "trial_id", "repeat_index", "step")


def converse(connection: ServerConnection, session: Session) -> None:
    host = _Host(session)
    for data in connection:
        frame = codec.Message(data)
        if (kind := str(frame.get("message_type"))) == "close":
            return
        echoed = {key: frame[key] for key in ECHOED if key in frame}
        try:
            payload = host.answer(kind, frame.get("payload") or {})
            connection.send(_frame(ANSWERS[kind], payload, echoed))
        except (BadMessage, Fault) as error:
            log.error("%s", error)
            code = "invalid_frame" if isinstance(error, BadMessage) else f"{kind}_failed"
            code = code if kind in ANSWERS else "unknown_message_type"
            connection.send(
                _frame("error", {"code": code, "message": str(error), "details": {}}, echoed)
            )


class _Host:
    """One connection's side of a model, with all that the protocol has it remember."""

    def __init__(self, session: Session) -> None:
        self._session, self._config = session, session.config
        self._modes = modes.offered(session.offer, session.config.policy.steps)
        self._updated: dict[str, Any]
        self._reset()

    def answer(self, kind: str, payload: object) -> dict[str, object]:
        if kind not in ANSWERS:
            raise BadMessage(f"message_type is one of {', '.join(ANSWERS)}, not {kind:.40}")
        if not isinstance(payload, dict):
            raise BadMessage("payload must be a map")
        match kind, payload.get("func_name"):
            case "hello", _:
                return riders.on_greeting(self._session.offer) | {
                    "ok": True,
                    "server": "rtcore",
                    "server_instance_id": self._session.instance,
                    "capabilities": {"sampling_modes": self._modes},
                }
            case "reset", _:
                self._reset()
            case "infer", _:
                return self._infer(payload)
            case "call", "update_obs":
                self._updated = {"observation": field(payload, "obs")}
            case "call", "get_action":
                if not self._updated:
                    raise BadMessage("get_action needs an update_obs on the same connection")
                return {"ok": True, "result": self._infer(self._updated)["actions"]}
            case "call", name:
                raise BadMessage(f"func_name is update_obs or get_action, not {name!s:.40}")
        return {"ok": True}

    def _reset(self) -> None:
        self._session.asked, self._variances = 0, lengths.Variance()
        self._updated = {}

    def _infer(self, payload: Mapping[str, Any]) -> dict[str, object]:
        session, config, seen = self._session, self._config, field(payload, "observation")
        if (mode := modes.read(payload.get("sampling") or {})).name not in self._modes:
            raise BadMessage(f"sampling.mode is one of {', '.join(self._modes)}, not {mode.name}")
        vision, widths = field(seen, "vision"), ROBOTS.get(config.policy.robot)
        images = {name: _picture(vision, _camera(name)) for name in session.offer.cameras}
        reject_unknown_cameras(vision, {*map(_camera, images), *STANDARD_CAMERAS})
        state = joined(field(seen, "state"), widths) if widths else joined(seen, {"state": None})
        prompt = seen.get("instruction", seen.get("instructions"))
        reply = session.ask(payload, state, images, prompt, mode.sampling(config))
        chunks = [
            [split(row, widths) for row in rows] if widths else np.array(rows, np.float32)
            for rows in reply.candidates
        ]
        result = {
            "actions": chunks if len(chunks) > 1 else chunks[0],
            "latency_ms": session.took_ms,
        }
        report = mode.report(reply, config, self._variances)
        return result | ({mode.name: report} if report else {}) | riders.on_reply(reply, payload)


def greet(line: Line) -> wire.Offer:
    hello = _call(line, "hello", {})
    match hello:
        case {"capabilities": {"sampling_modes": [*listed]}}:
            known = [mode for mode in modes.SAMPLERS if mode in listed]
        case _:
            known = ["default"]
    samplers = tuple(dict.fromkeys(modes.SAMPLERS[mode] for mode in known))
    offer = riders.offer_in(hello, samplers, f"{hello.get('server_instance_id') or ''!s:.64}")
    return narrowed(offer, samplers, candidates="aac" in known)


def ask(
    line: Line, config: PolicyConfig, offer: wire.Offer, request: wire.Request
) -> wire.Reply | wire.Error:
    if not 0 < request.number < TRIAL_NUMBER:  # their models may remember the last episode
        _call(line, "reset", {"trial_id": "rtcore"})
    widths, asked = ROBOTS.get(config.robot), request.sampler
    observation = {
        "vision": {
            _camera(name): {"color": picture.pixels(), "shape": [picture.height, picture.width]}
            for name, picture in request.images.items()
        },
        "state": split(request.state, widths) if widths else np.array(request.state, np.float32),
        "instruction": request.prompt,
        "additional_info": {"frequency": config.row_rate_hz},
        "data_format_version": "v1.0",
        "env_idx": 0,
    }
    payload = {"observation": observation, "sampling": modes.written(asked, config.horizon)}
    result = _call(line, "infer", payload | riders.on_request(request, offer))
    actions, (extras, notes) = field(result, "actions"), modes.heard(asked, result)
    chunks = [
        [joined(row, widths) if widths and isinstance(row, dict) else row for row in rows]
        for rows in (actions if asked.candidates > 1 else [actions])
    ]
    extras |= riders.carried_by(result)
    return checked_reply(request, offer, config.horizon, chunks, extras=extras, notes=notes)


def _call(line: Line, kind: str, payload: Mapping[str, object]) -> dict[str, Any]:
    ids = {"message_id": uuid.uuid4().hex, "evaluation_id": "rtcore", "trial_id": "rtcore"}
    line.connection.send(_frame(kind, payload, ids))
    while field(frame := line.receive(), "message_id") != ids["message_id"]:
        pass
    match frame.get("message_type"), frame.get("payload"):
        case answer, dict(result) if answer == ANSWERS[kind]:
            return result
        case "error", {"message": reason}:
            raise Fault(f"the server failed: {reason!s:.500}")
    raise BadMessage(f"{kind} was not answered by a {ANSWERS[kind]} with a payload")


def _frame(kind: str, payload: Mapping[str, object], ids: Mapping[str, object]) -> bytes:
    frame = {"message_type": kind, "sent_at": datetime.now(UTC).isoformat(), "payload": payload}
    return codec.encode({**ids, **frame}, codec.as_msgpack_numpy)


def _camera(name: str) -> str:
    return "cam_head" if name == "base" else f"cam_{name}"


def _picture(vision: object, key: str) -> wire.Image:
    color = field(field(vision, key), "color")
    if isinstance(color, bytes) or (isinstance(color, np.ndarray) and color.ndim == 1):
        try:
            height, width, *_ = simplejpeg.decode_jpeg_header(jpeg := bytes(color))
            msgspec.convert([height, width], list[wire.Side])
            color = simplejpeg.decode_jpeg(jpeg, "BGR")  # they give OpenCV's encoder RGB for BGR
        except ValueError as error:
            raise BadMessage(f"{key} is no array, and no JPEG of a usable size: {error}") from error
    return image(key, color)
