import numpy as np
import pytest
from msgspec.structs import replace

import policy
from policy.samplers import Attention, Variance
from policy.service import Service
from rtcore import wire
from rtcore.link.protocols import expected_requests
from rtcore.strategy import lengths
from tests.support import DATA, foreign
from tests.support.links import IMAGE, REQUEST, answer_to, connected, serving, spying


def test_rungs_3_and_4_paint_is_offered_and_used_only_when_asked_for(tiny, configure):
    config = configure()
    prefix = [[0.2] * 14] * 6
    noise = np.random.default_rng([0, 3]).normal(size=(50, 32))
    with connected(Service(tiny, config.policy).answer, config) as (link, offer):
        assert "paint" in offer.samplers
        for asked, sampler, evaluations in [
            (wire.Sampling(), None, 10),
            (wire.Sampling("paint", prefix), policy.Paint(prefix), 30),
            (wire.Sampling("rtc", prefix, {"delay": 2}), policy.Rtc(prefix, delay=2), 20),
        ]:
            link.send(replace(REQUEST, model=offer.model.fingerprint, sampler=asked))
            reply = answer_to(link)
            direct = tiny.infer([IMAGE.pixels()] * 3, REQUEST.state, "fold", noise, sampler)
            assert (reply.number, reply.extras["evaluations"]) == (3, evaluations)
            assert reply.candidates == [direct.actions.tolist()]


def test_a_request_for_another_model_or_other_cameras_is_an_error(tiny, configure):
    service = Service(tiny, configure().policy)
    assert "now has model" in service.answer(REQUEST).reason
    blind = replace(REQUEST, model=tiny.model.fingerprint, images={})
    assert "expected images" in service.answer(blind).reason


@pytest.mark.parametrize(
    ("sampling", "reason"),
    [
        (wire.Sampling("os:system"), "no sampler 'os:system'"),
        (wire.Sampling("paint"), "wrong arguments"),
        (wire.Sampling("paint", [[0.0] * 14], {"beta": 5}), "wrong arguments"),
        (wire.Sampling("rtc", [[0.0] * 14], {"delay": 2}), "delay is 0 to 1"),
        (wire.Sampling("rtc", [[0.0] * 14], {"delay": 1, "weights": "x"}), "one of linear"),
        (wire.Sampling("rtc", [[0.0] * 14], {"delay": 1, "weights": (1, 0.5)}), "be 1 numbers"),
        (wire.Sampling("rtc", [[0.0] * 14], {"delay": 1, "weights": (1.5,)}), "from 0 to 1"),
    ],
)
def test_a_sampler_that_is_unknown_or_wrongly_asked_for_is_an_error(
    tiny, configure, sampling, reason
):
    request = replace(REQUEST, model=tiny.model.fingerprint, sampler=sampling)
    assert reason in Service(tiny, configure().policy).answer(request).reason


def test_each_request_of_a_batch_gets_a_message_of_its_own(tiny, configure):
    config, first = configure(), replace(REQUEST, model=tiny.model.fingerprint, number=0)
    second = replace(first, number=1, prompt="fold " * 20, state=[0.3] * 14)  # another bucket
    bad, late = replace(first, number=2, state=[0.0]), replace(first, number=3, timeout_s=1e-9)
    service = Service(tiny, config.policy)
    with connected(service.answer, config) as (link, _):
        link.send(wire.Batch([first, second, bad, late]))
        answers = sorted((answer_to(link) for _ in range(4)), key=lambda answer: answer.number)
    for request, reply in zip((first, second), answers, strict=False):
        assert reply.extras["batch"] == 2
        alone = np.array(service.answer(request).candidates)
        assert reply.candidates == pytest.approx(alone, abs=1e-4)
    assert "state must have shape" in answers[2].reason
    assert "deadline" in answers[3].reason


def test_every_mode_of_xpolicylab_is_its_sampler_and_is_compiled_ahead(tiny, configure):
    config = configure("policy.endpoint=xpolicylab://127.0.0.1:0", "run.seed=5")
    service, prefix = Service(tiny, config.policy), np.full((6, 14), 0.25)
    with np.load(DATA / "pi05_tiny/goldens/rtc.npz") as golden:
        previous, weights = golden["previous"].astype(np.float32), golden["weights"].ravel()
    guided = {
        "action_condition": foreign.nd(np.pad(previous, ((0, 12), (0, 0)))),
        "condition_weights": foreign.nd(weights),
        "beta": 4.0,
    }
    modes = {
        "default": ({}, None),
        "paint": ({"action_prefix": foreign.nd(prefix), "delay_steps": 6}, policy.Paint(prefix)),
        "rtc": (guided, policy.Rtc(previous, delay=10, beta=4.0)),
        "autohorizon": ({}, Attention()),
        "dvac": ({"tail_steps": 3}, Variance(3)),
        "aac": ({"num_samples": 20}, None),
    }
    service.compile(expected_requests(config))
    answer, _, replies = spying(service.answer)
    with serving(answer, config) as served, foreign.dial(served) as socket:
        results = {mode: foreign.infer(socket, mode=mode, **modes[mode][0]) for mode in modes}
    assert [reply.extras["compilations"] for reply in replies] == [0] * 6
    direct = {}
    for number, (mode, (_, sampler)) in enumerate(modes.items()):
        noise = np.random.default_rng([5, number]).normal(size=(20 if mode == "aac" else 1, 50, 32))
        direct[mode] = tiny.infer(foreign.PICTURES, foreign.STATE, "fold", noise, sampler)
        chunks = results[mode]["actions"] if mode == "aac" else [results[mode]["actions"]]
        got = np.array([foreign.rows_of(chunk) for chunk in chunks])
        assert got == pytest.approx(direct[mode].candidates, abs=1e-4), mode
    assert results["paint"]["paint"]["model_evaluations"] == 30
    attention = direct["autohorizon"].notes["attention"][0]
    assert results["autohorizon"]["autohorizon"] == {
        "execution_steps": lengths.by_attention(attention).rows
    }
    variance = direct["dvac"].notes["variance"][0]
    assert results["dvac"]["dvac"]["variance"] == pytest.approx(variance, rel=1e-3)
