"""The preflight reports what the policy server finds in its checkpoint's statistics."""

import numpy as np
import pytest

import policy
from policy.service import Service
from rtcore import wire
from rtcore.clock import WallClock
from rtcore.config import PolicyConfig
from rtcore.daemon.preflight import try_policy
from rtcore.lockstep import SimulatedLink
from rtcore.robot import View, make_robot
from tests.support import DATA
from tests.support.scripted import ramp


@pytest.fixture(scope="module")
def misconfigured():
    """Its statistics are of delta actions."""
    directory = DATA / "pi05_tiny"
    tokenizer = directory / "tokenizer.model"
    model = policy.load(directory, robot="yam", tokenizer=tokenizer, delta_actions=False)
    return Service(model, PolicyConfig())


@pytest.mark.parametrize(("is_physical", "level"), [(True, "failed"), (False, "warning")])
def test_statistics_that_contradict_delta_actions(configure, misconfigured, is_physical, level):
    def answer(message):
        return (misconfigured.answer if isinstance(message, wire.Inspect) else ramp())(message)

    config = configure()
    clock, robot, offer = WallClock(config.control), make_robot(config), misconfigured.offer
    robot.physical, link = is_physical, SimulatedLink(config, answer, clock, lambda _: 0)
    view = View(clock.now(), lambda: dict.fromkeys(offer.cameras, np.zeros((8, 8, 3), "u1")), None)
    findings = try_policy(config, robot, offer.model, view, link, clock, lambda: None)
    finding = next(found for found in findings if found.subject == "policy.delta_actions")
    assert (finding.level, finding.remedy) == (level, "set it to true")
