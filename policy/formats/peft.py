"""A PEFT LoRA adapter: its base model, the tensors that it replaces, and its low-rank updates."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from policy import layout
from policy.formats.files import convert_fields, read_json, reading
from policy.formats.state_dict import FILE, Tensor, find_weight_files
from rtcore.errors import ConfigError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Metadata, training settings, and module selections that the stored tensors already reflect.
UNUSED_FIELDS = {
    *("auto_mapping", "peft_version", "revision", "task_type", "inference_mode", "lora_dropout"),
    *("eva_config", "megatron_core", "qalora_group_size", "runtime_config"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "bias"),
}


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are PEFT's. Any other option, such as `use_dora`, must be disabled."""

    peft_type: Literal["LORA"]
    base_model_name_or_path: str = ""
    r: int = 8
    lora_alpha: float = 8
    rank_pattern: dict[str, int] = {}
    alpha_pattern: dict[str, float] = {}
    use_rslora: bool = False
    # The other initializations, such as PiSSA, also change the base weights.
    init_lora_weights: bool | Literal["gaussian", "eva", "orthogonal"] = True


class Update(NamedTuple):
    """A weight gains `scale * b @ a`."""

    a: Tensor
    b: Tensor
    scale: float

    def compute(self) -> NDArray[np.float32]:
        a, b = (x.read().astype(np.float32).reshape(x.shape[0], -1) for x in (self.a, self.b))
        return np.float32(self.scale) * b @ a


def read_config(checkpoint: Path) -> Config | None:
    """Return None if `checkpoint` has no adapter."""
    if not any(checkpoint.glob("adapter_*")):
        return None
    stored = read_json(checkpoint / CONFIG, dict[str, Any])
    disabled = {key for key, value in stored.items() if value is False or value in (None, {}, [])}
    return convert_fields(checkpoint / CONFIG, stored, Config, UNUSED_FIELDS | disabled)


def find_base_files(checkpoint: Path, config: Config) -> list[Path]:
    """Return the weights in the directory that `config` names, or else those in `checkpoint`."""
    name = config.base_model_name_or_path
    if files := (name and find_weight_files(Path(name))) or find_weight_files(checkpoint):
        return files
    raise ConfigError(
        f"policy.checkpoint: {CONFIG} has base_model_name_or_path = {name!r}, which is not a "
        f"local directory with {FILE}. Download that model with `rtcore fetch`, and link its "
        f"{FILE} into {checkpoint}"
    )


def pop_updates(tensors: dict[str, Tensor], config: Config) -> dict[str, Update]:
    """Remove the LoRA factors from `tensors`, and return the update of each adapted weight."""
    modules = {match[1] for name in tensors if (match := re.match(r"(.*)\.lora_[AB]\.", name))}
    if not modules:
        raise ConfigError(f"policy.checkpoint has {CONFIG}, but no LoRA factors in {WEIGHTS}")
    shapes, updates = {name: tensor.shape for name, tensor in tensors.items()}, {}
    for module in sorted(modules):
        names = weight, a, b = [f"{module}{part}.weight" for part in ("", ".lora_A", ".lora_B")]
        layout.require_names(tensors.keys() & names, set(names))
        stored_module = tensors[a].key.removeprefix("base_model.model.").partition(".lora_A")[0]
        rank = _match_pattern(config.rank_pattern, stored_module, config.r)
        alpha = _match_pattern(config.alpha_pattern, stored_module, config.lora_alpha)
        outputs, *inputs = shapes[weight]  # a convolution has three input axes
        expected = {a: (rank, *inputs), b: (outputs, rank, *[1] * (len(inputs) - 1))}
        layout.require_shapes(shapes, expected)
        scale = alpha / (rank**0.5 if config.use_rslora else rank)
        updates[weight] = Update(tensors.pop(a), tensors.pop(b), scale)
    return updates


def hash_updates(updates: Mapping[str, Update]) -> bytes:
    """Hash the factors and not their product, whose rounding differs from host to host."""
    hashed = hashlib.sha256()
    for name, (a, b, scale) in updates.items():
        with reading(name):
            hashed.update(f"{name} {scale}".encode() + a.read().tobytes() + b.read().tobytes())
    return hashed.digest()


def _match_pattern[T](patterns: Mapping[str, T], module: str, default: T) -> T:
    """Return the value of the first regular expression that matches the end of `module`."""
    try:
        return next(
            (v for k, v in patterns.items() if re.search(rf"(^|\.)({k})$", module)), default
        )
    except re.error as error:
        raise ConfigError(f"policy.checkpoint: {CONFIG} has an invalid pattern: {error}") from error
