"""Receives each camera's frames on a thread of its own, and keeps the newest."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Event, Thread

from drivers.cameras.backends import require_library
from drivers.cameras.capture import capture_frames
from drivers.cameras.frame_rate import FrameRateMeter
from drivers.cameras.published import Published
from rtcore.config import Config
from rtcore.errors import Fault
from rtcore.robot import Picture, View

RESTART_DELAY_S = 0.2
CLOSE_TIMEOUT_S = 3.0

# Yields frames, and the errors that it recovers from. It is called again after it raises.
type Source = Callable[[], Iterator[Picture | Fault]]


class CameraReader:
    def __init__(self, config: Config, physical: bool) -> None:
        self.listener: Callable[[Picture], None] | None = None
        self._config = cameras = config.cameras
        devices = cameras.devices or {}
        self._published = Published(cameras.endpoint, physical and not config.robot.bench)
        self._newest: dict[str, Picture] = {}
        self._errors: dict[str, str] = {}
        self._meters = {name: FrameRateMeter() for name in devices}
        self._stop_event = Event()
        sources: dict[tuple[str, ...], Source] = {} if devices else {cameras.names: self._published}
        for name, device in devices.items():
            require_library(device)
            sources[name,] = partial(capture_frames, name, device, cameras, self._stop_event)
        self._threads = [
            Thread(target=self._read_source, args=item, daemon=True) for item in sources.items()
        ]
        for thread in self._threads:
            thread.start()

    def view(self) -> View:
        newest, errors = dict(self._newest), dict(self._errors)
        for name in self._config.names:
            cause = f": {errors[name]}" if name in errors else ""
            if name not in newest:
                raise Fault(f"camera {name} has delivered no frame{cause}")
            if abs(age_s := time.monotonic() - newest[name].time_s) > self._config.max_age_s:
                raise Fault(f"camera {name}'s newest frame is {age_s:.2f} s old{cause}")
        pixels = {name: frame.pixels for name, frame in newest.items()}
        return View(
            min(frame.time_s for frame in newest.values()),
            lambda: pixels,
            self._published.success,
            {name: meter.rate_hz for name, meter in self._meters.items()},
            self._published.reset_scene if self._published.reset_endpoint else None,
        )

    def close(self) -> None:
        self._stop_event.set()
        for thread in self._threads:
            thread.join(CLOSE_TIMEOUT_S)

    def _read_source(self, names: Sequence[str], source: Source) -> None:
        """A source that fails is restarted, so that it is available for the next episode."""
        while not self._stop_event.is_set():
            try:
                for item in source():
                    if self._stop_event.is_set():
                        return
                    if isinstance(item, Fault):
                        self._store_error(names, item)
                    elif item.camera in names:
                        self._store_frame(item)
            except Exception as error:  # `view` reports it
                self._store_error(names, error)
            self._stop_event.wait(RESTART_DELAY_S)

    def _store_frame(self, frame: Picture) -> None:
        self._newest[frame.camera] = frame
        self._errors.pop(frame.camera, None)
        if meter := self._meters.get(frame.camera):
            meter.add_frame(frame.time_s)
        if listener := self.listener:
            listener(frame)

    def _store_error(self, names: Sequence[str], error: Exception) -> None:
        for name in names:
            self._errors[name] = str(error)
            if name in self._meters:
                self._meters[name] = FrameRateMeter()  # the outage is not part of its rate
