"""The optional arrays, against a direct reading of their documented layout in NumPy."""

import numpy as np
import pytest

import policy
from policy import layout, network
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.test_goldens import error
from tests.policy.winner import CASES, infer, request, save, stored, winner

CASE, LAYERS, STEPS = CASES["a_plain_20"], layout.LAYERS, 2
EXTRA = {
    "advantage_embeddings/embedding": (2, 32),
    "advantage_adarms_vec": (1, 24),
    "progress_head/kernel": (32, 1),
    "progress_head/bias": (1,),
}
RNG = np.random.default_rng(0)
W = stored() | {name: RNG.normal(0, 0.3, shape).astype(np.float32) for name, shape in EXTRA.items()}


@pytest.fixture(scope="module")
def pi(tmp_path_factory):
    return policy.load(save(tmp_path_factory.mktemp("advantage"), W), "r1pro", steps=STEPS)


def dense(x, name, layer=...):
    return x @ W[f"{name}/kernel"][layer] + W[f"{name}/bias"][layer]


def rms(x):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rotate(x, first):
    angles = (first + np.arange(x.shape[-2]))[:, None] / 1e4 ** (np.arange(8) / 8)
    turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def attend(x, i, suffix, mask, earlier):
    q, kv, out = (
        W[f"{LAYERS}/attn/{part}_einsum{suffix}/w"][i] for part in ("q", "kv", "attn_vec")
    )
    first = earlier.shape[1]
    k, v = both = np.hstack([earlier, [rotate(x @ kv[0, 0], first), x @ kv[1, 0]]])
    scores = np.exp(rotate(x @ q, first) @ k.T / 4) * mask
    return (scores / scores.sum(-1, keepdims=True) @ v @ out).sum(0), both


def mlp(x, i, suffix):
    gate, up = x @ W[f"{LAYERS}/mlp{suffix}/gating_einsum"][i]
    gelu = gate * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2
    return gelu * up @ W[f"{LAYERS}/mlp{suffix}/linear"][i]


def prefix(labelled):
    """The mixed keys and values of each layer, and the progress."""
    images = np.vstack(network.encode_images(winner().parameters.vision, CASE["images"]))
    state = W[layout.EMBEDDING][CASE["state_bins"]] * 32**0.5
    label = W["advantage_embeddings/embedding"][: int(labelled)]
    x, cache = np.vstack([images, CASE["task_tokens"], state, label]).astype(float), []
    block = np.digitize(np.arange(len(x)), [769, 805])
    for i in range(3):
        normed = rms(x) * (1 + W[f"{LAYERS}/pre_attention_norm/scale"][i])
        change, both = attend(normed, i, "", block[:, None] >= block, np.zeros((2, 0, 16)))
        x += change
        x += mlp(rms(x) * (1 + W[f"{LAYERS}/pre_ffw_norm/scale"][i]), i, "")
        cache.append(both)
    mixed = [
        np.tensordot(W[f"kv_transform/{p}_coeffs"], part, 1) + W[f"kv_transform/{p}_bias"]
        for p, part in zip("kv", np.swapaxes(cache, 0, 1), strict=True)
    ]
    summary = rms(x[768]) * (1 + W[f"{layout.LLM}/final_norm/scale"])
    return np.swapaxes(mixed, 0, 1), sigmoid(dense(summary, "progress_head"))[0]


def velocity(cache, x, t, good):
    angles = 2 * np.pi * t / np.geomspace(0.004, 4, 12)
    condition = np.hstack([np.sin(angles), np.cos(angles)])
    for name in ("time_mlp_in", "time_mlp_out"):
        condition = dense(condition, name) * sigmoid(dense(condition, name))
    condition += good * W["advantage_adarms_vec"][0]
    mask = np.ones(cache.shape[2] + 30)
    mask[805:-30] = good

    def norm(y, name, layer=...):
        scale, shift, gate = np.split(dense(condition, f"{name}_1/Dense_0", layer), 3)
        return rms(y) * (1 + scale) + shift, gate

    y = dense(x, "action_in_proj")
    for i in range(3):
        normed, gate = norm(y, f"{LAYERS}/pre_attention_norm", i)
        y = y + gate * attend(normed, i, "_1", mask, cache[i])[0]
        normed, gate = norm(y, f"{LAYERS}/pre_ffw_norm", i)
        y = y + gate * mlp(normed, i, "_1")
    return dense(norm(y, f"{layout.LLM}/final_norm")[0], "action_out_proj")


def test_without_the_label_the_reading_gives_the_winners_velocity():
    assert error(velocity(prefix(False)[0], CASE["noise"], 1, False), CASE["velocity_t1"]) < 1e-4


@pytest.mark.parametrize("beta", [0, 1, 2.5])
def test_guidance_and_progress(pi, beta):
    (cache, progress), x = prefix(True), CASE["noise"]
    for t in (1, 0.5):
        none, good = (velocity(cache, x, t, label) for label in (False, True))
        assert error(none, good) > 0.1
        x = x - (none + beta * (good - none)) / STEPS
    chunk = infer(pi, CASE, guidance=beta)
    assert error(chunk.actions, pi.space.to_robot(x, CASE["state"])) < 2e-4
    assert chunk.progress == pytest.approx(progress, abs=1e-5)
    assert chunk.evaluations == STEPS * (1 if beta == 1 else 2)


def test_the_service_offers_guidance_and_reports_progress(pi):
    service, guided = Service(pi, PolicyConfig()), wire.Sampling(guidance=2.0)
    service.compile([guided])
    extras = service.answer(request(pi, case=CASE, sampler=guided)).extras
    assert service.offer.settings["advantage"] is True
    assert (extras["evaluations"], extras["compilations"]) == (2 * STEPS, 0)
    assert extras["progress"] == pytest.approx(prefix(True)[1], abs=1e-5)


@pytest.mark.parametrize("missing", EXTRA)
def test_half_of_a_pair_is_refused(missing):
    with pytest.raises(ConfigError, match=missing[:9]):
        layout.sizes_of({name: array.shape for name, array in W.items() if name != missing})
