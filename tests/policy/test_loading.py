import json
import shutil

import numpy as np
import pytest
import tensorstore

import policy
from policy import layout
from policy.checkpoint import SHIPPED, StoredArrays
from policy.formats import unpacking
from policy.loading import load_configured
from policy.random_weights import load_random
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.test_goldens import TINY
from tests.support import DATA

IMAGES, STATE = np.zeros((3, 48, 64, 3), np.uint8), np.zeros(14)
STACK = np.random.default_rng(0).normal(size=(4, 6, 200)).astype(np.float32)
ZSTD = {"compressor": {"id": "zstd"}}


def sharded(shard, chunk):
    codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zstd"}]
    inner = {"chunk_shape": chunk, "codecs": codecs}
    return {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard}},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }


def store(folder, array, metadata):
    """A checkpoint whose one array is the stack `linear`."""
    zarr3 = "codecs" in metadata
    values = {"driver": "ocdbt", "base": f"file://{folder}/params/", "path": "linear"}
    spec = {"driver": "zarr3" if zarr3 else "zarr", "kvstore": values, "metadata": metadata}
    stored = tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()
    stored[...] = array
    leaves = {"linear": {"key_metadata": [{"key": "linear"}]}}
    (folder / "params/_METADATA").write_text(
        json.dumps({"tree_metadata": leaves, "use_zarr3": zarr3})
    )
    return stored


@pytest.mark.parametrize(
    ("array", "metadata", "direct"),
    [
        (STACK, ZSTD | {"chunks": [4, 6, 200]}, True),
        (STACK, ZSTD | {"chunks": [2, 3, 50]}, True),
        (STACK.astype("bfloat16"), ZSTD | {"chunks": [4, 6, 100]}, True),
        (STACK, sharded([2, 6, 100], [2, 6, 100]), True),
        (STACK, sharded([2, 6, 100], [2, 3, 100]), False),
        (STACK, ZSTD | {"chunks": [3, 4, 200]}, False),
        (STACK, ZSTD | {"order": "F"}, False),
        (STACK, {"compressor": None}, False),
        (
            np.zeros_like(STACK),
            ZSTD | {"fill_value": 0, "dtype": "<f4"},
            False,
        ),  # no chunk is stored
    ],
)
def test_an_array_is_the_same_however_it_is_stored_and_read(
    tmp_path, monkeypatch, array, metadata, direct
):
    monkeypatch.setattr(unpacking, "PIECE", 64)
    assert bool(unpacking._chunk_keys(store(tmp_path, array, metadata))) == direct
    whole, layered = StoredArrays(tmp_path), StoredArrays(tmp_path)
    assert np.array_equal(whole.read("linear"), array)
    assert np.array_equal(list(layered.stream("linear")), array)
    assert whole.digest() == layered.digest()


@pytest.mark.parametrize("kept", [slice(-100), slice(100, None)])
def test_a_damaged_array_is_named(tmp_path, kept):
    values = store(tmp_path, STACK, ZSTD).kvstore
    values["0.0.0"] = values["0.0.0"][kept]
    with pytest.raises(ConfigError, match="cannot read linear"):
        list(StoredArrays(tmp_path).stream("linear"))


