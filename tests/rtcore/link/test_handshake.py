import pytest
from msgspec.structs import replace

from rtcore.link.handshake import disagreements
from rtcore.robot import make_robot
from tests.support.scripted import MODEL, OFFER

PHYSICAL = "robot.buses={left = 'can_left', right = 'can_right'}"


def problems(config, offer=OFFER):
    robot = make_robot(config)
    return list(disagreements(config, robot.joints, offer, robot.physical))


def test_a_matching_server_is_accepted(configure):
    assert problems(configure()) == problems(configure(PHYSICAL)) == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"version": 1}, "version"),
        ({"samplers": ("plain",)}, "paint"),
        ({"joints": OFFER.joints[::-1]}, "joints"),
        ({"cameras": ("base",)}, "cameras.names"),
        ({"settings": OFFER.settings | {"horizon": 16}}, "policy.horizon"),
        ({"settings": OFFER.settings | {"row_rate_hz": 50}}, "policy.row_rate_hz"),
    ],
)
def test_each_disagreement_is_named(configure, change, named):
    (problem,) = problems(configure(), replace(OFFER, **change))
    assert named in problem


@pytest.mark.parametrize(
    "setting", ["steps=5", "normalization=zscore", "extra_delay_ms=200", "checkpoint=other"]
)
def test_a_setting_that_the_server_does_not_honour_is_refused(configure, setting):
    (problem,) = problems(configure(f"policy.{setting}"))
    assert setting.partition("=")[0] in problem


@pytest.mark.parametrize("origin", ["simulator", "random"])
def test_physical_arms_refuse_toy_models_unless_on_a_bench(configure, origin):
    offer = replace(OFFER, model=replace(MODEL, origin=origin))
    assert "physical arms refuse" in problems(configure(PHYSICAL), offer)[0]
    assert problems(configure(PHYSICAL, "robot.bench=true"), offer) == []
    assert problems(configure(), offer) == []
