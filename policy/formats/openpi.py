"""What an openpi checkpoint stores beside its arrays: its statistics, and some settings."""

import itertools
import pickletools
import zipfile
from pathlib import Path
from typing import Any

from msgspec import Struct

from policy.formats.files import read_json, reading
from policy.formats.state_dict import find_weight_files
from policy.transforms import Moments, Quantiles, Statistics, ZScoreStatistics
from rtcore.config import Normalization, Rows
from rtcore.errors import ConfigError

CONFIG, METADATA = "config.json", "metadata.pt"
# From a field of the training configuration to its key in `[policy]`.
METADATA_KEYS = {
    "action_horizon": "horizon",
    "discrete_state_input": "state_in_prompt",
    "use_delta_joint_actions": "delta_actions",
}
BOOLEAN_OPCODES = {"NEWTRUE": True, "NEWFALSE": False}


class Export(Struct, frozen=True, forbid_unknown_fields=True):
    """The `config.json` of a conversion to PyTorch. The arrays show the sizes and the precision."""

    action_horizon: Rows | None = None
    action_dim: int | None = None
    paligemma_variant: str = ""
    action_expert_variant: str = ""
    precision: str = ""


class FeatureStatistics(Struct):
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    q01: tuple[float, ...] | None = None
    q99: tuple[float, ...] | None = None


class StoredStatistics(Struct, frozen=True, forbid_unknown_fields=True):
    state: FeatureStatistics
    actions: FeatureStatistics

    def select(self, normalization: Normalization | None) -> Statistics | ZScoreStatistics:
        """Default to quantiles, as openpi does for Pi05, unless none are stored."""
        has_quantiles = any(part.q01 or part.q99 for part in (self.state, self.actions))
        match normalization or ("quantile" if has_quantiles else "zscore"):
            case "quantile":
                return Statistics(*(Quantiles(*x) for x in self._get_fields("q01", "q99")))
            case "zscore":
                return ZScoreStatistics(*(Moments(*x) for x in self._get_fields("mean", "std")))
        raise ConfigError(f"policy.normalization is quantile or zscore, not {normalization!r}")

    def _get_fields(self, *fields: str) -> list[list[tuple[float, ...]]]:
        """Return `fields` for the state, and then for the actions."""
        parts = {"state": self.state, "actions": self.actions}
        for (name, part), field in itertools.product(parts.items(), fields):
            if getattr(part, field) is None:
                raise ConfigError(
                    f"policy.checkpoint: norm_stats.json has no {name}.{field}; "
                    "check policy.normalization"
                )
        return [[getattr(part, field) for field in fields] for part in parts.values()]


def read_settings(checkpoint: Path) -> dict[str, Any]:
    """Return the keys of `[policy]` that a PyTorch checkpoint stores. An Orbax one has none."""
    settings = _read_metadata(checkpoint / METADATA) if (checkpoint / METADATA).exists() else {}
    if not (checkpoint / CONFIG).exists():
        return settings
    export = read_json(checkpoint / CONFIG, Export)
    for variant in (export.paligemma_variant, export.action_expert_variant):
        if variant.endswith("_lora") and find_weight_files(checkpoint):
            raise ConfigError(
                f"policy.checkpoint: {CONFIG} has the variant {variant}, and openpi's conversion "
                "to PyTorch drops LoRA factors. Use the original params/, or if you merged the "
                f"factors, remove _lora from {CONFIG}"
            )
    return settings | ({"horizon": export.action_horizon} if export.action_horizon else {})


def _read_metadata(path: Path) -> dict[str, Any]:
    """Scan the opcodes of the pickle that `train_pytorch.py` saved. Nothing is unpickled."""
    with reading(path), zipfile.ZipFile(path) as archive:
        data = b"".join(archive.read(n) for n in archive.namelist() if n.endswith("/data.pkl"))
        values = [
            BOOLEAN_OPCODES.get(opcode.name, argument if "GET" not in opcode.name else None)
            for opcode, argument, _ in pickletools.genops(data)
            if not opcode.name.endswith("PUT")
        ]
    return {
        METADATA_KEYS[key]: value
        for key, value in itertools.pairwise(values)
        if key in METADATA_KEYS and isinstance(value, int)
    }
