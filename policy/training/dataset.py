"""Samples, passed through the same transforms as requests are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from policy import stages
from policy.presets import Preset
from policy.prompt import state_tokens
from policy.transforms import Moments, RowMoments, StagedStatistics
from rtcore.arrays import Floats
from rtcore.samples import Samples

NARROWEST_RANGE = 0.5  # or a joint that hardly moves would be all noise to the model
OPEN_ABOVE = 0.6


class Examples(NamedTuple):
    """Samples as the model sees them, with a leading axis on everything."""

    images: Any
    tokens: Any
    place: stages.Place
    chunks: Any
    opened: Any  # for each row and gripper
    stage: Any
    progress: Any
    good: Any


def measure(samples: Samples, preset: Preset) -> StagedStatistics:
    """They map the 1st and 99th percentiles to -1 and 1, alike for all rows. The noise is white."""
    state, actions = _moments(samples["state"]), _moments(_offsets(samples, preset))
    rows = RowMoments((actions.mean,) * preset.horizon, (actions.std,) * preset.horizon)
    return StagedStatistics(state, rows)


def prepare(
    samples: Samples, preset: Preset, statistics: StagedStatistics, counts: Sequence[int]
) -> Examples:
    states = map(statistics.state.normalise, samples["state"])
    places = [stages.place(counts, *pair) for pair in samples[["task", "belief"]].tolist()]
    return Examples(
        samples["images"],
        np.array([state_tokens(state, len(state)) for state in states], np.int32),
        stages.Place._make(map(np.array, zip(*places, strict=True))),
        statistics.actions.normalise(_offsets(samples, preset)).astype(np.float32),
        samples["actions"][..., ["gripper" in joint for joint in preset.joints]] > OPEN_ABOVE,
        samples["stage"],
        samples["progress"],
        samples["good"],
    )


def _offsets(samples: Samples, preset: Preset) -> Floats:
    return np.asarray(samples["actions"] - (samples["state"] * preset.deltas)[:, None])


def _moments(values: Floats) -> Moments:
    low, high = np.percentile(values.reshape(-1, values.shape[-1]), (1, 99), axis=0)
    half = np.maximum(high - low, NARROWEST_RANGE) / 2
    return Moments(tuple(((low + high) / 2).tolist()), tuple(half.tolist()))
