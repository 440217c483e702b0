"""A model for timing, and for comparing precisions. It needs no files, and gives noise."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from policy import device, layout, presets, stages, weights
from policy.groups import Group, Groups, Loaded
from policy.kernel_selection import Workload, select_engine
from policy.parameters import Parameters
from policy.pi05 import EXAMPLE_TOKEN_COUNT, Pi05
from policy.transforms import Moments, Quantiles, RowMoments, StagedStatistics, Statistics
from rtcore.config import PolicyConfig
from rtcore.wire import Model


def load_random(
    config: PolicyConfig, sizes: layout.Sizes, workload: Workload | None = None
) -> Pi05:
    """It is staged if the robot's may be."""
    dtype = device.precision(config.dtype, sizes)
    preset = presets.preset(config.robot, config.horizon, config.delta_actions)
    counts = (config.stage_counts or stages.COUNTS_2025) if preset.staged else ()
    sizes = stages.sized_for(sizes, counts) if counts else sizes
    engine = select_engine(config, sizes, preset, workload, random_weights=True)
    read, statistics = _reader(layout.shapes(sizes), dtype), _unit_statistics(sizes, preset)
    parameters = Parameters.read(read, sizes, statistics, dtype, config.steps)
    groups = Groups(Group("random", lambda: Loaded(parameters, statistics, ("random", "none"))))
    tokenize = None if counts else lambda *_: list(range(EXAMPLE_TOKEN_COUNT))
    model = Model(*groups.hashes, "none", dtype, jax.devices()[0].device_kind, "random")
    return Pi05(sizes, groups, tokenize, counts, preset, config.steps, model, engine=engine)


def _reader(shapes: Mapping[str, layout.Shape], dtype: str) -> weights.Read:
    """The same numbers in any `dtype`, up to its rounding of the matrices."""
    # One block, repeated: drawing three billion numbers would take longer than the timing.
    block = 0.02 * np.random.default_rng(0).standard_normal(1_000_003, np.float32)

    def read(name: str) -> Iterable[Any]:
        size = math.prod(shapes[name])
        values = np.roll(block, sum(name.encode()))[:size]
        if name.startswith(layout.IMG) and name.endswith("scale"):
            values += 1  # these and the gates let the signal through, as trained ones do
        elif name.endswith("norm_1/Dense_0/bias"):
            values += 0.5
        elif name.endswith(("einsum", "/w", "linear", layout.EMBEDDING)):
            values = values.astype(jnp.dtype(dtype))
        if weights.is_stack(name):
            layers, *shape = shapes[name]
            return (np.resize(np.roll(values, -i * size // layers), shape) for i in range(layers))
        return np.resize(values, shapes[name])

    return read


def _unit_statistics(sizes: layout.Sizes, preset: presets.Preset) -> Statistics | StagedStatistics:
    """They leave states, actions and noise as they are."""
    joints, rows = max(len(preset.joints), len(preset.observed)), preset.horizon
    zeros, ones = (0.0,) * joints, (1.0,) * joints
    if not sizes.tasks:
        unit = Quantiles((-1.0,) * joints, ones)
        return Statistics(unit, unit)
    identity = tuple(map(tuple, np.eye(rows * sizes.action_width).tolist()))
    actions = RowMoments((zeros,) * rows, (ones,) * rows, identity)
    return StagedStatistics(Moments(zeros, ones), actions)
