"""Encodes each camera as H.264: at once, or on a thread for a caller that cannot wait."""

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from queue import Full, Queue
from threading import Thread

import av

from rtcore import records
from rtcore.errors import Fault
from rtcore.robot import Picture

BACKLOG = 16
# No look-ahead, so that each picture gives its packet at once and a crash loses none.
OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}
SEQUENCE_PARAMETER_SET = b"\0\0\0\1\x67"  # its start code and NAL header


def is_key_frame(video: records.Video) -> bool:
    """The encoder repeats the sequence parameter set at the start of each key frame."""
    return video.h264.startswith(SEQUENCE_PARAMETER_SET)


class H264:
    """A stream for each camera, with a key frame at least every `rate_hz` pictures."""

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz = rate_hz
        self._codecs: dict[str, av.VideoCodecContext] = {}
        self._last_s: dict[str, float] = {}

    def encode(self, picture: Picture) -> records.Video:
        camera, time_s, pixels = picture
        if camera not in self._codecs:
            self._codecs[camera] = self._open(*pixels.shape[:2])
        packets = self._codecs[camera].encode(av.VideoFrame.from_ndarray(pixels, "rgb24"))
        periods = round((time_s - self._last_s.get(camera, time_s)) * self._rate_hz)
        self._last_s[camera] = time_s
        return records.Video(time_s, camera, max(periods - 1, 0), b"".join(map(bytes, packets)))

    def _open(self, height: int, width: int) -> av.VideoCodecContext:
        codec = av.CodecContext.create("libx264", "w")
        codec.height, codec.width = height + height % 2, width + width % 2
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, self._rate_hz)
        codec.gop_size, codec.thread_count, codec.options = self._rate_hz, 1, dict(OPTIONS)
        return codec


class VideoEncoder:
    """Drops pictures rather than fall behind."""

    def __init__(self, rate_hz: int, record: Callable[[records.Video], None]) -> None:
        self._h264, self._record = H264(rate_hz), record
        self._failure: Exception | None = None
        self._queue: Queue[Picture | None] = Queue(BACKLOG)
        self._thread = Thread(target=self._run, name="video", daemon=True)
        self._thread.start()

    def add(self, picture: Picture) -> None:
        with suppress(Full):  # it shows as a gap in time, like a picture that the camera lost
            self._queue.put_nowait(picture)

    def check(self) -> None:
        """Raises once if encoding has failed."""
        if failure := self._failure:
            self._failure = None
            raise Fault(f"cannot encode video: {failure}")

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        pictures = iter(self._queue.get, None)
        try:
            for picture in pictures:
                self._record(self._h264.encode(picture))
        except Exception as error:
            self._failure = error
            for _ in pictures:
                pass  # so that `close` returns
