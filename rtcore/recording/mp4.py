"""Pictures into an MP4 file, and out of a decoded frame."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Final

import av
import numpy as np

from rtcore.arrays import Pixels

CODEC: Final = "h264"
PIXEL_FORMAT = "yuv420p"


class Mp4Writer:
    """`options` are the encoder's. The file is whole once it is closed."""

    def __init__(
        self, file: Path | BinaryIO, fps: int, height: int, width: int, options: Mapping[str, str]
    ) -> None:
        self._container = av.open(file, "w", "mp4")
        self._stream = self._container.add_stream(
            CODEC, fps, dict(options), width=width, height=height, pix_fmt=PIXEL_FORMAT
        )

    def add(self, pixels: Pixels) -> None:
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())


def pixels_of(frame: av.VideoFrame) -> Pixels:
    return np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
