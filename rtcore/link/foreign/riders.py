"""What rides along, under one key, when both ends of another's protocol are ours.

So the handshake still knows the model and its origin, and a recorded query gets the same noise.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from rtcore import wire
from rtcore.link.abilities import unknown_model
from rtcore.websocket.codec import BadMessage

KEY = "rtcore"
OF_A_REQUEST = ("number", "model", "timeout_s", "seed", "task", "stage")


def on_greeting(offer: wire.Offer) -> dict[str, object]:
    return {KEY: msgspec.to_builtins(offer)}


def offer_in(
    greeting: Mapping[str, Any], samplers: tuple[str, ...], instance: str | None, **settings: str
) -> wire.Offer:
    """A stranger states nothing but its samplers, and adds no delay for our tests."""
    if KEY not in greeting:
        model = unknown_model(instance and f"unknown@{instance}")
        return wire.Offer(wire.VERSION, samplers, (), (), {"extra_delay_ms": 0, **settings}, model)
    try:
        return msgspec.convert(greeting[KEY], wire.Offer)
    except msgspec.ValidationError as error:
        raise BadMessage(f"{KEY} is no offer of this version: {error}") from error


def on_request(request: wire.Request, offer: wire.Offer) -> dict[str, object]:
    """Only our servers state their cameras, and a stranger may trip over a key it does not know."""
    return {KEY: {name: getattr(request, name) for name in OF_A_REQUEST}} if offer.cameras else {}


def on_reply(reply: wire.Reply, asked: Mapping[str, Any]) -> dict[str, object]:
    return {KEY: reply.extras} if KEY in asked else {}


def carried_by(message: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(rider := message.get(KEY, {}), dict):
        raise BadMessage(f"{KEY} must be a map")
    return rider
