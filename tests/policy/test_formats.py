"""PyTorch files and LoRA factors, against what openpi computed from the same weights."""

import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from policy import layout
from policy.checkpoint import StoredArrays
from policy.formats import lora, pytorch
from policy.loading import load_configured
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.published import TOKENIZER, VARIANTS, act, load, pytorch_folder, tensors
from tests.policy.test_goldens import TINY, YAM, error
from tests.support import DATA

EXPERT_MLP = f"{pytorch.EXPERT}.layers.2.mlp.up_proj.weight"
TINY_KEYS = {"tokenizer": str(TOKENIZER), "vision_heads": 2}
FACTOR = f"{layout.LAYERS}/attn/kv_einsum_1/lora"


def test_the_pytorch_copy_is_the_same_model(tiny):
    pi = load(VARIANTS / "pytorch")
    assert (pi.sizes, pi.model) == (tiny.sizes, tiny.model)
    assert error(act(pi), YAM["actions"]) < 5e-5


def test_bfloat16_under_other_names_gives_the_rounded_arrays(tmp_path):
    renamed = {
        "model." + name.replace("time_mlp", "action_time_mlp"): array.astype("bfloat16")
        for name, array in tensors().items()
    }
    ours, theirs = StoredArrays(pytorch_folder(tmp_path, renamed), 2), StoredArrays(TINY)
    assert ours.shapes == theirs.shapes
    for name in theirs.shapes:
        assert np.array_equal(ours.read(name), theirs.read(name).astype("bfloat16")), name
    assert error(act(load(tmp_path)), YAM["actions"]) < 0.024


def test_a_stack_is_never_in_memory_whole(tmp_path):
    arrays, layers = tensors(), 12
    for name in [name for name in arrays if ".layers.0." in name and "vision" not in name]:
        array = arrays[name]
        if "language_model" in name and "mlp" in name:
            array = np.zeros([2000 if side == 112 else side for side in array.shape], np.float32)
        arrays |= {name.replace(".0.", f".{i}."): array for i in range(layers)}
    stored, name = StoredArrays(pytorch_folder(tmp_path, arrays), 2), f"{layout.LAYERS}/mlp/linear"
    tracemalloc.start()
    sizes = [layer.nbytes for layer in stored.stream(name)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(sizes) == layers
    assert sizes[0] < peak < 5 * sizes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({EXPERT_MLP: None}, f"lacks arrays: {EXPERT_MLP}$"),
        ({"value_head.weight": np.zeros(1, np.float32)}, "unknown arrays: value_head.weight$"),
        ({EXPERT_MLP: np.zeros((48, 72), np.float32)}, r"up_proj.weight has shape \(48, 72\)"),
        ({EXPERT_MLP: np.zeros((72, 48), np.int8)}, "up_proj.weight is I8"),
        ({"state_proj.weight": np.zeros(1, np.float32)}, "Pi0"),
        ({"time_mlp_in.lora_A.weight": np.zeros(1, np.float32)}, "unknown arrays: time_mlp_in.l"),
        ({"model.time_mlp_in.bias": np.zeros(48, np.float32)}, "two names.*time_mlp_in.bias"),
    ],
)
def test_a_tensor_that_does_not_belong_is_named(tmp_path, change, message):
    arrays = {name: array for name, array in (tensors() | change).items() if array is not None}
    with pytest.raises(ConfigError, match=message):
        load(pytorch_folder(tmp_path, arrays))


def test_a_file_that_is_cut_short_is_named(tmp_path):
    path = pytorch_folder(tmp_path, tensors()) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ConfigError, match=r"cannot read .*model\.safetensors"):
        load(tmp_path)


@pytest.mark.parametrize("heads", [None, 3])
def test_the_vision_heads_of_an_unpublished_size_are_not_guessed(heads):
    with pytest.raises(ConfigError, match=r"policy\.vision_heads"):
        load(VARIANTS / "pytorch", vision_heads=heads)


def test_the_horizon_that_an_export_records_is_used(tmp_path):
    (pytorch_folder(tmp_path, tensors()) / "config.json").write_text('{"action_horizon": 16}')
    assert load(tmp_path).shape == (16, 32)
    with pytest.raises(ConfigError, match=r"policy\.horizon is 50, but the checkpoint has 16"):
        load(tmp_path, horizon=50)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"pi05": False}, "unknown field `pi05`"), ({"paligemma_variant": "gemma_2b_lora"}, "LoRA")],
)
def test_an_export_that_cannot_be_honoured_is_rejected(tmp_path, config, message):
    (pytorch_folder(tmp_path, tensors()) / "config.json").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=message):
        load(tmp_path)


def test_the_settings_in_training_metadata_are_used(tmp_path):
    model = {"action_horizon": 16, "discrete_state_input": False}
    metadata = {"config": {"model": model, "data": {"use_delta_joint_actions": False}}}
    with zipfile.ZipFile(pytorch_folder(tmp_path, tensors()) / "metadata.pt", "w") as archive:
        archive.writestr("metadata/data.pkl", pickle.dumps(metadata, 2))  # as torch.save does
    preset = load_configured(PolicyConfig(str(tmp_path), horizon=16, **TINY_KEYS)).preset
    assert (preset.horizon, preset.state_in_prompt, any(preset.deltas)) == (16, False, False)
    with pytest.raises(ConfigError, match=r"set policy\.horizon = 16"):
        load(tmp_path, horizon=50)


def published_lora():
    stored = json.loads((DATA / "pi05_base_shapes.json").read_text())
    return {
        n: tuple(x["shape"]) for n, x in (stored["params"] | stored["lora_extra_params"]).items()
    }


def test_every_published_factor_is_merged():
    shapes = published_lora()
    merged = {name for pair in lora.factors(shapes).values() for name in pair}
    assert merged == shapes.keys() - layout.shapes(layout.Sizes()).keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{FACTOR}_b": None}, f"lacks arrays: {FACTOR}_b$"),
        ({f"{FACTOR}_a": None, f"{FACTOR}_b": None}, f"lacks arrays: {FACTOR}_a"),
        ({f"{FACTOR}_b": (18, 2, 1, 16, 256)}, f"{FACTOR}_b has shape"),
    ],
)
def test_a_factor_that_is_missing_or_misshapen_is_named(change, message):
    with pytest.raises(ConfigError, match=message):
        lora.factors({name: shape for name, shape in (published_lora() | change).items() if shape})
