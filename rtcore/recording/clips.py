"""The time in which the policy drove, as evenly spaced frames of pictures, state and command."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from rtcore.arrays import Floats, resampled
from rtcore.errors import ConfigError
from rtcore.recording.film import Reel, decoded
from rtcore.recording.loading import Recording
from rtcore.recording.trace import rows_between
from rtcore.robot import Picture

LONGEST_GOP = 240  # pictures from one key frame to the next: a second of the fastest camera
ROUNDING = 1e-3  # of a frame


class Unfit(ConfigError):
    """Why an episode has no frames to give."""


@dataclass(frozen=True)
class Clip:
    """Frames without a break."""

    times_s: Floats
    measured: Floats  # [frames, joints]
    command: Floats
    captured_s: dict[str, Floats]  # by camera, of each frame's picture
    _reel: Reel
    _key_frames_s: float  # from when to decode

    @property
    def repeated_pictures(self) -> int:
        return sum(int((np.diff(times_s) == 0).sum()) for times_s in self.captured_s.values())

    def pictures(self) -> Iterator[Picture]:
        """One for each camera and frame, each camera's in order, decoded as they are needed."""
        wanted = Counter((name, t) for name, times in self.captured_s.items() for t in times)
        for picture in decoded(self._reel.records(self._key_frames_s)):
            yield from repeat(picture, wanted.pop((picture.camera, picture.time_s), 0))
            if not wanted:
                return
        raise ConfigError(f"{len(wanted)} of its pictures cannot be decoded")


def clips(recording: Recording, fps: int) -> list[Clip]:
    """A pause ends a clip. So does a gap in the pictures or ticks beyond `cameras.max_age_s`."""
    cameras = _capture_times(recording)
    plans = recording.accepted["plan"]  # a shadow run plays none, which shows from version 3 on
    if not len(plans) or (recording.header.format_version >= 3 and not plans.any()):
        raise Unfit("the policy never drove")
    found = [clip for span in recording.driving for clip in _cut(recording, cameras, fps, *span)]
    if not found:
        raise Unfit("the policy drove for less than two frames")
    return found


def _capture_times(recording: Recording) -> dict[str, Floats]:
    if recording.video is recording.seen:
        raise Unfit("it has no video, only the pictures of each request")
    times_s = defaultdict(list)
    for video in recording.video.reel.records():
        times_s[video.camera].append(video.time_s)
    names = recording.config["cameras"]["names"]
    if missing := [name for name in names if name not in times_s]:
        raise Unfit(f"it has no video of {', '.join(missing)}")
    return {name: np.array(times_s[name]) for name in names}


def _cut(
    recording: Recording, cameras: dict[str, Floats], fps: int, first_s: float, last_s: float
) -> Iterator[Clip]:
    ticks, lead = rows_between(recording.ticks, first_s, last_s), next(iter(cameras.values()))
    if not len(ticks):
        return
    # Frames begin at a picture, and so fall on the pictures for as long as the two rates agree.
    ticked_s, tick_s = ticks["time_s"], recording.tick_period_s
    begins_s = lead[lead >= max(first_s, ticked_s[0] - 1.5 * tick_s)].min(initial=math.inf)
    ends_s = min(last_s, ticked_s[-1] + tick_s)
    times_s = begins_s + np.arange(max((ends_s - begins_s) * fps - ROUNDING, 0)) / fps

    reach_s, known = recording.config["cameras"]["max_age_s"], np.ones(len(times_s), bool)
    for stream_s in (ticked_s, *cameras.values()):
        known &= _covered(stream_s, times_s, reach_s, 1 / fps)
    for first, end in np.flatnonzero(np.diff(known, prepend=False, append=False)).reshape(-1, 2):
        if len(run_s := times_s[first:end]) < 2:
            continue
        nearest = {name: _nearest(taken_s, run_s) for name, taken_s in cameras.items()}
        yield Clip(
            run_s,
            resampled(ticks["feedback_time_s"], ticks["measured"], run_s),
            resampled(ticked_s, ticks["command"], run_s),
            {name: cameras[name][places] for name, places in nearest.items()},
            recording.video.reel,
            min(cameras[name][max(at[0] - LONGEST_GOP, 0)] for name, at in nearest.items()),
        )


def _nearest(stream_s: Floats, times_s: Floats) -> np.ndarray:
    return np.searchsorted((stream_s[:-1] + stream_s[1:]) / 2, times_s)


def _covered(stream_s: Floats, times_s: Floats, reach_s: float, period_s: float) -> np.ndarray:
    """Whether each time is next to a sample, or between two that are within reach."""
    gaps_s = np.diff(stream_s, prepend=-math.inf, append=math.inf)
    near = np.abs(stream_s[_nearest(stream_s, times_s)] - times_s) < period_s * (1 - ROUNDING)
    return np.asarray(near | (gaps_s[np.searchsorted(stream_s, times_s)] <= reach_s))
