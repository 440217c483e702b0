"""Key layouts, shards and PEFT adapters."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from policy.checkpoint import StoredArrays
from rtcore.errors import ConfigError
from tests.policy.published import (
    SHORT_CHUNK,
    UPSTREAM,
    VARIANTS,
    infer_variant,
    lerobot_folder,
    load,
    pytorch_folder,
    tensors,
)
from tests.policy.test_goldens import TINY, error

ADAPTER_CONFIG, ADAPTER = "adapter_config.json", "adapter_model.safetensors"
FACTOR = "base_model.model.model.time_mlp_in.lora_B.weight"


def compute_digest(directory):
    arrays = StoredArrays(directory, 2)
    for name in arrays.shapes:
        arrays.read(name)
    return arrays.digest()


def add_adapter(directory, **changes):
    shutil.copy(VARIANTS / "peft" / ADAPTER, directory)
    config = json.loads((VARIANTS / "peft" / ADAPTER_CONFIG).read_text())
    (directory / ADAPTER_CONFIG).write_text(json.dumps(config | changes))
    return directory


@pytest.mark.parametrize(
    "replacements",
    [
        {".vision_model.": "."},
        {"paligemma_with_expert": "module.model._orig_mod.paligemma_with_expert"},
        {".self_attn": "._checkpoint_wrapped_module.self_attn"},
        {
            "paligemma.model.": "paligemma.",
            "language_model": "language_model.model",
            "paligemma.lm_head": "paligemma.language_model.lm_head",
        },
    ],
    ids=["transformers 5.6", "DDP and torch.compile", "checkpointing", "transformers 4.51"],
)
def test_each_key_layout_gives_the_same_arrays(tmp_path, replacements):
    arrays = tensors()
    for old, new in replacements.items():
        arrays = {name.replace(old, new): array for name, array in arrays.items()}
    assert compute_digest(pytorch_folder(tmp_path, arrays)) == compute_digest(TINY)


def test_shards_give_the_same_arrays_and_a_missing_one_is_named(tmp_path):
    arrays = tensors()
    weight_map = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(arrays)}
    for shard in set(weight_map.values()):
        save_file({k: v for k, v in arrays.items() if weight_map[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert compute_digest(tmp_path) == compute_digest(TINY)
    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(ConfigError, match=r"cannot read .*model-1\.safetensors"):
        compute_digest(tmp_path)


@pytest.mark.parametrize("has_base_weights", [True, False])
def test_an_adapter_gives_what_peft_computed(tmp_path, has_base_weights):
    add_adapter(lerobot_folder(tmp_path, use_peft=True, **SHORT_CHUNK))
    if not has_base_weights:
        (tmp_path / "model.safetensors").unlink()
        with pytest.raises(ConfigError, match="base_model_name_or_path = 'lerobot/pi05_base'"):
            load(tmp_path)
        add_adapter(tmp_path, base_model_name_or_path=str(VARIANTS / "pytorch"))
    assert error(infer_variant(load(tmp_path)), UPSTREAM["peft_all"]) < 5e-5


def test_the_digest_covers_the_adapter(tmp_path):
    directory = pytorch_folder(tmp_path, tensors())
    digests = {compute_digest(add_adapter(directory, lora_alpha=alpha)) for alpha in (3, 4)}
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("config", "factors", "message"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"peft_type": "IA3"}, {}, "peft_type"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights"),
        ({"r": 5}, {}, "lora_A.weight has shape"),
        ({"alpha_pattern": {"(": 1}}, {}, "invalid pattern"),
        ({}, {FACTOR: None}, r"lacks arrays: time_mlp_in\.lora_B"),
        ({}, {"value_head.weight": np.zeros(1, np.float32)}, "unknown arrays: value_head"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_rejected(tmp_path, config, factors, message):
    path = add_adapter(pytorch_folder(tmp_path, tensors()), **config) / ADAPTER
    save_file({k: v for k, v in (load_file(path) | factors).items() if v is not None}, path)
    with pytest.raises(ConfigError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("missing", [ADAPTER, ADAPTER_CONFIG])
def test_an_incomplete_adapter_is_rejected(tmp_path, missing):
    (add_adapter(pytorch_folder(tmp_path, tensors())) / missing).unlink()
    with pytest.raises(ConfigError, match=missing):
        load(tmp_path)


def test_an_adapter_that_upstream_would_ignore_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=ADAPTER_CONFIG):
        load(add_adapter(shutil.copytree(TINY / "params", tmp_path / "orbax/params").parent))
    with pytest.raises(ConfigError, match="use_peft is false"):
        load(add_adapter(lerobot_folder(tmp_path, use_peft=False)))
