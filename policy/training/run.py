"""A training run that saves as it goes, and goes on from its last save."""

import hashlib
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import orbax.checkpoint as orbax
from tqdm import tqdm

from policy import checkpoint, presets, prompt, stages
from policy.device import get_cache_directory
from policy.layout import Sizes
from policy.loading import load_configured
from policy.training import dataset
from policy.training.learner import Arrays, Learner, Progress
from policy.transforms import StagedStatistics
from rtcore.config import Config, PolicyConfig
from rtcore.errors import ConfigError
from rtcore.samples import Samples
from rtcore.stored import write_whole

SIZES = Sizes(
    patch=16, vision_layers=1, vision_width=96, vision_mlp=192, vision_heads=2,
    layers=3, heads=4, head=24,
    language_width=96, language_mlp=192, expert_width=96, expert_mlp=192,
    vocabulary=prompt.BINS, advantage=True, progress=True,
)  # fmt: skip
BATCH = 32
SAVE_EVERY = 1000


class Start(NamedTuple):
    sizes: Sizes
    arrays: Arrays
    statistics: StagedStatistics


def make_resume_directory(recipe: object) -> Path:
    """Return the cache directory for an unfinished run. It is the same for an equal `recipe`."""
    digest = hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:16]
    (directory := get_cache_directory() / f"train-{digest}").mkdir(parents=True, exist_ok=True)
    return directory


def starting_point(config: PolicyConfig, tasks: dict[str, int]) -> Start:
    """The checkpoint that is to be fine-tuned."""
    pi = load_configured(config)
    statistics, counts = pi.groups.loaded.statistics, zip(pi.tasks, pi.stage_counts, strict=False)
    if list(counts) != list(tasks.items()) or not isinstance(statistics, StagedStatistics):
        raise ConfigError("policy.checkpoint: only one that knows the panel's tasks is fine-tuned")
    stored = checkpoint.StoredArrays(checkpoint.folder_of(config))
    return Start(
        pi.sizes, {name: jnp.array(stored.read(name)) for name in stored.shapes}, statistics
    )


def train(
    config: Config,
    tasks: dict[str, int],
    samples: Samples,
    steps: int,
    folder: Path,
    state_path: Path,
    start: Start | None = None,
) -> float:
    """Write a checkpoint to `folder`. Returns the loss, averaged over the last steps.

    `tasks` gives each one's number of stages. The run saves to `state_path`, and resumes from it.
    """
    settings, counts = config.policy, list(tasks.values())
    preset = presets.preset(settings.robot, settings.horizon, settings.delta_actions)
    shaped = SIZES._replace(image=samples["images"].shape[-2], action_width=len(preset.joints))
    sizes, arrays, statistics = start or (
        stages.sized_for(shaped, counts),
        None,
        dataset.measure(samples, preset),
    )
    assets = folder / checkpoint.ASSETS / settings.robot
    assets.mkdir(parents=True, exist_ok=True)
    _write_json(assets / checkpoint.STATISTICS, checkpoint.StatisticsFile(statistics))
    trained_for = settings.robot, preset.horizon, settings.row_rate_hz, any(preset.deltas)
    _write_json(
        folder / checkpoint.CARD, checkpoint.Card(2, "simulator", *trained_for, tasks=tasks)
    )
    examples = dataset.prepare(samples, preset, statistics, counts)
    learner = Learner(sizes, steps, arrays)
    progress, loss = _fit(learner, examples, steps, config.run.seed, state_path)
    parameters = {"params": _nested(learner.stored(progress.arrays))}
    orbax.PyTreeCheckpointer().save(folder.resolve() / "params", parameters)
    (folder / "params/commit_success.txt").unlink(missing_ok=True)  # it contains `folder`'s path
    return loss


def _fit(
    learner: Learner, examples: dataset.Examples, steps: int, seed: int, state_path: Path
) -> tuple[Progress, float]:
    progress = learner.begin(np.random.default_rng(seed))
    if state_path.exists():
        progress = jax.tree.unflatten(jax.tree.structure(progress), np.load(state_path).values())
    first, average = int(progress.step), float("nan")
    bar = tqdm(range(first, steps), "training", steps, initial=first, unit="step", mininterval=2)
    for step in bar:
        chosen = np.random.default_rng([seed, step]).integers(len(examples.chunks), size=BATCH)
        batch = jax.tree.map(lambda part, chosen=chosen: part[chosen], examples)
        progress, loss = learner.step(progress, batch, seed, step >= learner.first_flow_step)
        afresh = step in (first, learner.first_flow_step)
        average = float(loss) if afresh else 0.99 * average + 0.01 * float(loss)
        bar.set_postfix(loss=f"{average:.4f}", refresh=False)
        if (step + 1) % SAVE_EVERY == 0 and step + 1 < steps:
            _save_progress(progress, state_path)
    return progress, average


def _save_progress(progress: Progress, path: Path) -> None:
    np.savez(data := BytesIO(), *jax.tree.leaves(progress))
    write_whole(path, data.getvalue())


def _nested(arrays: Arrays) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *branches, leaf = name.split("/")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = np.asarray(array)
    return tree


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
