"""A connection to one standby process.

Whoever connects gets the shared memory, or else the reason why the standby cannot supervise it.
Whoever then sends ACQUIRE commands the buses, from the response GRANTED until it hangs up.
"""

import errno
import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

import msgspec

from rtcore._native import create_memory_file
from rtcore.config import Config
from rtcore.daemon.standby_discovery import MODULE, read_thread_status
from rtcore.errors import Refused

ACQUIRE, GRANTED = b"mine", b"yours"
MAX_MESSAGE_BYTES = 1024
BIND_TIMEOUT_S, BIND_RETRY_S = 1.0, 0.01
PROBE_PERIOD_S = 0.1
MAX_STALLED_SAMPLES = 4
RESPONSE_TIMEOUT_S = 20.0  # for a standby that is starting, or that gets no core


class StandbyConnection:
    """If the standby has exited, the connection is hung up from the start."""

    def __init__(self, pid: int, socket_name: str) -> None:
        self.pid, self._socket_name = pid, socket_name
        self._socket = _connect(socket_name)
        self._process: subprocess.Popen[bytes] | None = None  # only if this process started it
        self._stderr_file: int | None = None
        self._is_starting = False
        self._probe: socket.socket | None = None
        self._sampled_s = self._responded_s = time.monotonic()
        self._cpu_ticks = self._stalled_sample_count = 0

    @classmethod
    def spawn(cls, config: Config, memory_file: int, socket_name: str) -> Self:
        """Start a standby, without waiting for it. It inherits a socket that already listens."""
        with _listen(socket_name) as listener:
            connection = cls(0, socket_name)
            connection._stderr_file = create_memory_file("rtcore-standby-stderr")
            descriptors = listener.fileno(), memory_file
            arguments = *map(str, descriptors), msgspec.json.encode(config).decode(), socket_name
            connection._process = subprocess.Popen(
                [sys.executable, "-P", "-m", MODULE, *arguments],
                pass_fds=descriptors,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=connection._stderr_file,
            )
        connection.pid, connection._is_starting = connection._process.pid, True
        return connection

    def receive_memory(self, timeout_s: float) -> int | None:
        """Return the shared memory's descriptor, or None after a timeout or a hang-up."""
        message, descriptors = self._receive(timeout_s)
        if message and not descriptors:
            raise Refused(message.decode())
        if not descriptors:
            return None
        self._is_starting = False
        return descriptors[0]

    def request_command(self) -> None:
        with suppress(OSError):  # `has_hung_up` reports it
            self._socket.send(ACQUIRE)

    def receive_grant(self, timeout_s: float) -> bool:
        message, descriptors = self._receive(timeout_s)
        for descriptor in descriptors:  # the memory, if `receive_memory` timed out
            os.close(descriptor)
        return message == GRANTED

    def has_hung_up(self) -> bool:
        return bool(_poll(self._socket, 0) & select.POLLHUP)

    def has_exited(self) -> bool:
        """Also reaps a child process."""
        return self._process.poll() is not None if self._process else self.has_hung_up()

    def is_frozen(self) -> bool:
        """Never blocks. Call it repeatedly: it probes the standby with a second connection.

        A sample without a response counts as stalled unless the standby only waits for a core.
        Samples are counted, not timed, so a pause of the whole machine counts once at most.
        """
        now_s = time.monotonic()
        if now_s - self._sampled_s < PROBE_PERIOD_S:
            return False
        self._sampled_s = now_s
        if self._probe is None or _poll(self._probe, 0) & select.POLLIN:
            if self._probe:
                self._probe.close()
                self._is_starting = False
            self._probe = _connect(self._socket_name)
            self._responded_s, self._stalled_sample_count = now_s, 0
            return False
        with suppress(OSError):  # it has exited, which `has_hung_up` reports
            _, state, cpu_ticks = read_thread_status(self.pid, self.pid)
            is_starved = state == "R" and cpu_ticks == self._cpu_ticks
            self._stalled_sample_count += state in "Tt" or not (is_starved or self._is_starting)
            self._cpu_ticks = cpu_ticks
        return (
            self._stalled_sample_count >= MAX_STALLED_SAMPLES
            or now_s - self._responded_s > RESPONSE_TIMEOUT_S
        )

    def describe_error(self) -> str:
        """Return the last line of the standby's stderr in parentheses, or "" if there is none."""
        if self._stderr_file is None:
            return ""
        stderr = os.pread(self._stderr_file, os.fstat(self._stderr_file).st_size, 0)
        return "".join(f" ({line})" for line in stderr.decode(errors="replace").splitlines()[-1:])

    def close(self) -> None:
        """If this connection was granted the buses, the standby takes them over."""
        self._socket.close()
        if self._probe:
            self._probe.close()
        if self._stderr_file is not None:
            os.close(self._stderr_file)

    def _receive(self, timeout_s: float) -> tuple[bytes, list[int]]:
        _poll(self._socket, timeout_s)
        with suppress(OSError):
            return socket.recv_fds(self._socket, MAX_MESSAGE_BYTES, 1)[:2]
        return b"", []


def _listen(socket_name: str) -> socket.socket:
    """Retries, as a standby that is exiting may still have the name."""
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    deadline_s = time.monotonic() + BIND_TIMEOUT_S
    while True:
        try:
            listener.bind(f"\0{socket_name}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline_s:
                listener.close()
                raise Refused(
                    f"cannot start the standby: {error}. If another standby has these buses, "
                    "run as its user and in its PID namespace"
                ) from error
            time.sleep(BIND_RETRY_S)
        else:
            listener.listen()
            return listener


def _connect(socket_name: str) -> socket.socket:
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    client.connect_ex(f"\0{socket_name}")  # an unconnected socket polls as hung up
    return client


def _poll(client: socket.socket, timeout_s: float) -> int:
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return sum(events for _, events in poller.poll(1e3 * timeout_s))
