"""Reads one camera in a child process, so that its library cannot stall or crash the daemon.

The child sends a JSON message on a socket: a number is the capture time of the frame that it has
written to shared memory, and a string is an error. It then waits for an acknowledgement, so the
two processes never access the memory at the same time.
"""

import mmap
import os
import socket
import subprocess
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event

import msgspec
import numpy as np

from rtcore._native import create_memory_file
from rtcore.config import CamerasConfig
from rtcore.errors import Fault
from rtcore.exit_status import describe_exit
from rtcore.robot import Picture

ACKNOWLEDGEMENT = b"\0"
MAX_MESSAGE_BYTES = 65536
OPEN_TIMEOUT_S = 15.0  # for the first frame, including the child's imports
FRAME_TIMEOUT_S = 3.0
EXIT_TIMEOUT_S = 0.5
POLL_INTERVAL_S = 0.1


def capture_frames(
    name: str, device: str, config: CamerasConfig, stop_event: Event
) -> Generator[Picture | Fault]:
    """Yield each frame, and each error after which the child retries, until `stop_event` is set.

    Raises `Fault` if the child exits or times out. The child ends with the generator, and with
    the thread that started it.
    """
    shape = config.height, config.width, 3
    with _start_child(name, device, config) as (process, connection, memory):
        timeout_s = OPEN_TIMEOUT_S
        try:
            while message := _receive_message(connection, timeout_s, stop_event):
                match msgspec.json.decode(message):
                    case float(time_s):
                        pixels = np.frombuffer(bytearray(memory), np.uint8).reshape(shape)
                        yield Picture(name, time_s, pixels)
                        timeout_s = FRAME_TIMEOUT_S
                    case str(error_message):
                        yield Fault(error_message)
                        timeout_s = OPEN_TIMEOUT_S
                connection.send(ACKNOWLEDGEMENT)
        except TimeoutError:
            raise Fault(f"{device} delivered no frame for {timeout_s:g} s") from None
        except ConnectionError:
            pass  # the child has exited, which is reported below
    if not stop_event.is_set():
        raise Fault(f"the capture process of {device} {describe_exit(process.returncode)}")


@contextmanager
def _start_child(
    name: str, device: str, config: CamerasConfig
) -> Iterator[tuple[subprocess.Popen[bytes], socket.socket, mmap.mmap]]:
    with ExitStack() as stack:
        memory_file = create_memory_file("rtcore-camera")
        stack.callback(os.close, memory_file)
        os.ftruncate(memory_file, config.height * config.width * 3)
        memory = stack.enter_context(mmap.mmap(memory_file, 0))
        connection, child_connection = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with connection, child_connection:
            descriptors = child_connection.fileno(), memory_file
            arguments = msgspec.json.encode([os.getpid(), *descriptors, name, device, config])
            # No `preexec_fn`: it needs a fork, after which the tick's writes would page-fault.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "drivers.cameras.capture_process", arguments],
                pass_fds=descriptors,
                start_new_session=True,  # the terminal's Ctrl-C must reach only the daemon
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
            stack.callback(_stop_child, process)
            child_connection.close()
            connection.settimeout(POLL_INTERVAL_S)
            yield process, connection, memory


def _stop_child(process: subprocess.Popen[bytes]) -> None:
    """A responsive child closes its camera and exits when its socket is disconnected."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_TIMEOUT_S)
    process.kill()
    process.wait()


def _receive_message(connection: socket.socket, timeout_s: float, stop_event: Event) -> bytes:
    """Return the next message, or b"" if the child has exited or `stop_event` is set."""
    for _ in range(round(timeout_s / POLL_INTERVAL_S)):
        if stop_event.is_set():
            return b""
        with suppress(TimeoutError):
            return connection.recv(MAX_MESSAGE_BYTES)
    raise TimeoutError
