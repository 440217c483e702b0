"""The arrays that pass between modules: their names, and two conversions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]  # RGB, [..., height, width, 3]


def resampled(times: Floats, rows: Floats, at: Floats) -> Floats:
    """Linearly between the rows, and level beyond the first and the last."""
    return np.column_stack([np.interp(at, times, column) for column in rows.T])


def as_rgb(image: ArrayLike) -> NDArray[Any]:
    """From HWC or CHW, uint8 or floats in 0..1, to HWC with white at 255. Floats stay floats."""
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[0] == 3 != pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 3 and pixels.size:
        if pixels.dtype == np.uint8:
            return pixels
        if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
            return np.asarray(pixels * 255)
    raise ValueError(
        f"an image is RGB, as uint8 or floats in 0..1, not {pixels.dtype} {pixels.shape}"
    )
