"""Whole requests through the fused engine, against openpi's and the BEHAVIOR winner's outputs."""

from dataclasses import replace

import numpy as np
import pytest

import policy
from policy.engines import FusedEngine
from policy.layout import Sizes
from policy.random_weights import load_random
from policy.samplers import Attention, Variance
from rtcore.config import PolicyConfig
from tests.policy.test_goldens import PROMPT, RTC, YAM, error
from tests.policy.winner import CASES, infer, winner

SMALL = Sizes(28, 14, 1, 24, 40, 2, 80, 2, 2, 16, 32, 48, 24, 40, advantage=True, progress=True)


@pytest.fixture
def use_fused(fused):
    return lambda pi: replace(pi, engine=FusedEngine(fused))


@pytest.mark.parametrize(
    ("sampler", "golden"),
    [(None, YAM), (policy.Rtc(RTC["previous"], 10), RTC)],
    ids=["plain", "rtc"],
)
def test_a_request_matches_openpi(tiny, use_fused, sampler, golden):
    chunk = use_fused(tiny).infer(YAM["images"], YAM["state"], PROMPT, golden["noise"], sampler)
    assert chunk.kernels == "fused"
    assert error(chunk.actions, golden["actions"]) < 5e-5


def test_a_staged_request_matches_the_winner(use_fused):
    case = CASES["a_plain_1"]
    chunk = infer(use_fused(winner(1)), case)
    assert chunk.stage_logits == pytest.approx(case["stage_logits"], abs=1e-4)
    assert error(chunk.actions, case["actions"]) < 3e-4


@pytest.mark.parametrize(
    ("robot", "sampler", "guidance"),
    [
        ("yam", policy.Paint(np.zeros((2, 14))), 1),
        ("yam", Attention(), 1),
        ("yam", Variance(2), 1),
        ("r1pro", policy.Rtc(np.zeros((2, 23)), 1), 2),
    ],
    ids=["paint", "attention", "variance", "guided staged rtc"],
)
def test_a_batch_with_candidates_matches_the_portable_engine(use_fused, robot, sampler, guidance):
    sizes = SMALL if robot == "r1pro" else SMALL._replace(advantage=False, progress=False)
    pi = load_random(PolicyConfig(robot=robot, horizon=4, steps=2, dtype="float32"), sizes)
    batch = list(pi.make_example_batches([(sampler, 2, guidance)], 2))[-1]
    if robot == "yam":  # prompts of different lengths share the program
        batch.requests[0].tokens[5:] = []
    actual, expected = (model.engine.run(batch)[0] for model in (use_fused(pi), pi))
    for (chunks, notes), (expected_chunks, expected_notes) in zip(
        actual.sampled, expected.sampled, strict=True
    ):
        assert error(chunks, expected_chunks) < 1e-5
        assert notes == {name: pytest.approx(x, rel=1e-3) for name, x in expected_notes.items()}
