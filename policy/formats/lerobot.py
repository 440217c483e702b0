"""What a LeRobot checkpoint stores beside its arrays, and the preset that follows from it."""

import logging
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from policy.formats import lerobot_processors as processors
from policy.formats import peft
from policy.formats.camera_names import match_cameras
from policy.formats.files import convert_fields, read_json
from policy.formats.lerobot_processors import ACTION, STATE, Feature, Modes, RelativeStep
from policy.layout import Sizes
from policy.presets import Preset
from policy.transforms import ScaledStatistics
from rtcore.config import Normalization, PolicyConfig, Rows
from rtcore.errors import ConfigError
from rtcore.joint_names import flatten_names, match_joints

log = logging.getLogger(__name__)

CONFIG, TRAIN_CONFIG = "config.json", "train_config.json"
# With any other value, it is not the network that we run.
STOCK = {
    "type": "pi05",
    "n_obs_steps": 1,
    "use_visual_memory": False,
    "use_proprioceptive_memory": False,
    "min_period": 4e-3,
    "max_period": 4.0,
}
UNUSED_FIELDS = {
    # The arrays show the sizes, and `[policy]` and `[strategy]` say how to run the model.
    *("paligemma_variant", "action_expert_variant", "dtype", "device", "use_amp"),
    *("compile_model", "compile_mode", "n_action_steps", "rtc_config"),
    # They take effect only with a memory option.
    *("memory_frames", "memory_stride", "memory_temporal_attention_every"),
    # Provenance.
    *("push_to_hub", "repo_id", "private", "tags", "license", "trust_remote_code"),
    *("pretrained_path", "pretrained_revision"),
    # Training.
    *("gradient_checkpointing", "freeze_vision_encoder", "train_expert_only"),
    "rtc_training_max_delay",
}
TRAINING_PREFIXES = ("optimizer_", "scheduler_", "time_sampling_")
# The input settings of LeRobot before 0.5.0.
LEGACY_INPUTS: dict[str, Any] = {"pad_state": True, "border": -3.0}
OPENPI_MODES: dict[str, Normalization] = {"QUANTILES": "quantile", "MEAN_STD": "zscore"}


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of `config.json` that affect inference. The defaults are LeRobot's."""

    input_features: dict[str, Feature] = {}
    output_features: dict[str, Feature] = {}
    empty_cameras: int = 0
    chunk_size: Rows = 50
    num_inference_steps: Rows = 10
    max_state_dim: int = 32
    max_action_dim: int | None = None
    tokenizer_max_length: int = 200
    text_tokenizer_name: str = "google/paligemma-3b-pt-224"
    image_resolution: tuple[int, int] | None = None
    normalization_mapping: Modes = Modes(state="QUANTILES", action="QUANTILES")
    use_peft: bool | None = None  # saved from 0.4.3 on
    use_relative_actions: bool | None = None  # saved from 0.5.1 on
    relative_exclude_joints: tuple[str, ...] = ("gripper",)
    action_feature_names: Any = None

    @property
    def image_features(self) -> list[str]:
        visual = [key for key, feature in self.input_features.items() if feature.type == "VISUAL"]
        empty = [f"observation.images.empty_camera_{i}" for i in range(self.empty_cameras)]
        return list(dict.fromkeys(visual + empty))


