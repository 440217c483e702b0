"""Against what openpi computed from the same weights."""

import json

import jax
import numpy as np
import pytest

import policy
from policy import layout, network, weights
from policy.checkpoint import StoredArrays
from policy.prompt import prompt_parts
from policy.samplers import Flow, euler, trace
from rtcore.images import fit_image
from tests.policy.stages import encode_cache
from tests.support import DATA

TINY = DATA / "pi05_tiny"
FACTS = json.loads((TINY / "goldens/goldens.json").read_text("utf-8"))
PROMPT = FACTS["infer_yam"]["prompt"]
YAM, PAINT, RTC = (np.load(TINY / f"goldens/{name}.npz") for name in ("infer_yam", "paint", "rtc"))


def error(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    return np.abs(np.asarray(ours) - theirs).max()


def to_model(pi):
    return lambda rows: pi.space.to_model(rows, YAM["state"])


@pytest.mark.parametrize("name", ["stages_full", "stages_masked"])
def test_every_stage(tiny, name):
    golden, parameters = np.load(TINY / f"goldens/{name}.npz"), tiny.parameters
    shown, valid = golden["image_mask"], golden["prefix_mask"]
    tokens = golden["tokens"][golden["token_mask"]].tolist()
    seen = network.encode_images(parameters.vision, golden["images"][shown])
    assert error(seen, golden["image_tokens"][shown]) < 1e-4
    embedded = parameters.embedding[tokens] * tiny.sizes.language_width**0.5
    assert error(embedded, golden["prompt_embedding"][: len(tokens)]) < 1e-4

    images = [image if keep else None for image, keep in zip(golden["images"], shown, strict=True)]
    cache = encode_cache(tiny, images, tokens)
    assert error(np.array(cache.keys)[:, : cache.length], golden["kv_k"][:, valid, 0]) < 3e-4
    assert error(np.array(cache.values)[:, : cache.length], golden["kv_v"][:, valid, 0]) < 1e-4

    timing = weights.timing(StoredArrays(TINY).read)

    @jax.jit
    def velocity(x, t):
        return network.evaluate(parameters.expert, cache, x, network.modulate(timing, t))[0]

    for i, t in enumerate(golden["times"]):
        assert error(network.time_condition(timing, t), golden["time_cond"][i]) < 1e-4
        assert error(velocity(golden["noise"], t), golden["velocity"][i]) < 1e-4
    for steps in (1, 10):
        assert error(euler(velocity, steps, golden["noise"]), golden[f"sample_n{steps}"]) < 1e-4


def test_a_whole_request(tiny):
    assert error([fit_image(image, 224) for image in YAM["images"]], YAM["images_224"]) == 0
    portrait = YAM["images"][0][:, : FACTS["infer_yam"]["portrait_columns"]]
    assert np.array_equal(fit_image(portrait, 224), YAM["portrait_224"])
    assert tiny.tokens(PROMPT, YAM["state"]) == YAM["tokens"][YAM["token_mask"]].tolist()
    chunk = tiny.infer(images=YAM["images"], state=YAM["state"], prompt=PROMPT, noise=YAM["noise"])
    assert error(chunk.actions, YAM["actions"]) < 5e-5
    assert chunk.evaluations == 10


@pytest.mark.parametrize(
    ("options", "expected", "bound"),
    [
        ({"delta_actions": False}, "actions_no_delta", 5e-5),
        ({"dtype": "bfloat16"}, "actions", 0.024),
    ],
)
def test_other_settings(options, expected, bound):
    pi = policy.load(TINY, tokenizer=TINY / "tokenizer.model", **options)
    actions = pi.infer(YAM["images"], YAM["state"], PROMPT, YAM["noise"]).actions
    assert error(actions, YAM[expected]) < bound


@pytest.mark.parametrize("case", json.loads((DATA / "behavior_resize.json").read_text()))
def test_full_size_renders_shrink_as_the_winners_do(case):
    y, x, channel = np.ogrid[: case["size"], : case["size"], :3]
    source = (case["a"] * x + case["b"] * y + case["c"] * channel + x * y // 7) % 256
    fitted = fit_image(source.astype(np.uint8), 224)
    assert {row: fitted[int(row)].tobytes().hex() for row in case["rows"]} == case["rows"]
    assert fitted.sum() == case["sum"]


def test_paint(tiny):
    sampler = policy.Paint(PAINT["prefix"])
    chunk = tiny.infer(YAM["images"], YAM["state"], PROMPT, PAINT["noise"], sampler)
    assert error(chunk.actions, PAINT["actions"]) < 5e-5


def test_paints_intermediate_results(tiny, monkeypatch):
    cache, passes = encode_cache(tiny, YAM["images"], tiny.tokens(PROMPT, YAM["state"])), []
    timing = weights.timing(StoredArrays(TINY).read)

    def evaluate(x, t):
        return network.evaluate(tiny.parameters.expert, cache, x, network.modulate(timing, t))

    def spy(*arguments):
        passes.append((arguments[-1], trace(*arguments)[0]))
        return passes[-1][1], None

    monkeypatch.setattr("policy.samplers.trace", spy)
    condition = policy.Paint(PAINT["prefix"]).condition(to_model(tiny))
    policy.Paint.sample(Flow(evaluate, 10, 14), PAINT["noise"], condition)
    (_, naive), (_, inverted), (repainted, final) = passes
    assert error(naive, PAINT["naive"]) < 1e-4
    assert error(inverted, PAINT["inverted_noise"]) < 1e-4
    assert error(repainted, PAINT["repainted_noise"]) < 1e-4
    assert error(final, PAINT["actions_normalized"]) < 1e-4


def test_rung_2_the_prefix_reaches_the_sampler_transformed_and_with_its_d(tiny):
    target, in_prefix, _ = policy.Paint(PAINT["prefix"]).condition(to_model(tiny))
    assert (np.flatnonzero(in_prefix).tolist(), target.shape) == (list(range(10)), (50, 32))
    assert error(target[:10], PAINT["prefix_normalized"][:10]) < 1e-5


def test_rtc(tiny):
    sampler = policy.Rtc(RTC["previous"], delay=10, beta=5.0)
    target, weights, *_ = sampler.condition(to_model(tiny))
    assert error(target[:38], RTC["previous_normalized"][:38]) < 1e-5
    assert error(weights[:, 0], RTC["weights"]) < 1e-6
    chunk = tiny.infer(YAM["images"], YAM["state"], PROMPT, RTC["noise"], sampler)
    assert error(chunk.actions, RTC["actions"]) < 5e-5


def test_a_batch_gives_what_each_noise_gives_alone(tiny):
    noises = np.stack([YAM["noise"][::-1], YAM["noise"], RTC["noise"]])
    chunk = tiny.infer(YAM["images"], YAM["state"], PROMPT, noises)
    assert (chunk.candidates.shape, chunk.evaluations) == ((3, 50, 14), 30)
    assert error(chunk.candidates[1], YAM["actions"]) < 5e-5


@pytest.mark.parametrize("case", FACTS["tokenizer_cases"][:3])
def test_prompts(tiny, case):
    state = case["state_normalized"]
    parts = prompt_parts(case["prompt"], state and np.array(state))
    assert ("".join(parts), tiny.tokenizer(*parts)) == (case["text"], case["ids"])


def test_the_default_sizes_are_the_published_models():
    published = json.loads((DATA / "pi05_base_shapes.json").read_text())["params"]
    shapes = {name: tuple(array["shape"]) for name, array in published.items()}
    assert layout.sizes_of(shapes) == layout.Sizes()
