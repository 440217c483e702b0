"""Reads a dataset's images, from videos or from image files."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from io import BytesIO
from pathlib import Path

import av
from av.container import InputContainer

from rtcore.arrays import Pixels
from rtcore.errors import ConfigError
from rtcore.recording.mp4 import pixels_of

# FFmpeg detects the format among these. Others, such as playlists, could open further files.
VIDEO_OPTIONS = {"format_whitelist": "mp4,matroska,avi"}
IMAGE_OPTIONS = {"format_whitelist": "png_pipe,jpeg_pipe,webp_pipe,tiff_pipe,bmp_pipe"}


def read_frames(path: Path, times_s: Iterable[float], fps: float) -> Iterator[Pixels]:
    """Yield the frame nearest to each of `times_s`, which must be within half a frame period."""
    with path.open("rb") as file, av.open(file, "r", options=VIDEO_OPTIONS) as container:
        for time_s in times_s:
            frames = _decode_around(container, time_s, fps)
            offset_s = min(frames, key=abs, default=math.inf)
            if abs(offset_s) > 0.5 / fps:
                raise ConfigError(f"{path} has no frame at {time_s:.3f} s")
            yield pixels_of(frames[offset_s])


def decode_image(data: bytes) -> Pixels:
    with av.open(BytesIO(data), "r", options=IMAGE_OPTIONS) as container:
        (frame,) = container.decode(video=0)
        return pixels_of(frame)


def _decode_around(
    container: InputContainer, time_s: float, fps: float
) -> dict[float, av.VideoFrame]:
    """Return the frames on either side of `time_s`, where they exist, by their offset from it.

    In an open GOP, as HEVC has by default, the frames just before a keyframe cannot be decoded
    after a seek to it. The seek is then repeated from earlier.
    """
    margin_s = 0.5 / fps
    while True:
        seek_s = time_s - margin_s
        container.seek(round(max(seek_s, 0) * av.time_base))
        frames: deque[tuple[float, av.VideoFrame]] = deque(maxlen=2)
        for frame in container.decode(video=0):
            if frame.time is not None:
                frames.append((frame.time - time_s, frame))
                if frame.time >= time_s:
                    break
        if seek_s <= 0 or any(offset_s <= 0 for offset_s, _ in frames):
            return dict(frames)
        margin_s *= 4
