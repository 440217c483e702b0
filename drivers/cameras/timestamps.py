"""Converts a camera library's wall-clock timestamps to the monotonic clock."""

import math
import statistics
import time
from collections import deque

STEP_THRESHOLD_S = 0.002
# librealsense fits its timestamps to 16 samples of the wall clock, taken 1 s apart, so they are
# wrong until the last sample from before a step has been replaced.
SETTLING_TIME_S = 20.0
AGE_SAMPLE_COUNT = 30


class WallTimeConverter:
    """For `SETTLING_TIME_S` after a step of the wall clock, frames get the earlier median age."""

    def __init__(self) -> None:
        self._offset_bounds_s = _measure_clock_offset()
        self._settled_at_s = -math.inf
        self._ages_s: deque[float] = deque(maxlen=AGE_SAMPLE_COUNT)

    def convert_timestamp(self, wall_time_s: float) -> float:
        """Return the monotonic capture time of a frame that has just arrived."""
        previous_low_s, previous_high_s = self._offset_bounds_s
        low_s, high_s = self._offset_bounds_s = _measure_clock_offset()
        now_s = time.monotonic()
        if max(low_s - previous_high_s, previous_low_s - high_s) > STEP_THRESHOLD_S:
            self._settled_at_s = now_s + SETTLING_TIME_S
        if now_s < self._settled_at_s:
            return now_s - statistics.median(self._ages_s or [0.0])
        time_s = min(wall_time_s - high_s, now_s)
        self._ages_s.append(now_s - time_s)
        return time_s


def _measure_clock_offset() -> tuple[float, float]:
    """Return bounds on wall time minus monotonic time, which hold if the thread is preempted."""
    before_s, wall_time_s, after_s = time.monotonic(), time.time(), time.monotonic()
    return wall_time_s - after_s, wall_time_s - before_s
