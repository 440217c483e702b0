"""A fake of the RealSense library. Each file `realsense-SERIAL` is a camera that sees orange."""

import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

FRAME_AGE_S = 0.2

camera_info = SimpleNamespace(serial_number="serial_number", name="name")
frame_metadata_value = SimpleNamespace(time_of_arrival="time_of_arrival")
timestamp_domain = SimpleNamespace(hardware_clock="hardware_clock")
stream, format = SimpleNamespace(color="color"), SimpleNamespace(rgb8="rgb8")


def find_cameras():
    """Map each serial number to its timestamp domain, which is the content of its file."""
    paths = sorted(Path(os.environ["MOCK_DEVICE_DIRECTORY"]).glob("realsense-*"))
    return {path.name.removeprefix("realsense-"): path.read_text() for path in paths}


class context:
    def query_devices(self):
        infos = [{"serial_number": serial, "name": "D405"} for serial in find_cameras()]
        return [SimpleNamespace(get_info=info.get) for info in infos]


class config:
    def enable_device(self, serial):
        self.serial = serial

    def enable_stream(self, stream, width, height, format, rate_hz):
        self.shape, self.rate_hz = (height, width, 3), rate_hz


class pipeline:
    def start(self, config):
        if config.serial not in find_cameras():
            ctypes.PyDLL(None).sleep(15)  # holds the GIL, as the real library does
            raise RuntimeError("No device connected")
        self._config, self._domain = config, find_cameras()[config.serial]

    def wait_for_frames(self, timeout_ms):
        time.sleep(1 / self._config.rate_hz)
        wall_time_ms = 1e3 * (time.time() - FRAME_AGE_S)
        frame = SimpleNamespace(
            get_frame_timestamp_domain=lambda: self._domain,
            get_timestamp=lambda: 1234.0 if self._domain == "hardware_clock" else wall_time_ms,
            get_frame_metadata={"time_of_arrival": wall_time_ms}.get,
            get_data=lambda: np.full(self._config.shape, (255, 128, 0), np.uint8),
        )
        return SimpleNamespace(get_color_frame=lambda: frame)

    def stop(self):
        pass
