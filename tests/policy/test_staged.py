"""Against what the winner's code computed from the same weights, and through the service."""

import json

import jax
import numpy as np
import pytest
from msgspec.structs import replace

import policy
from policy import layout, network, staged, stages
from policy.random_weights import load_random
from policy.samplers import Attention, Variance
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.stages import encode_job, sample_normalized
from tests.policy.test_goldens import error
from tests.policy.winner import CASE, CASES, WINNER, infer, request, winner

KEPT = CASE["initial_actions"].tolist()
SOFT = wire.Sampling("inpaint", KEPT, {"soft": True})
velocity = jax.jit(lambda *arguments: network.evaluate(*arguments)[0])


@pytest.fixture
def service():
    return Service(winner(), PolicyConfig())


@pytest.mark.parametrize("name", CASES)
def test_every_golden(name):
    case = CASES[name]
    pi, state, kept = winner(int(case["num_steps"])), case["state"], case.get("initial_actions")
    held, task, stage = pi.parameters, case["task_id"], case["stage"]
    normalised = pi.groups.loaded.statistics.state.normalise(state)
    assert error(np.pad(normalised, (0, 9)), case["state_normalized"]) < 1e-5
    assert pi.tokens(None, state) == case["state_bins"].tolist()
    tokens = staged.task_tokens(held.staging, stages.place(pi.stage_counts, task, stage))
    assert error(tokens, case["task_tokens"]) < 1e-3
    assert error(held.correlation.colour(case["white"]), case["noise"]) < 1e-5
    if kept is not None:
        assert error(pi.space.to_model(kept, state)[:4], case["initial_normalized"]) < 1e-4

    sampler = policy.Plain() if kept is None else policy.Inpaint(kept, soft=True)
    job = pi.prepare(case["images"], state, None, case["white"], sampler, task, stage, 1)
    at_1 = jax.tree.map(lambda table: table[-1], held.modulations)
    flow = velocity(held.expert, encode_job(pi, job), case["noise"], at_1)
    assert error(flow, case["velocity_t1"]) < 1e-3
    (chunk,) = pi.run([job])
    assert chunk.stage_logits == pytest.approx(case["stage_logits"], abs=1e-4)
    assert error(chunk.actions, case["actions"]) < 3e-4
    sampled = sample_normalized(pi, job)
    assert error(sampled[0], case["chunk_normalized"]) < 1e-3


def test_the_full_size_shapes_are_the_published_models():
    published = json.loads((WINNER / "full_size_shapes.json").read_text())
    sizes = layout.sizes_of({name: tuple(shape) for name, shape in published.items()})
    assert sizes == stages.sized_for(layout.Sizes(), stages.COUNTS_2025)


def test_bfloat16_stays_close():
    chunk = infer(policy.load(WINNER, "r1pro", dtype="bfloat16", steps=1))
    assert 1e-4 < error(chunk.actions, CASES["a_plain_1"]["actions"]) < 0.1


def test_a_row_whose_correction_is_too_large_does_not_spoil_its_neighbours():
    pi, cases = winner(), [CASE, CASES["a_inpaint_far_10"]]
    samplers = [policy.Inpaint(case["initial_actions"], soft=True) for case in cases]
    jobs = [
        pi.prepare(case["images"], case["state"], None, case["white"], sampler, 1, 2, 1)
        for case, sampler in zip(cases, samplers, strict=True)
    ]
    for chunk, case in zip(pi.run(jobs), cases, strict=True):
        assert error(chunk.actions, case["actions"]) < 3e-4


@pytest.mark.parametrize(
    ("sampler", "share"),
    [(policy.Inpaint(KEPT), 1e-4), (policy.Paint(KEPT), 0.5), (policy.Rtc(KEPT, 4), 0.5)],
    ids=["inpaint", "paint", "rtc"],
)
def test_the_other_samplers_bring_the_first_rows_to_the_prefix(sampler, share):
    free, led = (infer(winner(), sampler=one).actions[:4] - KEPT for one in (None, sampler))
    assert np.abs(led).mean() < share * np.abs(free).mean()


@pytest.mark.parametrize(("sampler", "shape"), [(Attention(), (2, 30, 30)), (Variance(), (2, 30))])
def test_candidates_with_notes_start_from_correlated_noise_too(sampler, shape):
    chunk = infer(winner(), sampler=sampler, noise=[-CASE["white"], CASE["white"]])
    assert error(chunk.candidates[1], infer(winner()).actions) < 1e-4
    assert [note.shape for note in chunk.notes.values()] == [shape]


def test_a_reply_has_the_stage_and_the_offer_has_the_counts(service):
    assert (service.offer.stage_counts[:3], service.offer.settings["advantage"]) == (
        (5, 6, 15),
        False,
    )
    reply = service.answer(request(winner()))
    assert reply.extras["stage"] == CASE["stage_logits"].argmax()
    assert "progress" not in reply.extras


def test_a_batch_compiles_nothing_and_gives_each_request_its_own_answer(service):
    pi, shorter = winner(), replace(SOFT, prefix=KEPT[:2])
    service.compile([wire.Sampling(), SOFT], batch=3)
    requests = [
        request(pi, 0, sampler=SOFT),
        request(pi, 1),
        request(pi, 2, sampler=wire.Sampling("rtc", KEPT, {"delay": "two"})),
        request(pi, 3, CASES["b_plain_20"], sampler=shorter),
        request(pi, 4, CASES["c_plain_20"], sampler=SOFT),
    ]
    answers = service.answer_batch(requests)
    assert [answer.number for answer in answers] == [0, 1, 2, 3, 4]
    assert isinstance(answers.pop(2), wire.Error)
    assert [answer.extras["batch"] for answer in answers] == [3, 1, 3, 3]
    for answer in answers:
        alone = service.answer(requests[answer.number])
        assert error(answer.candidates, np.array(alone.candidates)) < 1e-4
        assert answer.extras["stage"] == alone.extras["stage"]
        assert answer.extras["compilations"] == alone.extras["compilations"] == 0


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"task": 50}, "tasks 0 to 49, not task 50"),
        ({"task": -1}, "not task -1"),
        ({"task": None}, "not task None"),
        ({"task": 0, "stage": 5}, "stages 0 to 4, not stage 5"),
    ],
)
def test_an_unknown_task_or_stage_is_refused(service, fields, reason):
    assert reason in service.answer(request(winner(), **fields)).reason


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        (wire.Sampling(guidance=2), "strategy.guidance"),
        (wire.Sampling(noise_row=0), "strategy.carry_noise"),
    ],
)
def test_what_the_model_cannot_do_is_refused_at_the_start_and_in_a_request(service, kind, key):
    with pytest.raises(ConfigError, match=key):
        service.compile([kind])
    assert key in service.answer(request(winner(), sampler=kind)).reason


def test_random_weights_for_r1pro_make_a_staged_model():
    stock = winner().sizes._replace(tasks=0, stages=0, stage_logits=0)
    pi = load_random(PolicyConfig(robot="r1pro", horizon=30), stock)
    assert (pi.sizes, pi.model.origin) == (winner().sizes, "random")
    assert np.isfinite(infer(pi).actions).all()
