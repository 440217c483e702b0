"""Mock cameras for child processes: v4l2_mock.c below the real FFmpeg, and a fake pyrealsense2."""

import json
import mmap
import os
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import simplejpeg

from tests.support import ROOT

SITE_DIRECTORY = ROOT / "tests/support/camera_site"
NODE, MODE = struct.Struct("8s32s64s4I"), struct.Struct("4s6I")  # as in v4l2_mock.c
BUFFER_COUNT = 8
QUADRANT_COLORS = np.array([[(220, 30, 30), (30, 200, 40)], [(40, 50, 210), (235, 235, 235)]])


class Mode(NamedTuple):
    fourcc: str
    width: int
    height: int
    max_rate_hz: int = 30
    step: int = 0


def make_image(width, height):
    """Return the scene of every mock UVC camera: four coloured quadrants with sensor noise."""
    image = QUADRANT_COLORS.repeat(height // 2, axis=0).repeat(width // 2, axis=1)
    return (image + np.random.default_rng(0).integers(-4, 5, (height, width, 1))).astype(np.uint8)


def encode_frame(mode):
    image = make_image(mode.width, mode.height)
    if mode.fourcc == "MJPG":
        return simplejpeg.encode_jpeg(image, 90, "RGB", "422")
    # ITU-R BT.601 with limited range.
    matrix = [[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]
    y, u, v = np.moveaxis(image / 255 @ np.transpose(matrix) + (16, 128, 128), -1, 0)
    planes = {"Y": iter([y[:, ::2], y[:, 1::2]]), "U": iter([u[:, ::2]]), "V": iter([v[:, ::2]])}
    packed = np.stack([next(planes[component]) for component in mode.fourcc], axis=-1)
    return packed.round().astype(np.uint8).tobytes()


def build_v4l2_mock(output_directory):
    library = output_directory / "v4l2_mock.so"
    source = ROOT / "tests/support/v4l2_mock.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


class MockCameras:
    """A device directory, which processes that are started from now on use instead of /dev."""

    def __init__(self, directory, library, monkeypatch):
        self.directory = directory
        directory.mkdir()
        monkeypatch.setenv("MOCK_DEVICE_DIRECTORY", str(directory))
        monkeypatch.setenv("LD_PRELOAD", str(library), prepend=os.pathsep)
        monkeypatch.setenv("PYTHONPATH", f"{SITE_DIRECTORY}{os.pathsep}{ROOT}")
        monkeypatch.syspath_prepend(SITE_DIRECTORY)

    def add_uvc(self, node="video0", modes=(), script=".", model="Webcam", links=(), errno=0):
        """Return the value for `cameras.devices`. v4l2_mock.c defines `script`."""
        frames, offset, table = [encode_frame(mode) for mode in modes], mmap.PAGESIZE, b""
        for (fourcc, *size_and_rate, step), frame in zip(modes, frames, strict=True):
            table += MODE.pack(fourcc.encode(), *size_and_rate, offset, len(frame), step)
            offset += len(frame)
        buffer_offset, buffer_bytes = (
            size - size % -mmap.PAGESIZE for size in (offset, max(map(len, frames), default=0))
        )
        strings = b"V4L2MOCK", model.encode(), script.encode()
        header = NODE.pack(*strings, errno, buffer_offset, buffer_bytes, len(modes)) + table
        partial_path, path = self.directory / "partial", self.directory / node
        partial_path.write_bytes(header.ljust(mmap.PAGESIZE, b"\0") + b"".join(frames))
        os.truncate(partial_path, buffer_offset + BUFFER_COUNT * buffer_bytes)
        partial_path.replace(path)
        for link in links:
            (self.directory / link).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / link).symlink_to(path)
        return f"uvc:{path}"

    def add_realsense(self, serial, timestamp_domain="global_time"):
        (self.directory / f"realsense-{serial}").write_text(timestamp_domain)
        return f"realsense:{serial}"

    def find_capture_pids(self):
        """Return the live capture processes whose configuration names a mock UVC camera."""
        pids = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                command = path.read_bytes()
                if b"cameras.capture_process" in command and bytes(self.directory) in command:
                    pids.append(int(path.parent.name))
        return pids


def make_overrides(devices):
    """Return the configuration overrides for `devices`, which maps camera names to devices."""
    table = ", ".join(f"{name} = {json.dumps(device)}" for name, device in devices.items())
    return f"cameras.names={json.dumps(list(devices))}", f"cameras.devices={{{table}}}"
