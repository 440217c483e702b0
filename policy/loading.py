"""Makes a `Pi05` from one checkpoint, or from one for each group of tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import jax
import msgspec
from msgspec.structs import replace

from policy import checkpoint, device, prompt
from policy.groups import Group, Groups, Loaded
from policy.kernel_selection import Workload, select_engine
from policy.outline import Outline
from policy.parameters import Parameters
from policy.pi05 import Pi05
from policy.presets import Preset
from rtcore.config import Normalization, PolicyConfig
from rtcore.errors import ConfigError
from rtcore.wire import Model


def load(
    checkpoint_dir: str | PathLike[str],
    robot: str = "yam",
    tokenizer: str | PathLike[str] | None = None,
    dtype: str | None = None,
    *,
    steps: int | None = None,
    horizon: int | None = None,
    delta_actions: bool | None = None,
    normalization: Normalization | None = None,
    asset_id: str | None = None,
    vision_heads: int | None = None,
    state_in_prompt: bool | None = None,
    pad_state: bool | None = None,
    border: float | None = None,
    stage_counts: Sequence[int] | None = None,
    task_checkpoints: Mapping[str, Sequence[int]] | None = None,
    kernels: str = "auto",
) -> Pi05:
    """Sizes come from the arrays, and what the folder does not store from the `robot` preset.

    `tokenizer` defaults to the checkpoint's `tokenizer.model`, and `dtype` to bfloat16, or to
    float32 for a small model on a CPU. `task_checkpoints` maps other folders to their tasks.
    `kernels` is `auto`, `fused` or `portable`, as `policy.kernels`.
    """
    folder = Path(checkpoint_dir).expanduser()
    given: dict[str, Any] = {
        "checkpoint": fspath(folder),
        "robot": robot,
        "tokenizer": tokenizer and fspath(tokenizer),
        "dtype": dtype,
        "steps": steps or None,
        "horizon": horizon or None,
        "delta_actions": delta_actions,
        "normalization": normalization,
        "asset_id": asset_id,
        "vision_heads": vision_heads,
        "state_in_prompt": state_in_prompt,
        "pad_state": pad_state,
        "border": border,
        "stage_counts": stage_counts,
        "task_checkpoints": task_checkpoints,
        "kernels": kernels,
    }
    keys = checkpoint.read_settings(folder) | {k: v for k, v in given.items() if v is not None}
    config = PolicyConfig(**keys)
    return _assemble(config, Outline.read(config), Workload())


def load_configured(config: PolicyConfig, workload: Workload | None = None) -> Pi05:
    """Without a `workload` to check the fused kernels on, the model uses the portable ones."""
    outline = Outline.read(config)
    stored_steps = outline.settings.get("steps", config.steps)
    if config.steps == PolicyConfig().steps != stored_steps:
        raise ConfigError(
            f"policy.steps has its default {config.steps}, but the checkpoint's "
            f"num_inference_steps is {stored_steps}: set policy.steps = {stored_steps}"
        )
    device.refuse_fallback(outline.sizes, config.device)
    return _assemble(config, outline, workload)


def _assemble(config: PolicyConfig, outline: Outline, workload: Workload | None) -> Pi05:
    sizes, card, counts = outline.sizes, outline.card, outline.stage_counts
    dtype, preset = device.precision(config.dtype, sizes), outline.preset(config)
    pieces = b"" if counts else _read_tokenizer(config)
    tokenize = None if counts else prompt.sentencepiece(pieces, sizes.vocabulary)

    def group(folder: str, tasks: Sequence[int] = ()) -> Group:
        own = replace(config, checkpoint=folder)
        return Group(folder, partial(_read, own, outline, preset, dtype), tuple(tasks))

    _require_alike(config, outline)
    engine = select_engine(config, sizes, preset, workload)  # while the GPU's memory is free
    others = [group(folder, tasks) for folder, tasks in config.task_checkpoints.items()]
    groups = Groups(group(str(checkpoint.folder_of(config))), others)
    model = Model(
        *groups.hashes,
        tokenizer=checkpoint.short_hash(pieces or msgspec.json.encode(counts)),
        precision=dtype,
        device=jax.devices()[0].device_kind,
        origin=card.origin if card else "checkpoint",
    )
    names = tuple(card.tasks if card else ())
    return Pi05(sizes, groups, tokenize, counts, preset, config.steps, model, names, engine)


def _read(config: PolicyConfig, outline: Outline, preset: Preset, dtype: str) -> Loaded:
    statistics, sizes = outline.statistics(config, preset), outline.sizes
    arrays = checkpoint.StoredArrays(checkpoint.folder_of(config), sizes.vision_heads)
    parameters = Parameters.read(arrays.stream, sizes, statistics, dtype, config.steps)
    hashes = arrays.digest(), checkpoint.short_hash(msgspec.json.encode(statistics))
    return Loaded(parameters, statistics, hashes)


def _read_tokenizer(config: PolicyConfig) -> bytes:
    path = config.tokenizer or checkpoint.folder_of(config) / checkpoint.TOKENIZER
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(
            f"policy.tokenizer must name a SentencePiece file, as `rtcore fetch` gets: {error}"
        ) from error


def _require_alike(config: PolicyConfig, outline: Outline) -> None:
    """Each task has one folder, and each folder the outline of `policy.checkpoint`."""
    key, known = "policy.task_checkpoints", len(outline.stage_counts)
    named = Counter(task for tasks in config.task_checkpoints.values() for task in set(tasks))
    for task, times in named.items():
        if times > 1:
            raise ConfigError(f"{key} gives task {task} to {times} folders")
        if known and task not in range(known):
            raise ConfigError(f"{key} names task {task}, but the model knows 0 to {known - 1}")
    for folder in config.task_checkpoints:
        try:
            theirs = Outline.read(replace(config, checkpoint=folder))
        except ConfigError as error:
            raise ConfigError(f"{key}: {str(error).removeprefix('policy.checkpoint: ')}") from error
        for part, ours, other in zip(Outline._fields, outline, theirs, strict=True):
            if ours != other:
                raise ConfigError(f"{key}: {folder} and policy.checkpoint differ in their {part}")