class Checkpoint(NamedTuple):
    """Where the saved pipelines repeat a field of `config`, they win, because LeRobot runs them."""

    config: Config
    preprocessor: processors.Preprocessor
    relative: RelativeStep
    unnormalizer: processors.NormalizerStep
    dataset_keys: set[str]
    has_legacy_inputs: bool | None  # None if the files do not show the version

    @property
    def settings(self) -> dict[str, Any]:
        """By their keys in `[policy]`."""
        return {
            "horizon": self.config.chunk_size,
            "steps": self.config.num_inference_steps,
            "delta_actions": self.relative.enabled,
            "state_in_prompt": True,
        }

    def make_preset(self, robot: Preset, policy: PolicyConfig, sizes: Sizes) -> Preset:
        """LeRobot trains on a dataset's own values, so the conversions of `robot` do not apply."""
        config, rename_map = self.config, self.preprocessor.rename.rename_map
        slots = match_cameras(config.image_features, rename_map, self.dataset_keys, robot.cameras)
        known = tuple(camera for camera in robot.cameras if camera in slots)
        preset = Preset(
            joints=robot.joints,
            deltas=self.relative.make_delta_mask(len(robot.joints)),
            cameras=known if len(known) == len(slots) else slots,
            horizon=config.chunk_size,
            prompt_slots=self.preprocessor.tokenizer.max_length or config.tokenizer_max_length,
            state_names=robot.state_names,
            slots=slots,
            optional=tuple(camera for camera in robot.optional if camera in slots[1:]),
            asset_id=robot.asset_id,
            antialias=False,
            **self._get_input_settings(policy),
        )
        self._require_sizes(preset, sizes)
        self._require_tokenizer(policy)
        return self._reorder_joints(preset)

    def read_statistics(self, directory: Path, preset: Preset) -> ScaledStatistics:
        modes = self.config.normalization_mapping
        return ScaledStatistics(
            self.preprocessor.normalizer.read_scale(directory, STATE, modes, len(preset.observed)),
            self.unnormalizer.read_scale(directory, ACTION, modes, len(preset.joints)),
        )

    def get_openpi_normalization(self) -> Normalization:
        """Return the value of `policy.normalization` that corresponds to the stored modes."""
        modes = self.preprocessor.normalizer.norm_map or self.config.normalization_mapping
        if modes.state != modes.action or modes.state not in OPENPI_MODES:
            raise ConfigError(
                f"policy.checkpoint: its normalization_mapping is {modes.state} and "
                f"{modes.action}, which assets/ cannot supply; set policy.normalization"
            )
        return OPENPI_MODES[modes.state]

    def _get_input_settings(self, policy: PolicyConfig) -> dict[str, Any]:
        """Return `pad_state` and `border`. The configuration wins over the version's values."""
        given = {key: value for key in LEGACY_INPUTS if (value := getattr(policy, key)) is not None}
        if self.has_legacy_inputs is None and len(given) < len(LEGACY_INPUTS):
            raise ConfigError(
                "policy.checkpoint does not show its LeRobot version. If it was trained before "
                "0.5.0, set policy.pad_state = true and policy.border = -3; otherwise set "
                "policy.pad_state = false and policy.border = -1"
            )
        if not self.has_legacy_inputs:
            return given
        log.info("the checkpoint is from LeRobot before 0.5.0: using %s", LEGACY_INPUTS | given)
        return LEGACY_INPUTS | given

    def _reorder_joints(self, preset: Preset) -> Preset:
        """LeRobot saves no names for the state, which it takes to be in the actions' order."""
        names = flatten_names(self.config.action_feature_names or self.relative.action_names)
        order = match_joints(names, preset.joints)
        if list(order) == sorted(order):
            return preset
        if len(preset.observed) != len(order):
            raise ConfigError(
                f"policy.checkpoint: its action_feature_names ({', '.join(names)}) are not in the "
                "order of policy.robot, so the order of its state is unknown"
            )
        preset = preset._replace(
            joint_order=order,
            state=itemgetter(list(order)),
            state_names=tuple(preset.observed[index] for index in order),
        )
        log.info("the checkpoint's %s are %s", ", ".join(names), ", ".join(preset.model_joints))
        return preset

    def _require_sizes(self, preset: Preset, sizes: Sizes) -> None:
        config, width = self.config, sizes.action_width
        for key, stored, expected in (
            ("image_resolution", config.image_resolution, (sizes.image, sizes.image)),
            ("max_action_dim", config.max_action_dim, width),
            ("max_state_dim", config.max_state_dim if preset.pad_state else None, width),
        ):
            if stored not in (None, expected):
                raise ConfigError(f"policy.checkpoint: its {key} is {stored}; expected {expected}")
        counts = {STATE: len(preset.observed), ACTION: len(preset.joints)}
        for key, feature in (config.input_features | config.output_features).items():
            # A fine-tune may keep the padded width of its base model.
            if key in counts and feature.shape not in ((), (counts[key],), (width,)):
                raise ConfigError(
                    f"policy.robot needs {counts[key]} values of {key}, not {feature.shape}"
                )
            if feature.type == "VISUAL" and feature.shape and 3 not in feature.shape:
                raise ConfigError(f"policy.checkpoint: {key} has shape {feature.shape}, not RGB")

    def _require_tokenizer(self, policy: PolicyConfig) -> None:
        name = self.preprocessor.tokenizer.tokenizer_name
        if name in (None, "tokenizer"):  # the directory in which LeRobot saves a copy
            name = self.config.text_tokenizer_name
        if "paligemma" not in str(name).lower() and not policy.tokenizer:
            raise ConfigError(
                f"policy.checkpoint was trained with the tokenizer {name}: "
                "set policy.tokenizer to its SentencePiece file"
            )


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return None unless LeRobot wrote `directory`."""
    path = directory / CONFIG
    stored = read_json(path, dict[str, Any]) if path.exists() else {}
    if not stored.keys() & {"type", "chunk_size"}:
        if (directory / processors.PREPROCESSOR).exists():
            raise ConfigError(
                f"policy.checkpoint has {processors.PREPROCESSOR}, but not LeRobot's {CONFIG}"
            )
        return None
    for key, stock in STOCK.items():
        if stored.get(key, stock) != stock:
            raise ConfigError(f"policy.checkpoint is not a stock Pi05: its {key} is {stored[key]}")
    unused = {*STOCK, *UNUSED_FIELDS, *(key for key in stored if key.startswith(TRAINING_PREFIXES))}
    config = convert_fields(path, stored, Config, unused)
    if config.use_peft is False and peft.read_config(directory):
        raise ConfigError(
            f"policy.checkpoint has {peft.CONFIG}, but use_peft is false in {CONFIG}: set it to "
            "true to merge the adapter, or remove the adapter's files"
        )
    pre, post = processors.read_preprocessor(directory), processors.read_postprocessor(directory)
    relative = pre.relative or RelativeStep(
        bool(config.use_relative_actions),
        config.relative_exclude_joints,
        config.action_feature_names,
    )
    if post and post.absolute.enabled != relative.enabled:
        raise ConfigError(
            f"policy.checkpoint: relative actions are {'en' if relative.enabled else 'dis'}abled, "
            f"but absolute_actions_processor in {processors.POSTPROCESSOR} is not"
        )
    return Checkpoint(
        config,
        pre,
        relative if relative.enabled else RelativeStep(),  # a disabled step's names may be stale
        post.unnormalizer if post else pre.normalizer,
        pre.normalizer.read_feature_keys(directory),
        _detect_legacy_inputs(directory, stored),
    )


def _detect_legacy_inputs(directory: Path, stored: dict[str, Any]) -> bool | None:
    """Return whether a release before 0.5.0 saved `directory`, or None if the files do not show it.

    LeRobot stores no version number, but it writes every field that its release has.
    """
    if stored.get("use_relative_actions") is not None:
        return False
    if (directory / TRAIN_CONFIG).exists():  # 0.5.0 added this field
        return "cudnn_deterministic" not in read_json(directory / TRAIN_CONFIG, dict[str, Any])
    is_generated = "paligemma_variant" in stored  # every release writes it
    return True if is_generated and "use_peft" not in stored else None
