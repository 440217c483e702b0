"""Runs an `Adapter` in OmniGibson's interpreter, as a child process, and forwards calls to it."""

import os
import site
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from subprocess import Popen, TimeoutExpired
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from drivers.behavior.child import split_command, start_child, tail
from drivers.behavior.protocol import read_message, write_message
from rtcore.errors import ConfigError, Fault
from rtcore.exit_status import describe_exit

SCRIPT_PATH = Path(__file__).with_name("adapter_main.py")
EXIT_TIMEOUT_S = 30.0


class SimulatorCrashed(Fault):
    """OmniGibson's process exited, raised an exception or timed out, and is no longer running."""


class AdapterProcess:
    """A proxy with the methods of `Adapter`. `arguments` are those of its constructor."""

    def __init__(
        self, python: str, arguments: Sequence[object], timeout_s: float, log_path: Path | None
    ) -> None:
        self._timeout_s, self._is_running = timeout_s, True
        with ExitStack() as self._resources:
            self._log_path = self._create_log(log_path)
            try:
                self._start_process(python)
                self._exchange_messages("start-up", request=None)
            except (OSError, ValueError, SimulatorCrashed) as error:
                raise ConfigError(
                    f"behavior.python = {python!r} must start Python 3.10 or later with NumPy: "
                    f"{error}"
                ) from error
            self._call_method("launch", *arguments)
            self._resources = self._resources.pop_all()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call_method, method)

    def __exit__(self, *error: object) -> None:
        """Lets the simulator shut down, and kills it after `EXIT_TIMEOUT_S`."""
        try:
            if self._is_running:
                self._socket.shutdown(socket.SHUT_WR)
                self._wait_for_exit()
        finally:
            self._kill_process()

    def _create_log(self, path: Path | None) -> Path:
        path = path or Path(self._resources.enter_context(TemporaryDirectory()), "omnigibson.log")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")  # here, so that a failure is not attributed to behavior.python
        return path

    def _start_process(self, python: str) -> None:
        enter_context = self._resources.enter_context
        self._socket, child_socket = socket.socketpair()
        enter_context(self._socket).settimeout(self._timeout_s)
        self._stream = self._socket.makefile("rwb")
        self._resources.callback(_close_stream, self._stream)
        command = [*split_command(python), "-u", str(SCRIPT_PATH)]
        # Standard input is the only inherited descriptor that wrappers such as `conda run` keep.
        with child_socket:
            self._process = enter_context(
                start_child(command, self._log_path, child_socket.fileno(), _get_child_environ())
            )
        Thread(target=_disconnect_on_exit, args=(self._process, self._socket), daemon=True).start()

    def _call_method(self, method: str, *arguments: object) -> Any:
        if not self._is_running:
            raise SimulatorCrashed("OmniGibson's process has ended: create a new Environment")
        status, value = self._exchange_messages(method, (method, arguments))
        if status == "config_error":
            raise ConfigError(value)
        if status == "exception":  # the simulator's state is unknown
            self._kill_process()
            raise SimulatorCrashed(f"OmniGibson raised an exception during {method}:\n{value}")
        return value

    def _exchange_messages(self, operation: str, request: object) -> Any:
        """Any failure kills the child, whose late response would be read as the next one."""
        with ExitStack() as on_failure:
            on_failure.callback(self._kill_process)
            try:
                if request is not None:
                    write_message(self._stream, request)
                response = read_message(self._stream)
            except TimeoutError as error:
                reason = f"did not respond within {self._timeout_s:g} s"
                raise self._make_crash_error(reason, operation) from error
            except (EOFError, ConnectionError) as error:
                raise self._make_crash_error(self._wait_for_exit(), operation) from error
            on_failure.pop_all()
        return response

    def _make_crash_error(self, reason: str, operation: str) -> SimulatorCrashed:
        output = tail(self._log_path)
        details = f". Its output ends:\n{output}" if output else ", and printed nothing"
        return SimulatorCrashed(f"OmniGibson's process {reason} during {operation}{details}")

    def _wait_for_exit(self) -> str:
        try:
            return describe_exit(self._process.wait(EXIT_TIMEOUT_S))
        except TimeoutExpired:
            return "closed its connection"

    def _kill_process(self) -> None:
        self._is_running = False
        self._resources.close()


def _disconnect_on_exit(process: Popen[bytes], connection: socket.socket) -> None:
    """Ends a pending read, even if a process that the child forked still has the socket."""
    process.wait()
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _close_stream(stream: BufferedIOBase) -> None:
    with suppress(OSError):  # it flushes an unsent request, and the child has ended
        stream.close()


def _get_child_environ() -> dict[str, str]:
    """Keeps PYTHONPATH, which Isaac Sim may need, but not this interpreter's site-packages."""
    excluded = {Path(directory).resolve() for directory in site.getsitepackages()}
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    kept = (entry for entry in entries if Path(entry).resolve() not in excluded)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(kept)}
