"""What a checkpoint says of its model before an array is read, held against the configuration."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from policy import checkpoint, layout, presets, stages
from policy.formats import lerobot, openpi
from policy.presets import Preset
from policy.transforms import AnyStatistics, StagedStatistics
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError

BORDERS = (presets.BLACK, -3)
TEXT_KEYS = ("state_in_prompt", "pad_state", "tokenizer")
INPUT_KEYS = ("state_in_prompt", "pad_state", "border")  # which `Preset` has too
OWN_CHOICE = {"steps"}  # of the stored settings: any value of these suits the weights


class Outline(NamedTuple):
    """All the groups of a model agree on it."""

    sizes: layout.Sizes
    card: checkpoint.Card | None
    stage_counts: tuple[int, ...]
    settings: dict[str, Any]
    lerobot_checkpoint: lerobot.Checkpoint | None

    @classmethod
    def read(cls, config: PolicyConfig) -> "Outline":
        folder = checkpoint.folder_of(config)
        saved = lerobot.read_checkpoint(folder)  # first, as it best says why a model is rejected
        sizes = layout.sizes_of(checkpoint.StoredArrays(folder, config.vision_heads).shapes)
        card = checkpoint.read_card(folder)
        stored = tuple(card.tasks.values() if card else ()) or checkpoint.read_stage_counts(folder)
        given = stored if config.stage_counts is None else config.stage_counts
        counts = stages.counts_for(sizes, given)
        return cls(sizes, card, counts, checkpoint.read_settings(folder), saved)

    def preset(self, config: PolicyConfig) -> Preset:
        """The robot's, changed by what the folder stores, and then by the keys that are set."""
        self._require_agreement(config)
        given = {key: value for key in INPUT_KEYS if (value := getattr(config, key)) is not None}
        if given.get("border", presets.BLACK) not in BORDERS:
            raise ConfigError(f"policy.border is -1 or -3, not {config.border}")
        if card := self.card:
            preset = presets.preset(config.robot, card.horizon, card.delta_actions)
            preset = preset._replace(prompt_slots=card.prompt_slots, staged=bool(card.tasks))
        elif saved := self.lerobot_checkpoint:
            robot = presets.find_preset(config.robot, saved.relative.enabled)
            preset = saved.make_preset(robot, config, self.sizes)
        else:
            delta_actions = self.settings.get("delta_actions", config.delta_actions)
            preset = presets.preset(config.robot, config.horizon, delta_actions)
            given = {key: self.settings[key] for key in self.settings.keys() & INPUT_KEYS} | given
        if self.stage_counts:
            _require_staged(config, preset)
        return preset._replace(**given)

    def statistics(self, config: PolicyConfig, preset: Preset) -> AnyStatistics:
        folder = checkpoint.folder_of(config)
        statistics = self._stored_statistics(folder, config, preset)
        if isinstance(statistics, StagedStatistics):
            self._require_rows(statistics, preset.horizon, folder)
        for kind, scale, names in (
            ("state values", statistics.state, preset.observed),
            ("joints", statistics.actions, preset.joints),
        ):
            if min(scale.width, self.sizes.action_width) < len(names):
                raise ConfigError(
                    f"policy.robot has {len(names)} {kind}, which {folder} does not cover"
                )
        return statistics

    def _require_agreement(self, config: PolicyConfig) -> None:
        problems = [
            f"policy.{key} is {json.dumps(ours)}, but the checkpoint has {json.dumps(theirs)}: "
            f"set policy.{key} = {json.dumps(theirs)}"
            for key, theirs in (self.settings | {"vision_heads": self.sizes.vision_heads}).items()
            if key not in OWN_CHOICE and (ours := getattr(config, key)) not in (None, theirs)
        ]
        if problems:
            raise ConfigError("; ".join(problems))

    def _stored_statistics(
        self, folder: Path, config: PolicyConfig, preset: Preset
    ) -> AnyStatistics:
        """A LeRobot folder that has none of its own may be given openpi's, in `assets/`."""
        saved, normalization = self.lerobot_checkpoint, config.normalization
        if saved:
            if not config.asset_id and (saved.dataset_keys or not checkpoint.asset_ids(folder)):
                _reject_normalization(config, "the checkpoint stores its normalization_mapping")
                return saved.read_statistics(folder, preset)
            normalization = normalization or saved.get_openpi_normalization()
        chosen = checkpoint.choose_asset(folder, config.asset_id, preset.asset_id)
        if self.stage_counts:
            _reject_normalization(config, "a model with tasks always uses z-scores")
            return checkpoint.read_statistics(folder, chosen, StagedStatistics)
        stored = checkpoint.read_statistics(folder, chosen, openpi.StoredStatistics)
        return stored.select(normalization)

    def _require_rows(self, statistics: StagedStatistics, horizon: int, folder: Path) -> None:
        actions, size = statistics.actions, horizon * self.sizes.action_width
        factor = actions.cholesky or ()
        fits = {len(factor), *map(len, factor)} == {size} or (self.card and not factor)
        if (rows := len(actions.mean)) != horizon:
            raise ConfigError(
                f"policy.horizon is {horizon}, but {folder} has statistics for {rows}"
            )
        if len(actions.std) != rows or not fits:
            raise ConfigError(
                f"policy.checkpoint: the statistics in {folder} need {rows} rows of "
                f"per_timestamp_std and an action_correlation_cholesky of {size} x {size}"
            )


def _reject_normalization(config: PolicyConfig, reason: str) -> None:
    if config.normalization:
        raise ConfigError(f"policy.normalization is set, but {reason}")


def _require_staged(config: PolicyConfig, preset: Preset) -> None:
    if not preset.staged:
        raise ConfigError(
            f"policy.robot is {config.robot}, but a model with tasks and stages needs r1pro"
        )
    for key in TEXT_KEYS:
        if getattr(config, key) is not None:
            raise ConfigError(f"policy.{key} is set, but a model with tasks reads no text")
