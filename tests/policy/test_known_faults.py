"""Faults that users of openpi and LeRobot have met, each with the behaviour that avoids it."""

import json
import re
import shutil
import socket
import sys
import threading
import time

import jax
import numpy as np
import pytest
from msgspec.structs import replace

import policy
from policy import passes, prompt
from policy.formats import pytorch
from policy.pictures import pictures
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from rtcore.strategy.sampling import examples
from tests.policy.published import (
    LORA,
    STATISTICS,
    TOKENIZER,
    VARIANTS,
    act,
    lerobot_folder,
    load,
    orbax_folder,
    pytorch_folder,
    request,
    tensors,
)
from tests.policy.stages import make_job, sample_normalized
from tests.policy.test_goldens import FACTS, TINY, YAM, error
from tests.policy.test_samplers import FIELD, NOISE, TARGET, sample
from tests.policy.test_server import REQUEST, answer_to, connected
from tests.support.scripted import ramp

CAMERAS = dict(zip(("base", "left_wrist", "right_wrist"), YAM["images"], strict=True))
STATE, OFFSETS = STATISTICS["state"], STATISTICS["actions"]


def inspect(pi, state=YAM["state"]):
    return Service(pi, PolicyConfig()).answer(request(pi, CAMERAS, state, wire.Inspect))


def test_1_nothing_compiles_after_the_server_is_ready(tiny, configure, caplog):
    service = Service(tiny, configure().policy)
    jax.clear_caches()
    with jax.log_compiles():
        service.compile(examples(configure()))
        assert "XLA compilation" in caplog.text
        caplog.clear()
        for words, d in [(1, 1), (8, 7), (15, 20), (26, 0)]:
            sampler = wire.Sampling("paint", [[0.0] * 14] * d) if d else wire.Sampling()
            asked = replace(REQUEST, model=tiny.model.fingerprint, prompt="fold " * words)
            assert isinstance(service.answer(replace(asked, sampler=sampler)), wire.Reply)
    assert "XLA compilation" not in caplog.text


def test_1_nor_for_an_absent_camera_or_lerobots_pixels(tmp_path):
    pi = load(lerobot_folder(tmp_path, ("top", "left"), tokenizer_max_length=48), "aloha")
    low = np.array(STATE["q01"]) + 0.01  # whose bins have one digit, and so fit
    service = Service(pi, PolicyConfig())
    service.compile([wire.Sampling()])
    for cameras in (["base"], ["base", "left_wrist"]):
        asked = request(pi, {name: CAMERAS[name] for name in cameras}, low)
        assert service.answer(replace(asked, prompt="a")).extras["compilations"] == 0


def test_2_inference_does_not_block_io_and_stale_requests_are_dropped(configure):
    finish = threading.Event()

    def answer(message):
        assert isinstance(message, wire.Hello) or finish.wait(30)
        return ramp()(message)

    with connected(answer, configure()) as (link, _):
        link.send(REQUEST)
        link.send(replace(REQUEST, number=4, timeout_s=0.01))
        link.send(wire.Hello())
        assert isinstance(link.receive(10), wire.Offer)
        time.sleep(0.05)
        finish.set()
        assert isinstance(answer_to(link), wire.Reply)
        assert "deadline" in answer_to(link).reason


def test_3_the_reported_time_includes_the_wait_for_the_device(tiny, monkeypatch):
    def sample_slowly(*_):
        def wait():
            time.sleep(0.3)
            return np.zeros((1, 50, 32), np.float32)

        return [(jax.pure_callback(wait, jax.ShapeDtypeStruct((1, 50, 32), np.float32)), {})]

    monkeypatch.setattr(passes, "_sample", sample_slowly)
    service, asked = Service(tiny, PolicyConfig()), request(tiny, CAMERAS)
    service.answer(asked)  # or compiling could stand in for the wait
    extras = service.answer(asked).extras
    stages_ms = [extras[f"{stage}_ms"] for stage in ("prepare", "vision", "language", "expert")]
    assert min(stages_ms) > 0
    assert extras["infer_ms"] >= sum(stages_ms) > extras["expert_ms"] >= 300


def test_4_statistics_are_the_checkpoints_own_and_those_found_are_listed(tmp_path):
    with pytest.raises(ConfigError, match=r"'droid', 'physical-intelligence/libero', 'trossen'"):
        load(orbax_folder(tmp_path), "yam_single")
    shutil.rmtree(tmp_path / "assets")
    with pytest.raises(ConfigError, match=r"has no .*norm_stats\.json"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("change", "options", "state", "found"),
    [
        ({}, {}, YAM["state"], []),
        ({"actions": STATE}, {"delta_actions": False}, YAM["state"], []),
        ({"actions": STATE}, {}, YAM["state"], ["policy.delta_actions: .* set it to false"]),
        ({}, {"delta_actions": False}, YAM["state"], ["policy.delta_actions: .* set it to true"]),
        (
            {},
            {},
            YAM["state"] + 4 * np.eye(14)[8],
            ["state: far outside .*: right_joint2 is [^;]*$"],
        ),
        (
            {"actions": OFFSETS | {"q99": [OFFSETS["q01"][0] + 0.001, *OFFSETS["q99"][1:]]}},
            {},
            YAM["state"],
            [r"action statistics: nearly constant.*: left_joint1\."],
        ),
        (
            {"state": {key: [*values, 0, values[0]] for key, values in STATE.items()}},
            {},
            YAM["state"],
            ["state statistics: they describe 1 more"],
        ),
    ],
)
def test_4_statistics_that_do_not_fit_are_reported(tmp_path, change, options, state, found):
    findings = inspect(load(orbax_folder(tmp_path, STATISTICS | change), **options), state).findings
    for finding, pattern in zip(findings, found, strict=True):
        assert re.match(pattern, str(finding))


