"""Maps the schemes of `cameras.devices` to modules, which only a capture process imports."""

import importlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec

from rtcore.config import CamerasConfig
from rtcore.errors import Fault
from rtcore.robot import Picture

LIBRARIES = {"uvc": "av", "realsense": "pyrealsense2"}  # by scheme, which is also the module's name


def require_library(device: str) -> None:
    """Raise `ModuleNotFoundError` if the library for `device` is missing, without loading it."""
    library = LIBRARIES[device.partition(":")[0]]
    if not find_spec(library):
        raise ModuleNotFoundError(f"No module named {library!r}", name=library)


def read_frames(name: str, device: str, config: CamerasConfig) -> Iterator[Picture]:
    """Yield the frames of `device`. Each one's pixels are valid until the next is requested."""
    scheme, _, address = device.partition(":")
    backend = importlib.import_module(f"drivers.cameras.{scheme}")
    try:
        yield from backend.read_frames(name, address, config)
    except FileNotFoundError as error:
        connected = ", ".join(_describe_connected_cameras()) or "none"
        raise Fault(f"{device} is not connected; connected cameras: {connected}") from error


def _describe_connected_cameras() -> Iterator[str]:
    for scheme in LIBRARIES:
        with suppress(ImportError, RuntimeError):  # an optional library is missing or has failed
            cameras = importlib.import_module(f"drivers.cameras.{scheme}").list_cameras()
            yield from (f'"{scheme}:{address}" ({model})' for address, model in cameras.items())
