"""From a camera's picture to a model's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from rtcore.arrays import Pixels, as_rgb

type Resize = Callable[[Pixels, int, int], Pixels]  # (pixels, height, width)


def resize_with_pillow(pixels: Pixels, height: int, width: int) -> Pixels:
    """As openpi scales: by Pillow's bilinear filter, which anti-aliases."""
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def fit_image(image: ArrayLike, size: int, resize: Resize = resize_with_pillow) -> Pixels:
    """Scale to fit a square and centre on black. Takes HWC or CHW, uint8 or floats in 0..1."""
    pixels = as_rgb(image).astype(np.uint8, copy=False)
    return _centred(resize(pixels, *_sides(pixels, size)), np.zeros((size, size, 3), np.uint8))


def fit_floats(
    image: ArrayLike, size: int, border: float, resize: Resize | None
) -> NDArray[np.float32]:
    """The same on any border, which may be darker than black. White is still 255.

    If `resize` is None, the image is sampled without anti-aliasing.
    """
    pixels = as_rgb(image)
    if resize is None:
        scaled = _sampled(pixels, size)
    else:
        scaled = resize(pixels.astype(np.uint8, copy=False), *_sides(pixels, size))
    return _centred(scaled, np.full((size, size, 3), border, np.float32))


def _sides(pixels: NDArray[Any], size: int) -> list[int]:
    ratio = max(pixels.shape[:2]) / size
    return [max(1, int(side / ratio)) for side in pixels.shape[:2]]


def _sampled(pixels: NDArray[Any], size: int) -> NDArray[Any]:
    """As LeRobot scales: between the four nearest pixels alone, and without rounding."""
    for side in _sides(pixels, size):
        last = len(pixels) - 1
        centres = ((np.arange(side) + 0.5) * len(pixels) / side - 0.5).clip(0, last)
        before, share = centres.astype(int), (centres % 1).astype(np.float32)[:, None, None]
        after = np.minimum(before + 1, last)
        rows = pixels[before] * (1 - share) + pixels[after] * share
        pixels = rows.swapaxes(0, 1)
    return pixels


def _centred(pixels: NDArray[Any], square: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    top, left = (len(square) - height) // 2, (len(square) - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square