def test_5_the_reference_is_taken_relative_to_the_new_state(tiny):
    prefix, images = np.full((4, 14), 0.3), [np.zeros((8, 8, 3), np.uint8)] * 3
    for state in (np.zeros(14), np.full(14, 0.5)):
        actions = tiny.infer(images, state, "fold", sampler=policy.Inpaint(prefix)).actions
        assert actions[:4] == pytest.approx(prefix, abs=1e-5)


@pytest.mark.parametrize("weights", ["exp", "linear", "ones", "zeros"])
def test_6_rows_beyond_the_reference_are_not_pulled_to_its_padding(weights):
    guided = sample(policy.Rtc(TARGET[:20], 5, weights=weights), lambda x, t: 0 * x + FIELD)
    assert guided[20:] == pytest.approx((NOISE - FIELD)[20:], abs=1e-5)


def test_7_lora_factors_are_merged():
    pi, golden = load(VARIANTS / "lora"), np.load(TINY / "goldens/stages_masked.npz")
    assert error(act(pi), LORA["actions"]) < 5e-5
    images = [golden["images"][0], None, golden["images"][2]]
    job = make_job(pi, images, golden["tokens"][golden["token_mask"]].tolist(), golden["noise"])
    chunks = sample_normalized(pi, job)
    assert error(chunks[0], LORA["sample_n10"]) < 1e-4


def test_7_factors_that_cannot_be_merged_are_not_dropped(tmp_path):
    extra = {f"{pytorch.EXPERT}.layers.0.self_attn.q_proj.lora_A.weight": np.ones((4, 48), "f4")}
    with pytest.raises(ConfigError, match=r"unknown arrays: .*lora_A"):
        load(pytorch_folder(tmp_path, tensors() | extra))


@pytest.mark.parametrize("stale_head", [False, True])
def test_8_the_embedding_is_found_under_its_own_name_too(tmp_path, tiny, stale_head):
    arrays = tensors()
    arrays[pytorch.EMBEDDING] = embedding = arrays.pop(pytorch.TIED)
    head = {pytorch.TIED: embedding + 1} if stale_head else {}
    assert load(pytorch_folder(tmp_path, arrays | head)).model == tiny.model


def test_8_an_embedding_that_is_really_missing_is_an_error(tmp_path):
    arrays = {name: array for name, array in tensors().items() if name != pytorch.TIED}
    with pytest.raises(ConfigError, match=r"lacks arrays: .*embed_tokens"):
        load(pytorch_folder(tmp_path, arrays))


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ({}, FACTS["infer_yam"]["text"]),
        ({"pad_state": True}, FACTS["infer_yam"]["text"].replace(";", " 128" * 18 + ";")),
        ({"state_in_prompt": False}, FACTS["tokenizer_cases"][2]["text"]),
    ],
)
def test_9_the_prompts_form_is_a_setting_and_the_user_sees_it(setting, text):
    seen = inspect(load(TINY, **setting))
    assert seen.text == text
    assert np.array_equal([image.pixels() for image in seen.images.values()], YAM["images_224"])


def test_9_the_border_is_a_setting(tiny):
    pi = load(TINY, border=-3)
    values = pictures(YAM["images"], pi.preset, 224)["base"] / 255 * 2 - 1
    assert (values[:28] == -3).all() and (values[196:] == -3).all()
    assert error(values[28:196], YAM["images_224"][0, 28:196] / 255 * 2 - 1) < 1e-6
    assert error(act(pi), YAM["actions"]) > 0.01
    assert (inspect(pi).border, inspect(tiny).border) == (-3, -1)


@pytest.mark.parametrize("keys", [{}, {"pad_state": True}, {"border": -3}])
def test_9_a_lerobot_checkpoint_of_unknown_version_needs_both_settings(tmp_path, keys):
    lerobot_folder(tmp_path, use_relative_actions=None, use_peft=False)
    with pytest.raises(ConfigError, match=r"set policy\.pad_state = true and policy\.border = -3"):
        load(tmp_path, **keys)


def test_10_the_tokenizer_is_a_local_file_of_the_right_size(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    with pytest.raises(ConfigError, match=r"policy\.tokenizer.*rtcore fetch"):
        policy.load(VARIANTS / "lora")
    with pytest.raises(ConfigError, match="400 pieces"):
        prompt.sentencepiece(TOKENIZER.read_bytes(), 401)


def test_11_a_checkpoint_opens_without_orbax_or_its_devices(tmp_path, tiny, monkeypatch):
    path = orbax_folder(tmp_path) / "params/_sharding"
    mesh = {"sharding_type": "NamedSharding", "shape": [8, 4], "axis_names": ["batch", "fsdp"]}
    path.write_text(json.dumps(dict.fromkeys(json.loads(path.read_text()), json.dumps(mesh))))
    monkeypatch.setitem(sys.modules, "orbax.checkpoint", None)
    assert load(tmp_path).model == tiny.model
