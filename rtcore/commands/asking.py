"""A policy to put single questions to: behind its server, or loaded in this process."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from drivers.behavior import r1pro
from rtcore import wire
from rtcore.config import Config
from rtcore.link.client import Ask, round_trip
from rtcore.link.handshake import await_offer
from rtcore.link.protocols import connect
from rtcore.local_policy import list_request_kinds, load_service
from rtcore.robot import Joint, make_robot


class Policy(NamedTuple):
    offer: wire.Offer
    ask: Ask


@contextmanager
def served(config: Config) -> Iterator[Policy]:
    with closing(connect(config.policy)) as link:
        yield Policy(await_offer(config, link), partial(round_trip, link))


def loaded(config: Config, random_weights: bool = False) -> Policy:
    sampler, kinds = config.strategy.recipe.sampler, list_request_kinds(config)
    service = load_service(config.policy, sampler, random_weights, kinds)
    return Policy(service.offer, service.answer)


def joints_of(config: Config, offer: wire.Offer) -> Sequence[Joint]:
    """A robot that has no driver here is taken to have the policy's."""
    match config.robot.driver:
        case "none":
            return [
                Joint(name, "", 0, 1, 0, "gripper" in name, is_velocity="velocity" in name)
                for name in offer.joints
            ]
        case "r1pro":
            return r1pro.JOINTS
    return make_robot(config).joints
