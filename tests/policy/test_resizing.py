import numpy as np
import pytest
from PIL import Image

from policy.resizing import COMPILED_SHAPES, resize_antialiased
from rtcore.images import fit_image


@pytest.mark.parametrize("shape", COMPILED_SHAPES)
def test_the_compiled_resize_gives_pillows_pixels(shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    pixels[:40], pixels[-40:] = 255, 0
    height = shape[0] * 224 // shape[1]
    expected = Image.fromarray(pixels).resize((224, height), Image.Resampling.BILINEAR)
    top = (224 - height) // 2
    assert np.array_equal(fit_image(pixels, 224, resize_antialiased)[top : top + height], expected)
