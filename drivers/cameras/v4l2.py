"""Queries of Video4Linux devices that FFmpeg answers only in its log: names, formats and sizes."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

DEVICE_DIRECTORY = Path("/dev")

# Request numbers and structure layouts from <linux/videodev2.h>.
VIDIOC_QUERYCAP, CAPABILITY = 0x80685600, struct.Struct("16x32s56x")
VIDIOC_ENUM_FMT, FORMAT_DESCRIPTION = 0xC0405602, struct.Struct("44x4s16x")
VIDIOC_ENUM_FRAMESIZES, FRAME_SIZE = 0xC02C564A, struct.Struct("8x7I8x")
BUFFER_TYPE_VIDEO_CAPTURE = struct.pack("I", 1)
FRAME_SIZE_TYPE_DISCRETE = 1


class SizeRange(NamedTuple):
    """Frame sizes in pixels. A discrete size has one width and one height."""

    widths: range
    heights: range

    def contains_size(self, width: int, height: int) -> bool:
        return width in self.widths and height in self.heights

    def __str__(self) -> str:
        smallest, largest = (f"{self.widths[end]}x{self.heights[end]}" for end in (0, -1))
        if smallest == largest:
            return smallest
        return f"{smallest} to {largest} in steps of {self.widths.step}x{self.heights.step}"


class DeviceInfo(NamedTuple):
    model: str
    formats: dict[bytes, list[SizeRange]]  # by FourCC; empty for a metadata node


def query_device(path: str | Path) -> DeviceInfo:
    """Return the model and capture formats at `path`, even while another process streams."""
    with ExitStack() as stack:
        descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        try:
            capability = fcntl.ioctl(descriptor, VIDIOC_QUERYCAP, bytes(CAPABILITY.size))
        except OSError as error:
            raise OSError(f"{path} is not a Video4Linux device: {error.strerror}") from error
        (model,) = CAPABILITY.unpack(capability)
        formats = _enumerate_entries(
            descriptor, VIDIOC_ENUM_FMT, FORMAT_DESCRIPTION, BUFFER_TYPE_VIDEO_CAPTURE
        )
        return DeviceInfo(
            model.partition(b"\0")[0].decode(errors="replace"),
            {fourcc: list(_enumerate_sizes(descriptor, fourcc)) for (fourcc,) in formats},
        )


def find_nodes() -> list[Path]:
    return sorted(DEVICE_DIRECTORY.glob("video[0-9]*"))


def find_links(kind: str) -> dict[Path, Path]:
    """Map each device node to its udev link of `kind`, which is "by-id" or "by-path"."""
    links = sorted((DEVICE_DIRECTORY / "v4l" / kind).glob("*"), reverse=True)
    return {link.resolve(): link for link in links}


def _enumerate_sizes(descriptor: int, fourcc: bytes) -> Iterator[SizeRange]:
    for kind, *fields in _enumerate_entries(descriptor, VIDIOC_ENUM_FRAMESIZES, FRAME_SIZE, fourcc):
        if kind == FRAME_SIZE_TYPE_DISCRETE:
            axes = [(side, side, 1) for side in fields[:2]]
        else:
            axes = [tuple(fields[:3]), tuple(fields[3:])]
        yield SizeRange(*(range(low, high + 1, step or 1) for low, high, step in axes))


def _enumerate_entries(
    descriptor: int, request: int, layout: struct.Struct, selector: bytes
) -> Iterator[tuple[Any, ...]]:
    """Yield the entries of an enumeration whose structure begins with an index and `selector`."""
    for index in count():
        argument = (struct.pack("I", index) + selector).ljust(layout.size, b"\0")
        try:
            yield layout.unpack(fcntl.ioctl(descriptor, request, argument))
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOTTY):  # past the end, or not implemented
                return
            raise
