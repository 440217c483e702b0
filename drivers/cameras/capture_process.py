"""The entry point of a camera's child process. `capture.py` describes the protocol."""

import mmap
import os
import signal
import socket
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress

import msgspec
import numpy as np

from drivers.cameras import backends
from drivers.cameras.capture import ACKNOWLEDGEMENT
from rtcore.arrays import Pixels
from rtcore.config import CamerasConfig
from rtcore.terminal import end_with_parent

REOPEN_DELAY_S = 0.5


def main() -> None:
    parent_pid, socket_file, memory_file, name, device, config = msgspec.json.decode(
        sys.argv[1], type=tuple[int, int, int, str, str, CamerasConfig]
    )
    end_with_parent(signal.SIGKILL)
    if os.getppid() != parent_pid:  # the parent exited before the signal was requested
        return
    shape = config.height, config.width, 3
    shared_pixels = np.frombuffer(mmap.mmap(memory_file, 0), np.uint8).reshape(shape)
    with (
        socket.socket(fileno=socket_file) as connection,
        closing(_write_frames(name, device, config, shared_pixels)) as messages,
        suppress(ConnectionError),
    ):
        for message in messages:
            connection.send(msgspec.json.encode(message))
            if connection.recv(1) != ACKNOWLEDGEMENT:
                return


def _write_frames(
    name: str, device: str, config: CamerasConfig, shared_pixels: Pixels
) -> Generator[float | str]:
    """Yield each written frame's capture time. After an error, yield it and reopen `device`."""
    while True:
        try:
            for frame in backends.read_frames(name, device, config):
                shared_pixels[:] = frame.pixels
                yield frame.time_s
        except Exception as error:  # each library has its own types
            yield str(error)
        time.sleep(REOPEN_DELAY_S)


if __name__ == "__main__":
    main()
