"""Any policy: serves a Python function from an observation to a chunk. It needs no JAX."""

import logging
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtcore import wire
from rtcore.arrays import Floats, Pixels
from rtcore.config import Config
from rtcore.config_file import load_config
from rtcore.link.abilities import narrowed, unknown_model, unmet
from rtcore.link.protocols import serve_until_signalled
from rtcore.link.replies import checked_reply, unanswerable

log = logging.getLogger(__name__)

STATED = ("robot", "horizon", "row_rate_hz", "extra_delay_ms")


class Observation(NamedTuple):
    state: Floats  # [joints], in the robot's units
    images: dict[str, Pixels]  # by camera: RGB, [height, width, 3]
    prompt: str
    rng: np.random.Generator  # from the request alone, so that a recorded query can be replayed


# It gives [policy.horizon, joints] absolute targets: bare, or under "actions" as in openpi.
Function = Callable[[Observation], ArrayLike | Mapping[str, Any]]


def serve(function: Function, config: str | Path, *overrides: str, identity: str = "") -> None:
    """Until a signal comes. `overrides` are `dotted.key=value`, as after `--set`.

    `identity` names the policy in episodes. Without it, each start counts as another policy.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rtcore").setLevel(logging.INFO)
    loaded = load_config(config, overrides)
    service = FunctionService(function, loaded, identity)
    serve_until_signalled(service.answer, loaded, service.offer.model.weights)


class FunctionService:
    def __init__(self, function: Function, config: Config, identity: str = "") -> None:
        self._function, self._config = function, config
        name = getattr(function, "__name__", type(function).__name__)
        model = unknown_model(identity or f"{name}@{secrets.token_hex(4)}")
        settings = {key: getattr(config.policy, key) for key in STATED}
        offer = wire.Offer(wire.VERSION, ("plain",), (), config.cameras.names, settings, model)
        self.offer = narrowed(offer, offer.samplers, candidates=False)

    def answer(self, message: wire.Message) -> wire.Message | list[wire.Message]:
        match message:
            case wire.Hello():
                return self.offer
            case wire.Request() if type(message) is wire.Request:
                return self._reply(message)
            case wire.Batch():
                return [self._reply(request) for request in message.requests]
        return unanswerable(message)

    def _reply(self, request: wire.Request) -> wire.Reply | wire.Error:
        if problem := self._problem(request):
            return wire.Error(request.number, problem)
        images = {name: image.pixels().copy() for name, image in request.images.items()}
        rng = np.random.default_rng([request.seed, request.number])
        observation = Observation(np.array(request.state), images, request.prompt, rng)
        try:
            chunk = self._function(observation)
        except Exception as error:
            log.exception("request %d failed", request.number)
            return wire.Error(request.number, f"the policy's function raised {error!r}")
        if isinstance(chunk, Mapping):
            chunk = chunk.get("actions", chunk)
        answer = checked_reply(request, self.offer, self._config.policy.horizon, [chunk])
        if isinstance(answer, wire.Error):
            log.error("request %d: %s", request.number, answer.reason)
        return answer

    def _problem(self, request: wire.Request) -> str | None:
        offer, joints = self.offer, len(self._config.robot.start_pose)
        if misfit := request.misfit(offer):
            return misfit
        if len(request.state) != joints:
            return f"the state has {len(request.state)} values, and robot.start_pose {joints}"
        return next(unmet(request.sampler, offer), None)