def test_the_fingerprint_that_episodes_store_keeps_its_value(tiny):
    assert tiny.model.fingerprint.startswith("61bdb7d59b02e5f0/")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state_proj/kernel": (1,)}, "Pi0"),
        ({"lora_a": (1,)}, "unknown arrays: lora_a"),
        ({"time_mlp_in/bias": None}, "lacks arrays: time_mlp_in/bias"),
        ({"time_mlp_in/bias": (7,)}, "time_mlp_in/bias has shape"),
    ],
)
def test_arrays_that_are_not_pi05s_are_named(change, message):
    shapes = {
        name: shape for name, shape in (layout.shapes(layout.Sizes()) | change).items() if shape
    }
    with pytest.raises(ConfigError, match=message):
        layout.sizes_of(shapes)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"checkpoint": "nowhere"}, "policy.checkpoint"),
        ({"checkpoint": str(TINY), "tokenizer": "nowhere"}, "policy.tokenizer"),
        ({"checkpoint": str(TINY), "tokenizer": __file__}, "policy.tokenizer"),
        ({"tokenizer": str(TINY / "tokenizer.model")}, "reads no text"),
        ({"asset_id": "droid"}, "policy.asset_id.*yam"),
        ({"horizon": 40}, "policy.horizon"),
        ({"row_rate_hz": 50}, "policy.row_rate_hz"),
        ({"delta_actions": False}, "policy.delta_actions"),
        ({"robot": "aloha"}, "policy.robot"),
        ({"checkpoint": str(TINY), "robot": "ur5"}, "no preset 'ur5'.*droid"),
        ({"checkpoint": str(TINY), "vision_heads": 4}, "policy.vision_heads is 4.* has 2"),
        ({"checkpoint": str(TINY), "robot": "droid"}, 'no statistics for droid.*asset_id = "yam"'),
        ({"checkpoint": str(TINY), "border": -2}, "policy.border"),
        ({"checkpoint": str(TINY / "params")}, "holds params/ or model.safetensors"),
        ({"pad_state": True}, "policy.pad_state.*reads no text"),
        ({"stage_counts": (3,)}, "policy.stage_counts"),
    ],
)
def test_a_setting_that_does_not_fit_the_checkpoint_is_named(setting, message):
    with pytest.raises(ConfigError, match=message):
        load_configured(PolicyConfig(**setting))


def test_a_trained_checkpoint_of_format_version_1_still_opens(tmp_path, tiny):
    folder = shutil.copytree(DATA / "pi05_tiny", tmp_path / "copy")
    (folder / "rtcore.json").write_text(
        '{"format_version": 1, "origin": "simulator", "robot": "yam", "horizon": 50,'
        ' "row_rate_hz": 30.0, "delta_actions": true, "prompt_slots": 150}'
    )
    pi, images = policy.load(folder), [np.zeros((8, 8, 3), np.uint8)] * 3
    assert (pi.model.origin, pi.preset.prompt_slots, pi.tasks) == ("simulator", 150, ())
    ours, plain = (p.infer(images, np.zeros(14), "go", np.ones(p.shape)) for p in (pi, tiny))
    assert ours.actions == pytest.approx(plain.actions, abs=1e-5)


def test_a_checkpoint_from_a_newer_release_is_refused(tmp_path):
    card = shutil.copytree(SHIPPED, tmp_path / "copy") / "rtcore.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 3}))
    with pytest.raises(ConfigError, match="format_version"):
        policy.load(card.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": np.zeros(7)}, "state must have shape"),
        ({"state": np.full(14, np.nan)}, "state must be finite"),
        ({"images": IMAGES[:2]}, "expected images"),
        ({"images": IMAGES + 200.0}, "0..1"),
        ({"prompt": "fold it " * 200}, "room for 200"),
        ({"prompt": None}, "needs a prompt"),
        ({"guidance": 2}, "no advantage input"),
        ({"noise": np.zeros((50, 14))}, "noise must have shape"),
        ({"sampler": policy.Paint(np.zeros((0, 14)))}, "1 to 49 rows"),
        ({"sampler": policy.Paint(np.zeros((50, 14)))}, "1 to 49 rows"),
        ({"sampler": policy.Paint(np.zeros((5, 7)))}, "14 joints"),
        ({"sampler": policy.Paint(np.full((5, 14), np.inf))}, "finite"),
    ],
)
def test_rung_3_a_bad_observation_or_prefix_is_refused(tiny, change, message):
    with pytest.raises(ValueError, match=message):
        tiny.infer(**{"images": IMAGES, "state": STATE, "prompt": "fold"} | change)


def test_random_weights_need_no_files_and_say_what_they_are(tiny):
    pi = load_random(PolicyConfig(), tiny.sizes)
    assert (pi.model.origin, len(pi.tokens("anything", STATE))) == ("random", 72)
    assert np.isfinite(pi.infer(IMAGES, STATE, "anything").actions).all()
