"""Before any motion: is this the policy that the configuration means?"""

import logging
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from rtcore import wire
from rtcore.config import Config, PolicyConfig
from rtcore.errors import Refused
from rtcore.link.abilities import UNKNOWN, strategies, unmet
from rtcore.link.client import Link, answers
from rtcore.robot import Joint, Robot, names_for
from rtcore.strategy.sampling import examples

log = logging.getLogger(__name__)

RETRY_S = 0.2
ALWAYS_COMPARED = ("robot", "horizon", "steps", "row_rate_hz")
COMPARED_IF_SET = (
    "checkpoint",
    "tokenizer",
    "asset_id",
    "delta_actions",
    "normalization",
    "vision_heads",
    "state_in_prompt",
    "pad_state",
    "border",
    "dtype",
    "kernels",
    "extra_delay_ms",
)
NOT_FOR_ARMS = {"simulator": "a policy trained in the simulator", "random": "random weights"}


class NoServer(Refused):
    """Nothing answered at all."""


def handshake(
    config: Config, robot: Robot, link: Link, idle: Callable[[], None] = lambda: None
) -> wire.Offer:
    """Waits for the server, and raises `Refused` with every disagreement."""
    offer = await_offer(config, link, idle)
    require_fit(config, robot.joints, offer, robot.physical)
    return offer


def require_fit(config: Config, joints: Sequence[Joint], offer: wire.Offer, physical: bool) -> None:
    if problems := list(disagreements(config, joints, offer, physical)):
        raise Refused("the policy server does not fit: " + "; ".join(problems))


def disagreements(
    config: Config, joints: Sequence[Joint], offer: wire.Offer, physical: bool
) -> Iterator[str]:
    unstated = unchecked(config, offer)
    compared: dict[str, tuple[object, object]] = {
        "the wire version": (wire.VERSION, offer.version),
        "the list of joints": (names_for(joints, offer.joints), offer.joints),
        "cameras.names": (sorted(config.cameras.names), sorted(offer.cameras)),
    }
    for key in _compared_keys(config.policy):
        compared[f"policy.{key}"] = getattr(config.policy, key), offer.settings.get(key)
    for name, (ours, theirs) in compared.items():
        if ours != theirs and name not in unstated:
            yield f"{name} is {ours!r} here and {theirs!r} on the server"
    asked = replace(examples(config)[-1], name=config.strategy.recipe.sampler)
    if problems := " and ".join(unmet(asked, offer)):
        yield f"{problems}, so set strategy.name to one of {', '.join(strategies(offer))}"
    elif config.strategy.guidance != 1 and not offer.settings.get("advantage"):
        yield "strategy.guidance needs a model that was trained with an advantage input"
    if offer.tasks and config.run.task not in offer.tasks:
        yield f"run.task is {config.run.task!r}, and the model knows {', '.join(offer.tasks)}"
    if physical and not config.robot.bench and offer.model.origin in NOT_FOR_ARMS:
        yield (
            f"it serves {NOT_FOR_ARMS[offer.model.origin]}, which physical arms refuse "
            "(robot.bench = true declares a hardware-in-the-loop bench)"
        )


def unchecked(config: Config, offer: wire.Offer) -> list[str]:
    """What a server that is no Pi05 of ours leaves unsaid. A trial then shows its chunks' shape."""
    if offer.model.origin != UNKNOWN:
        return []
    keys = [f"policy.{key}" for key in _compared_keys(config.policy) if key not in offer.settings]
    lists = {"the list of joints": offer.joints, "cameras.names": offer.cameras}
    return ["its model", *(name for name, stated in lists.items() if not stated), *keys]


def _compared_keys(policy: PolicyConfig) -> list[str]:
    default = PolicyConfig()
    given = (key for key in COMPARED_IF_SET if getattr(policy, key) != getattr(default, key))
    return [*ALWAYS_COMPARED, *given]


def await_offer(config: Config, link: Link, idle: Callable[[], None] = lambda: None) -> wire.Offer:
    policy = config.policy
    while link.receive(0):
        pass  # left from an earlier handshake, perhaps with another server
    for attempt in range(1 + int(config.run.wait_seconds / RETRY_S)):
        if attempt == 5:
            log.info("waiting for the policy server at %s", policy.endpoint)
        link.send(wire.Hello())
        for answer in answers(link, RETRY_S, idle):
            if isinstance(answer, wire.Offer):
                return answer
            if isinstance(answer, wire.Error) and answer.number is None:
                raise Refused(f"the handshake failed: {answer.reason}")
    hint = "; a server that does not list this robot's key is silent too" if policy.keys else ""
    raise NoServer(f"no policy server answered at {policy.endpoint}{hint}")
