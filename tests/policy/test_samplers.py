"""Samplers on velocity fields whose answers are known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from policy import network
from policy.noise import Correlation, noise_for
from policy.samplers import Attention, Flow, Inpaint, Paint, Plain, Rtc, Variance, held_steps
from policy.training.learner import flow_times
from rtcore import wire
from tests.policy.stages import encode_cache

NOISE, FIELD, TARGET = np.random.default_rng(0).normal(size=(3, 50, 32)).astype(np.float32)
MIXING = np.random.default_rng(1).normal(size=(50, 50)).astype(np.float32) / 20
TIMES = np.arange(10, 0, -1) / 10


def sample(sampler, velocity, steps=10):
    flow = Flow(lambda x, t: (velocity(x, t), t * jnp.eye(2)), steps, joints=14)
    condition = sampler.condition(lambda rows: np.pad(rows, ((0, 50 - len(rows)), (0, 0))))
    return jax.tree.map(np.asarray, sampler.sample(flow, NOISE, condition))


@pytest.mark.parametrize("d", [1, 10, 49])
def test_rung_1_a_constant_field_gives_the_prefix_and_keeps_the_naive_suffix(d):
    chunk = sample(Paint(TARGET[:d]), lambda x, t: FIELD)
    assert chunk[:d] == pytest.approx(TARGET[:d], abs=1e-5)
    assert chunk[d:] == pytest.approx((NOISE - FIELD)[d:], abs=1e-5)


@pytest.mark.parametrize(
    ("shifted", "inverse"), [(False, [0, 0.25, 0.5, 0.75]), (True, [0.25, 0.5, 0.75, 1])]
)
def test_rung_3_paint_takes_3n_evaluations_on_its_grid(shifted, inverse):
    times, sampler = [], Paint(TARGET[:3], shifted)
    with jax.disable_jit():
        sample(sampler, lambda x, t: times.append(float(t)) or jnp.zeros_like(x), 4)
    assert times == [1, 0.75, 0.5, 0.25, *inverse, 1, 0.75, 0.5, 0.25]
    assert len(times) == 4 * sampler.passes


def test_the_plain_sampler_is_eulers_method():
    assert sample(Plain(), lambda x, t: x) == pytest.approx(NOISE * 0.9**10, abs=1e-6)


def test_inpainting_clamps_the_prefix_after_every_step():
    x = NOISE.copy()
    for t in TIMES - 0.1:
        x -= 0.1 * MIXING @ x
        x[:4] = t * NOISE[:4] + (1 - t) * TARGET[:4]
    assert sample(Inpaint(TARGET[:4]), lambda x, t: MIXING @ x) == pytest.approx(x, abs=1e-5)


def test_soft_inpainting_counts_its_steps_in_float32():
    assert [held_steps(steps) for steps in (1, 10, 20)] == [0, 6, 13]


def test_on_white_noise_soft_inpainting_holds_the_prefix_and_then_lets_go():
    x = NOISE.copy()
    for step, t in enumerate(TIMES - 0.1):
        x -= 0.1 * MIXING @ x
        if step < 6:
            x[:4] = t * NOISE[:4] + (1 - t) * TARGET[:4]
    soft = sample(Inpaint(TARGET[:4], soft=True), lambda x, t: MIXING @ x)
    assert soft == pytest.approx(x, abs=1e-5)


@pytest.mark.parametrize("d", [1, 4, 9])
def test_a_correction_spreads_as_the_conditional_mean_does(d):
    data, in_prefix, known = np.tril(MIXING) * 5, np.arange(10)[:, None] < d, 5 * d
    covariance, change = (data @ data.T + np.eye(50)) / 2, NOISE[:10, :5] * in_prefix
    mean = covariance[:, :known] @ np.linalg.solve(covariance[:known, :known], change[:d].ravel())
    assert np.ravel(Correlation.of(data).spread(change, in_prefix)) == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize(("jacobian", "sigma"), [(True, 1), (True, 0.2), (False, 1)])
def test_rtc_on_a_linear_field_whose_jacobian_is_known(jacobian, sigma):
    weights = np.clip((38 - np.arange(50)) / 29, 0, 1)[:, None]
    x = NOISE.astype(float)
    for t in TIMES:
        v, pull = MIXING @ x, np.eye(50) - jacobian * t * MIXING.T
        gain = 8 if t == 1 else min(8, (t**2 / sigma**2 + (1 - t) ** 2) / (t * (1 - t)))
        x -= 0.1 * (v - gain * pull @ (weights * (TARGET - (x - t * v))))
    guided = sample(Rtc(TARGET[:38], 10, 8, "linear", sigma, jacobian), lambda x, t: MIXING @ x)
    assert guided == pytest.approx(x, abs=1e-4)
    free = sample(Plain(), lambda x, t: MIXING @ x)
    assert np.abs(guided - TARGET)[:10].mean() < 0.1 * np.abs(free - TARGET)[:10].mean()


@pytest.mark.parametrize(("sampler", "tail"), [(Variance(), 5), (Variance(3), 3)])
def test_the_variance_is_of_the_last_estimates_and_the_real_joints(sampler, tail):
    chunk, notes = sample(sampler, lambda x, t: x)
    shrinking = 0.9 ** np.arange(10) * (1 - TIMES)  # each estimate is this times the noise
    expected = shrinking[-tail:].var() * np.square(NOISE[:, :14]).sum(axis=1)
    assert notes["variance"] == pytest.approx(expected, rel=1e-3)
    assert np.array_equal(chunk, sample(Plain(), lambda x, t: x))


def test_the_attention_is_the_third_steps():
    assert sample(Attention(), lambda x, t: x)[1]["attention"] == pytest.approx(0.8 * np.eye(2))


def test_the_networks_attention_is_the_mean_of_its_softmaxes(tiny, monkeypatch):
    cache = encode_cache(tiny, [np.zeros((8, 8, 3), np.uint8)] * 3, [1, 2, 3])
    found, softmax = [], jax.nn.softmax
    monkeypatch.setattr(jax.nn, "softmax", lambda x: found.append(softmax(x)) or found[-1])
    modulation = jax.tree.map(lambda table: table[8], tiny.parameters.modulations)
    attention = network.evaluate(tiny.parameters.expert, cache, NOISE, modulation)[1]
    heads = np.reshape(found, (tiny.sizes.layers, 50, tiny.sizes.heads, -1))
    assert np.asarray(attention) == pytest.approx(heads[..., -50:].mean(axis=(0, 2)), abs=1e-7)


def noise(number, **sampling):
    request = wire.Request(number, "", 1, 7, "", [0.0], {}, wire.Sampling(**sampling))
    return noise_for(request, (50, 32))


@pytest.mark.parametrize("row", [0, 70, 120, 10**12])
def test_carried_noise_keeps_each_rows_noise_and_draws_the_last_s_afresh(row):
    (old,), (new,) = noise(0, noise_row=row), noise(1, noise_row=row + 12)
    assert np.array_equal(new[:38], old[12:])
    assert len(np.unique([old, new])) == 62 * 32
    assert (new.mean(), new.std()) == pytest.approx((0, 1), abs=0.08)


def test_the_first_of_many_candidates_has_the_plain_requests_noise():
    assert np.array_equal(noise(3, candidates=4)[:1], noise(3))
    assert len(np.unique(noise(3, candidates=4))) == 4 * 50 * 32


def test_training_times_include_both_ends():
    times = np.asarray(flow_times(jax.random.key(0), (10_000,)))
    assert (times == 0).mean() > 0.03
    assert (times == 1).mean() > 0.03
    assert np.histogram(times[times > 0], 20, (0, 1))[0].min() > 0
