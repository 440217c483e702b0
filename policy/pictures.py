"""From the cameras' images to what fills the model's image slots."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from numpy.typing import ArrayLike, NDArray

from policy.presets import BLACK, CAMERAS, Preset
from policy.resizing import resize_antialiased
from rtcore.images import fit_floats, fit_image

Images = Sequence[ArrayLike | None]

_resizers = ThreadPoolExecutor(3, "resize")  # Pillow and NumPy let go of the GIL


def pictures(images: Images, preset: Preset, side: int) -> dict[str, NDArray[Any]]:
    """By camera, in the model's order, without those that are masked. Black is 0 and white 255."""

    def fit(image: ArrayLike) -> NDArray[Any]:
        if preset.antialias and preset.border == BLACK:
            return fit_image(image, side, resize_antialiased)
        resize = resize_antialiased if preset.antialias else None
        return fit_floats(image, side, (preset.border + 1) / 2 * 255, resize)

    shown = _shown(images, preset)
    return dict(zip(shown, _resizers.map(fit, shown.values()), strict=True))


def _shown(images: Images, preset: Preset) -> dict[str, ArrayLike]:
    """A preset with fewer cameras may still be given all three slots."""
    by_slot = len(images) == len(CAMERAS) and set(preset.cameras) < set(CAMERAS)
    names = CAMERAS if by_slot else preset.cameras
    given = dict(zip(names, images, strict=False))
    shown = {
        name: image
        for name in preset.slots or preset.cameras
        if (image := given.get(name)) is not None
    }
    lacking = set(preset.cameras) - given.keys() - set(preset.optional)
    if lacking or not shown or any(image is not None for image in images[len(names) :]):
        raise ValueError(f"expected images from {', '.join(preset.cameras)}")
    return shown
