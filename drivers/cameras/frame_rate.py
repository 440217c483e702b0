"""Measures a camera's frame rate from its capture times."""

from collections import deque

WINDOW_S = 1.0


class FrameRateMeter:
    def __init__(self) -> None:
        self.rate_hz: float | None = None  # None until the frames span `WINDOW_S`
        self._times_s: deque[float] = deque()

    def add_frame(self, time_s: float) -> None:
        times_s = self._times_s
        times_s.append(time_s)
        while len(times_s) > 2 and time_s - times_s[1] >= WINDOW_S:
            times_s.popleft()
        if (span_s := time_s - times_s[0]) >= WINDOW_S:
            self.rate_hz = (len(times_s) - 1) / span_s
