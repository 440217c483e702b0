"""The pipelines that LeRobot saves and runs around the network, and their statistics."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct, field

from policy.formats.files import open_tensors, read_json, reading
from policy.transforms import Scale
from rtcore.arrays import Floats
from rtcore.errors import ConfigError

PREPROCESSOR, POSTPROCESSOR = "policy_preprocessor.json", "policy_postprocessor.json"
STATISTICS = "policy_preprocessor_step_*_normalizer_processor.safetensors"
STATE, ACTION = "observation.state", "action"
DEFAULT_EPS = 1e-8
UNUSED_STEPS = ("to_batch_processor", "device_processor")
STEP_ALIASES = {"delta_actions_processor": "relative_actions_processor"}
MODE_FIELDS = {
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
    "MIN_MAX": ("min", "max"),
    "MEAN_STD": ("mean", "std"),
}

Mode = Literal["IDENTITY", "QUANTILES", "QUANTILE10", "MIN_MAX", "MEAN_STD"]


class Feature(Struct, frozen=True):
    type: Literal["VISUAL", "STATE", "ENV", "ACTION", "REWARD", "LANGUAGE"]
    shape: tuple[int, ...] = ()


class Modes(Struct, frozen=True, rename="upper"):
    """Pi05 reads no feature of the other types."""

    visual: Literal["IDENTITY"] = "IDENTITY"
    state: Mode = "IDENTITY"
    action: Mode = "IDENTITY"


class RenameStep(Struct, frozen=True, forbid_unknown_fields=True):
    rename_map: dict[str, str] = {}


class RelativeStep(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = False
    exclude_joints: tuple[str, ...] = ()
    action_names: Any = None

    def make_delta_mask(self, action_count: int) -> tuple[bool, ...]:
        """Match LeRobot, which excludes no unnamed action and takes a nested list as one name."""
        words = [word.lower() for word in self.exclude_joints if word]
        names = [*map(str, self.action_names or ()), *[""] * action_count][:action_count]
        return tuple(self.enabled and not any(w in name.lower() for w in words) for name in names)


class AbsoluteStep(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = False


class NormalizerStep(Struct, frozen=True, forbid_unknown_fields=True):
    state_file: str | None = None
    norm_map: Modes | None = None
    eps: float = DEFAULT_EPS
    features: dict[str, Feature] | None = None
    normalize_observation_keys: tuple[str, ...] | None = None

    def read_feature_keys(self, checkpoint: Path) -> set[str]:
        """Return the features of the training dataset that have statistics."""
        names = open_tensors(checkpoint / self.state_file).keys() if self.state_file else ()
        return {name.rpartition(".")[0] for name in names}

    def read_scale(self, checkpoint: Path, feature: str, default: Modes, width: int) -> Scale:
        """Where a statistic is missing LeRobot leaves the values unchanged, and we reject it."""
        modes = self.norm_map or default
        mode = modes.action if feature == ACTION else modes.state
        selections = self.features, self.normalize_observation_keys
        is_skipped = feature == STATE and any(s is not None and STATE not in s for s in selections)
        if mode == "IDENTITY" or (is_skipped and self.state_file):
            return Scale((0.0,) * width, (1.0,) * width, 0)
        names = (f"{feature}.{statistic}" for statistic in MODE_FIELDS[mode])
        origin, other = (self._read_statistic(checkpoint, name, width) for name in names)
        if mode == "MEAN_STD":  # LeRobot adds eps to divide by std, and not to multiply by it
            # The default is negligible, and the fingerprints in stored studies include it.
            adds_eps = feature == STATE or self.eps == DEFAULT_EPS
            unit = other + self.eps * (adds_eps | (other == 0))
            return Scale(tuple(origin.tolist()), tuple(unit.tolist()), 0)
        span = np.where(other == origin, self.eps, other - origin)
        return Scale(tuple(origin.tolist()), tuple((span / 2).tolist()), -1)

    def _read_statistic(self, checkpoint: Path, name: str, width: int) -> Floats:
        if not self.state_file:
            raise ConfigError(
                f"policy.checkpoint: {checkpoint} has no {name}, because no normalizer_processor "
                f"in {PREPROCESSOR} or unnormalizer_processor in {POSTPROCESSOR} has its state_file"
            )
        stored = open_tensors(checkpoint / self.state_file)
        if name not in set(stored.keys()):
            raise ConfigError(f"policy.checkpoint: {checkpoint / self.state_file} has no {name}")
        array: Floats = stored.get_tensor(name).astype(np.float64).ravel()
        if len(array) != width:
            raise ConfigError(f"policy.robot needs {width} values of {name}, not {len(array)}")
        if not np.isfinite(array).all():
            raise ConfigError(f"policy.checkpoint: {name} is not finite")
        return array


class PromptStep(Struct, frozen=True, forbid_unknown_fields=True):
    task_key: Literal["task"] = "task"
    max_state_dim: int | None = None  # only versions that do not pad the state save it
    include_state_in_prompt: bool = True

    def __post_init__(self) -> None:
        if not self.include_state_in_prompt:
            raise ValueError("include_state_in_prompt must be true")


class TokenizerStep(Struct, frozen=True, forbid_unknown_fields=True):
    task_key: Literal["task"] = "task"
    max_length: int | None = None
    tokenizer_name: str | None = None
    # Padding is masked, and a prompt that is too long is rejected instead of truncated.
    padding: str | bool = "max_length"
    padding_side: str = "right"
    truncation: bool = True


class Preprocessor(Struct, frozen=True):
    """The steps of stock Pi05, in their order."""

    rename: RenameStep = field(name="rename_observations_processor", default=RenameStep())
    relative: RelativeStep | None = field(name="relative_actions_processor", default=None)
    normalizer: NormalizerStep = field(name="normalizer_processor", default=NormalizerStep())
    prompt: PromptStep = field(
        name="pi05_prepare_state_tokenizer_processor_step", default=PromptStep()
    )
    tokenizer: TokenizerStep = field(name="tokenizer_processor", default=TokenizerStep())


class Postprocessor(Struct, frozen=True):
    """The steps of stock Pi05, in their order."""

    unnormalizer: NormalizerStep = field(name="unnormalizer_processor", default=NormalizerStep())
    absolute: AbsoluteStep = field(name="absolute_actions_processor", default=AbsoluteStep())


class Step(Struct):
    registry_name: str = ""
    class_name: str = field(name="class", default="")  # of a step that is not registered
    config: dict[str, Any] = {}
    state_file: str | None = None


class Pipeline(Struct):
    steps: list[Step]


def read_preprocessor(checkpoint: Path) -> Preprocessor:
    """Without the pipeline's file, the only step is a normalizer with the stored statistics."""
    if (checkpoint / PREPROCESSOR).exists():
        return _read_pipeline(checkpoint / PREPROCESSOR, Preprocessor)
    names = [path.name for path in checkpoint.glob(STATISTICS)]
    if len(names) > 1:
        raise ConfigError(f"policy.checkpoint: {checkpoint} has several {STATISTICS}")
    return Preprocessor(normalizer=NormalizerStep(names[0] if names else None))


def read_postprocessor(checkpoint: Path) -> Postprocessor | None:
    path = checkpoint / POSTPROCESSOR
    return _read_pipeline(path, Postprocessor) if path.exists() else None


def _read_pipeline[T: Struct](path: Path, kind: type[T]) -> T:
    expected = [info.encode_name for info in msgspec.structs.fields(kind)]
    remaining, steps = iter(expected), {}
    for step in read_json(path, Pipeline).steps:
        name = STEP_ALIASES.get(step.registry_name, step.registry_name or step.class_name)
        if name in UNUSED_STEPS:
            continue
        if name not in remaining:  # which consumes the iterator up to the match
            problem = "a repeated or misplaced" if name in expected else "an unknown"
            raise ConfigError(
                f"policy.checkpoint: {path.name} has {problem} step: {name}; "
                f"expected {', '.join(expected)}, in that order"
            )
        steps[name] = step.config | ({"state_file": step.state_file} if step.state_file else {})
    with reading(path):
        return msgspec.convert(steps, kind)
