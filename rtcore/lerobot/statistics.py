"""The figures by which a policy normalises each feature."""

from collections.abc import Mapping

import numpy as np

from rtcore.arrays import Pixels

PERCENTILES = (1, 10, 50, 90, 99)
SAMPLED_SIDE = 64

Figures = dict[str, list[object]]


def count_levels(pixels: Pixels) -> np.ndarray:
    """A histogram `[256, 3]` of some of its pixels, which can be added to those of others."""
    stride = max(min(pixels.shape[:2]) // SAMPLED_SIDE, 1)
    channels = pixels[::stride, ::stride].reshape(-1, 3).T
    return np.column_stack([np.bincount(channel, minlength=256) for channel in channels])


def describe(
    columns: Mapping[str, np.ndarray], histograms: Mapping[str, np.ndarray]
) -> dict[str, Figures]:
    """Each figure has a value for each joint, or `[3, 1, 1]` for a camera's levels from 0 to 1."""
    frames = len(columns["index"])
    levels = np.tile(np.arange(256)[:, None, None, None] / 255, (1, 3, 1, 1))
    numbers = {
        key: _figures(values.reshape(frames, -1).astype(np.float64), None)
        for key, values in columns.items()
    }
    cameras = {key: _figures(levels, counts[..., None, None]) for key, counts in histograms.items()}
    return {key: figures | {"count": [frames]} for key, figures in (numbers | cameras).items()}


def _figures(values: np.ndarray, weights: np.ndarray | None) -> Figures:
    mean = np.average(values, 0, weights)
    seen = np.True_ if weights is None else weights > 0
    quantiles = np.percentile(values, PERCENTILES, 0, method="inverted_cdf", weights=weights)
    figures = {
        "min": values.min(0, where=seen, initial=np.inf),
        "max": values.max(0, where=seen, initial=-np.inf),
        "mean": mean,
        "std": np.sqrt(np.average((values - mean) ** 2, 0, weights)),
    } | {f"q{percent:02}": q for percent, q in zip(PERCENTILES, quantiles, strict=True)}
    return {name: figure.tolist() for name, figure in figures.items()}
