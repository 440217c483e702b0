"""A PyTorch state dict in safetensors files, with one canonical name for each tensor."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

from policy.formats.files import open_tensors, read_json
from policy.layout import Shape
from rtcore.errors import ConfigError

FILE, INDEX = "model.safetensors", "model.safetensors.index.json"
PALIGEMMA = "paligemma_with_expert.paligemma"
VISION = f"{PALIGEMMA}.model.vision_tower.vision_model"
LANGUAGE = f"{PALIGEMMA}.model.language_model"
EXPERT = "paligemma_with_expert.gemma_expert.model"
EMBEDDING, TIED = f"{LANGUAGE}.embed_tokens.weight", f"{PALIGEMMA}.lm_head.weight"
DTYPES = ("F32", "BF16", "F16")
# Substitutions that turn a stored key into the canonical name, in order.
RENAMES = (
    # The wrappers of torch.compile, activation checkpointing, FSDP, DDP, PEFT and LeRobot.
    (r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module|module|base_layer)\.", ""),
    (r"^(base_model\.|model\.)+", ""),
    (r"(lora_[AB])\.default\.", r"\1."),
    (r"^action_time_mlp", "time_mlp"),
    # transformers before 4.52.
    (r"paligemma\.language_model\.lm_head", "paligemma.lm_head"),
    (r"paligemma\.language_model\.model", "paligemma.model.language_model"),
    (r"paligemma\.(vision_tower|multi_modal_projector)", r"paligemma.model.\1"),
    # transformers from 5.6 on.
    (r"vision_tower\.(?!vision_model\.)", "vision_tower.vision_model."),
)
# Text output heads, and the expert's norm weights that adaRMS replaces. No action depends on them.
UNUSED = re.compile(
    rf".*\.lm_head\..*|{EXPERT}\.(norm|layers\.\d+\.(input|post_attention)_layernorm)\.weight"
)


class Index(Struct):
    weight_map: dict[str, str]


class Tensor(NamedTuple):
    file: Any
    key: str  # as stored

    @property
    def shape(self) -> Shape:
        return tuple(self.file.get_slice(self.key).get_shape())

    def read(self) -> NDArray[Any]:
        array: NDArray[Any] = self.file.get_tensor(self.key)
        return array


def find_weight_files(directory: Path) -> list[Path]:
    """Return the single file, or else the shards, or else nothing. LeRobot has this precedence."""
    if (directory / FILE).exists():
        return [directory / FILE]
    if (directory / INDEX).exists():
        shards = set(read_json(directory / INDEX, Index).weight_map.values())
        return [directory / shard for shard in sorted(shards)]
    return []


def open_state_dict(paths: Iterable[Path]) -> dict[str, Tensor]:
    """Return the tensors in `paths` by canonical name, without reading their values."""
    tensors: dict[str, Tensor] = {}
    for file in map(open_tensors, paths):
        for key in file.keys():  # noqa: SIM118 (it is not a dict)
            if (name := _get_canonical_name(key)) in tensors:
                raise ConfigError(
                    f"the checkpoint has an array under two names: {tensors[name].key} and {key}"
                )
            if (dtype := file.get_slice(key).get_dtype()) not in DTYPES:
                raise ConfigError(f"the checkpoint's {name} is {dtype}, not {DTYPES}")
            tensors[name] = Tensor(file, key)
    return tensors


def _get_canonical_name(key: str) -> str:
    for pattern, replacement in RENAMES:
        key = re.sub(pattern, replacement, key)
    return key
