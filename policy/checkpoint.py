"""A checkpoint's folder, in any of the formats: its arrays, its settings and its statistics."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from policy.formats import lerobot, lora, openpi, orbax, peft, pytorch, state_dict
from policy.formats.files import read_json, reading
from policy.presets import robot_of
from policy.weights import is_stack
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError

SHIPPED = Path(__file__).parent / "shipped"
CARD, TOKENIZER, STAGE_COUNTS = "rtcore.json", "tokenizer.model", "stage_counts.json"
ASSETS, STATISTICS = "assets", "norm_stats.json"


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `rtcore train` stores beside the arrays, and openpi does not."""

    format_version: Literal[1, 2]
    origin: Literal["simulator"]
    robot: str
    horizon: int
    row_rate_hz: float
    delta_actions: bool
    prompt_slots: int = 0  # version 1, which is of a stock model
    tasks: dict[str, int] = {}  # version 2, of a staged one: the number of stages of each


class StatisticsFile[T](msgspec.Struct):
    norm_stats: T


class StoredArrays:
    """Under Orbax's names, with any LoRA factors merged in.

    It reads one array at a time, so that a large model is never in memory twice.
    """

    def __init__(self, checkpoint: Path, vision_heads: int | None = None) -> None:
        self._source = _source(checkpoint, vision_heads)
        self._factors = lora.factors(self._source.shapes)
        self._digests: dict[str, bytes] = {}
        merged = {factor for pair in self._factors.values() for factor in pair}
        self.shapes = {name: s for name, s in self._source.shapes.items() if name not in merged}

    def read(self, name: str) -> NDArray[Any]:
        (array,) = self._merged(name, self.shapes[name][0])
        return array

    def stream(self, name: str) -> Iterable[Any]:
        """As `read`, but a stack of matrices comes layer by layer."""
        if is_stack(name):
            return (layer for (layer,) in self._merged(name, 1))
        return self.read(name)

    def digest(self) -> str:
        """A hash of all the arrays that have been read."""
        return short_hash(b"".join(self._digests[name] for name in sorted(self._digests)))

    def _merged(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        parts = [self._blocks(part, rows) for part in (name, *self._factors.get(name, ()))]
        if isinstance(self._source, pytorch.Arrays) and name in self._source.adapted:
            self._digests[peft.WEIGHTS] = self._source.adapter_digest
            return map(np.add, parts[0], self._source.compute_update_blocks(name, rows))
        return map(partial(lora.merge, name), *parts) if name in self._factors else parts[0]

    def _blocks(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        """Hashed before any merge, whose rounding differs from host to host."""
        hashed = hashlib.sha256()
        with reading(name):
            for block in self._source.blocks(name, rows):
                hashed.update(block.view(np.uint8).data)
                self._digests[name] = hashed.digest()
                yield block


def folder_of(config: PolicyConfig) -> Path:
    return Path(config.checkpoint or SHIPPED).expanduser()


def read_card(checkpoint: Path) -> Card | None:
    return read_json(checkpoint / CARD, Card) if (checkpoint / CARD).exists() else None


def read_settings(checkpoint: Path) -> dict[str, Any]:
    """The keys of `[policy]` whose values the folder stores. An Orbax one from openpi has none."""
    if card := read_card(checkpoint):
        keys = "robot", "horizon", "row_rate_hz", "delta_actions"
        return {key: getattr(card, key) for key in keys}
    if saved := lerobot.read_checkpoint(checkpoint):
        return saved.settings
    return openpi.read_settings(checkpoint)


def read_stage_counts(checkpoint: Path) -> tuple[int, ...] | None:
    path = checkpoint / STAGE_COUNTS
    return read_json(path, tuple[int, ...]) if path.exists() else None


def asset_ids(checkpoint: Path) -> list[str]:
    assets = checkpoint / ASSETS
    found = (at for at, _, files in os.walk(assets, followlinks=True) if STATISTICS in files)
    return sorted(os.path.relpath(at, assets) for at in found)


def choose_asset(checkpoint: Path, asked: str | None, usual: str | None) -> str:
    """Unless `asked`, the robot's `usual` one, or else a lone one that is no other robot's."""
    assets, found = checkpoint / ASSETS, asset_ids(checkpoint)
    if not found:
        raise ConfigError(
            f"policy.checkpoint has no {assets}/ID/{STATISTICS}: "
            "copy the statistics that it was trained with there"
        )
    if (wanted := asked or usual) and wanted in found:
        return wanted
    if asked or len(found) > 1:
        raise ConfigError(f"policy.asset_id must be one of those in {assets}: {found}")
    if usual and (robot := robot_of(found[0])):
        raise ConfigError(
            f"{assets} has no statistics for {usual}, only those of another robot: set "
            f'policy.robot = "{robot}", or if it was trained on these, '
            f'policy.asset_id = "{found[0]}"'
        )
    return found[0]


def read_statistics[T](checkpoint: Path, asset_id: str, kind: type[T]) -> T:
    path = checkpoint / ASSETS / asset_id / STATISTICS
    return read_json(path, StatisticsFile[kind]).norm_stats  # type: ignore[valid-type]


def short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _source(checkpoint: Path, vision_heads: int | None) -> orbax.Arrays | pytorch.Arrays:
    if state_dict.find_weight_files(checkpoint) or peft.read_config(checkpoint):  # as in openpi
        return pytorch.Arrays(checkpoint, vision_heads)
    if (checkpoint / orbax.FOLDER).exists():
        return orbax.Arrays(checkpoint)
    raise ConfigError(
        f"policy.checkpoint: cannot read {checkpoint}: it must be a folder that holds "
        f"{orbax.FOLDER}/ or {state_dict.FILE}, which `rtcore fetch` can download"
    )
