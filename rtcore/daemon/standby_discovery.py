"""Finds the standbys of a bus in `/proc`.

A standby's command line has its configuration, in every release. So this needs no response from
it, and does not depend on how its buses are ordered or spelled.
"""

import hashlib
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from rtcore.config import RobotConfig
from rtcore.errors import Refused

MODULE = "rtcore.daemon.standby_process"
TICK_THREAD_NAME = "rtcore-tick"


class BusConfig(msgspec.Struct):
    """The keys of `RobotConfig` that identify the buses. Others may differ between releases."""

    driver: str = "yam"
    buses: dict[str, str] = {}


class _StandbyConfig(msgspec.Struct):
    robot: BusConfig


class ThreadStatus(NamedTuple):
    name: str
    state: str  # as in proc_pid_stat(5)
    cpu_ticks: int


class StandbyInfo(NamedTuple):
    pid: int
    user_id: int
    robot: BusConfig  # as its configuration spells them
    resolved_buses: list[str]
    memory_file: int  # the descriptor in that process
    socket_name: str

    def has_same_arms(self, robot: RobotConfig) -> bool:
        """Whether `robot` has the same arm on each bus, in the order of the shared memory."""
        same_buses = self.resolved_buses == [resolve_bus(bus) for bus in list_buses(robot)]
        return same_buses and list(self.robot.buses) == list(robot.buses)

    def is_holding(self) -> bool:
        """Whether it has a tick thread, which exists only while it sends frames."""
        with suppress(OSError):
            for path in Path(f"/proc/{self.pid}/task").iterdir():
                if read_thread_status(self.pid, int(path.name)).name == TICK_THREAD_NAME:
                    return not is_stopped(self.pid)
        return False

    def open_memory(self) -> int | None:
        """Return a descriptor of its shared memory, which needs no response from it."""
        try:
            return os.open(f"/proc/{self.pid}/fd/{self.memory_file}", os.O_RDWR)
        except OSError as error:  # it has exited, or has capabilities that this process lacks
            if self.is_holding():
                raise Refused(
                    f"the standby holds the arms but does not respond: {error}"
                ) from error
            return None

    def kill(self) -> None:
        """Does not wait: from now on it runs no more of its code, even if it was stopped."""
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, signal.SIGKILL)


def find_standbys(buses: Iterable[str] | None) -> list[StandbyInfo]:
    """Return the standbys that have at least one of `buses`, or all of them for None."""
    resolved_buses, standbys = {resolve_bus(bus) for bus in buses or ()}, []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208 (faster)
        with suppress(OSError, ValueError):  # it has exited, or is another program
            standby = _read_standby(pid)
            if standby and (buses is None or resolved_buses & {*standby.resolved_buses}):
                standbys.append(standby)
    return standbys


def kill_standbys(robot: RobotConfig, except_pid: int | None = None) -> None:
    for standby in find_standbys(list_buses(robot)):
        if standby.pid != except_pid:
            standby.kill()


def list_buses(robot: RobotConfig | BusConfig) -> list[str]:
    """A driver without `robot.buses` counts as one bus."""
    return list(robot.buses.values()) or [f"of the {robot.driver} driver"]


def resolve_bus(bus: str, working_directory: str = ".") -> str:
    """Return the same string for all paths to one `unix:PATH` socket."""
    if not bus.startswith("unix:") or bus.startswith("unix:@"):
        return bus
    return f"unix:{os.path.realpath(Path(working_directory, bus.removeprefix('unix:')))}"


def make_socket_name(kind: str, buses: Iterable[str]) -> str:
    """Return a name in the abstract namespace, without its null byte. All releases share these."""
    return f"rtcore-{kind}-{hashlib.sha256(' '.join(buses).encode()).hexdigest()[:32]}"


def read_thread_status(pid: int, thread_id: int) -> ThreadStatus:
    text = Path(f"/proc/{pid}/task/{thread_id}/stat").read_text(errors="replace")
    name, _, remainder = text.partition("(")[2].rpartition(") ")
    fields = remainder.split()
    return ThreadStatus(name, fields[0], int(fields[11]) + int(fields[12]))


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has stopped the process."""
    with suppress(OSError):
        return read_thread_status(pid, pid).state in "Tt"
    return False


def _read_standby(pid: int) -> StandbyInfo | None:
    if os.getsid(pid) != pid:  # a standby leads its session; this skips most processes cheaply
        return None
    directory = Path(f"/proc/{pid}")
    arguments = os.fsdecode((directory / "cmdline").read_bytes()).split("\0")[:-1]
    if arguments[2:4] != ["-m", MODULE]:
        return None
    if not (directory / "net/unix").samefile("/proc/self/net/unix"):
        return None  # in another network namespace, the same names mean other buses
    _, memory_file, config, *socket_name = arguments[4:]
    robot = msgspec.json.decode(config, type=_StandbyConfig).robot
    return StandbyInfo(
        pid,
        int((directory / "status").read_text().partition("\nUid:")[2].split()[1]),
        robot,
        [resolve_bus(bus, f"{directory}/cwd") for bus in list_buses(robot)],
        int(memory_file),
        socket_name[0] if socket_name else make_socket_name("standby", robot.buses.values()),
    )
