"""The daemon's end of its standby: the watchdog process that holds the arms if the daemon cannot.

The two share the drivers' live state in memory. A bus has one sender, because a daemon locks its
buses, and because each process kills the other standbys of its buses before its first frame.
"""

import json
import logging
import mmap
import os
import socket
import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from typing import Protocol

from rtcore._native import create_memory_file
from rtcore.config import Config
from rtcore.daemon.standby_connection import PROBE_PERIOD_S, StandbyConnection
from rtcore.daemon.standby_discovery import (
    StandbyInfo,
    find_standbys,
    is_stopped,
    kill_standbys,
    list_buses,
    make_socket_name,
    resolve_bus,
)
from rtcore.errors import Fault, Refused
from rtcore.robot import Robot

log = logging.getLogger(__name__)

MOTOR_TIMEOUT_S = 0.4  # after this long without a frame, nothing is held any more
MAX_FRAME_GAP_S = 0.2  # in a hand-over
JOIN_TIMEOUT_S = 0.1
RESPONSE_TIMEOUT_S = 1.0
GRANT_POLL_S = 0.01


class Backup(Protocol):
    def prepare(self) -> None:
        """Before any motor is enabled."""

    def take_command(self) -> None:
        """Just before the first frame. From its return, nobody else sends any."""

    def check(self) -> None: ...

    def leave(self) -> None:
        """After the last frame. If the motors are still on, the standby holds them."""


class NoBackup:
    """Where there is no other process to fall back on: in lockstep, and for a Python driver."""

    def prepare(self) -> None: ...

    def take_command(self) -> None: ...

    def check(self) -> None: ...

    def leave(self) -> None: ...


class Standby:
    """Making one joins a standby that holds the arms, and with it the robot's live state.

    The caller must have locked the buses.
    """

    def __init__(self, config: Config, robot: Robot) -> None:
        self._config, self._robot = config, robot
        self._connection: StandbyConnection | None = None
        self._replaced: list[StandbyConnection] = []  # open until their processes have exited
        memory_file = self._join()
        if memory_file is None:
            self.leave()
            kill_standbys(config.robot)  # none holds anything, and a frozen one must not resume
            memory_file = create_memory_file("rtcore-state")
            os.ftruncate(memory_file, robot.state_bytes)
            _share_memory(robot, memory_file)
        self._memory_file = memory_file

    def prepare(self) -> None:
        if self._robot.commanded_s is not None:
            return  # held arms cannot wait for a new standby to start
        self.leave()
        kill_standbys(self._config.robot)
        socket_name = make_socket_name("standby", self._config.robot.buses.values())
        connection = StandbyConnection.spawn(self._config, self._memory_file, socket_name)
        self._connection = connection
        while (memory_file := connection.receive_memory(PROBE_PERIOD_S)) is None:
            if connection.has_hung_up() or connection.is_frozen():
                kill_standbys(self._config.robot)
                raise Refused(f"the standby did not start{connection.describe_error()}")
        os.close(memory_file)

    def take_command(self) -> None:
        if self._connection and self._acquire_buses(self._connection):
            kill_standbys(self._config.robot, except_pid=self._connection.pid)
            return
        kill_standbys(self._config.robot)
        log.warning("the standby did not hand the buses over, and is being replaced")
        with suppress(OSError):  # the first frame must still follow; `check` tries again
            self._replace()

    def check(self) -> None:
        """Replaces a standby that is dead or frozen, without waiting for the new one to start."""
        for replaced in [*filter(StandbyConnection.has_exited, self._replaced)]:
            self._replaced.remove(replaced)
            replaced.close()
        if not (connection := self._connection):
            return
        if connection.has_hung_up():
            problem = f"died{connection.describe_error()}"
        elif connection.is_frozen():
            problem = "stopped responding"
        else:
            return
        # A stopped one resumes if this process dies, so it stays until its replacement kills it.
        for standby in find_standbys(list_buses(self._config.robot)):
            if not is_stopped(standby.pid):
                standby.kill()
        self._replace()
        raise Fault(f"the standby {problem}; a new one has been started")

    def leave(self) -> None:
        for connection in filter(None, [self._connection, *self._replaced]):
            connection.close()
        self._connection, self._replaced = None, []

    def _join(self) -> int | None:
        """Return the descriptor of the live state, or None if no standby holds the arms."""
        standbys = [
            standby
            for standby in find_standbys(list_buses(self._config.robot))
            if standby.has_same_arms(self._config.robot) or not is_stopped(standby.pid)
        ]
        if not (standby := _select_standby(self._config, standbys)):
            return None
        self._connection = StandbyConnection(standby.pid, standby.socket_name)
        memory_file = self._connection.receive_memory(JOIN_TIMEOUT_S) or standby.open_memory()
        if memory_file is None:
            return None
        _share_memory(self._robot, memory_file)
        if time.monotonic() - (self._robot.commanded_s or 0) < MOTOR_TIMEOUT_S:
            return memory_file
        os.close(memory_file)
        return None

    def _acquire_buses(self, connection: StandbyConnection) -> bool:
        """Return False in time to keep the motors from timing out."""
        connection.request_command()
        start_s = time.monotonic()
        while True:
            now_s = time.monotonic()  # first, so that a delay of this thread is not counted
            if connection.receive_grant(GRANT_POLL_S):
                return True
            if (
                connection.has_hung_up()
                or is_stopped(connection.pid)
                or now_s - (self._robot.commanded_s or start_s) > MAX_FRAME_GAP_S
                or now_s - start_s > RESPONSE_TIMEOUT_S
            ):
                return False

    def _replace(self) -> None:
        """The new standby gets its own socket name, as the old one may not have exited yet."""
        socket_name = f"rtcore-standby-{uuid.uuid4().hex}"
        replacement = StandbyConnection.spawn(self._config, self._memory_file, socket_name)
        replacement.request_command()
        if self._connection:
            self._replaced.append(self._connection)
        self._connection = replacement


def backup_for(config: Config, robot: Robot) -> Backup:
    return Standby(config, robot) if robot.state_bytes else NoBackup()


def load_standby_state(config: Config, robot: Robot) -> None:
    """Give `robot` the live state of its buses' standby, if there is one. Changes nothing.

    Raises `Refused` if that standby is frozen, or has other arms than `config`.
    """
    if not (standby := _select_standby(config, find_standbys(list_buses(config.robot)))):
        return
    with closing(StandbyConnection(standby.pid, standby.socket_name)) as connection:
        if (memory_file := connection.receive_memory(RESPONSE_TIMEOUT_S)) is not None:
            _share_memory(robot, memory_file)
            os.close(memory_file)
        elif not connection.has_hung_up():
            raise Refused(
                f"the standby (process {standby.pid}) does not respond, and may not hold the "
                "arms; `rtcore run CONFIG --daemon` replaces it"
            )


def is_standby_holding(buses: Iterable[str] | None) -> bool:
    """Whether a standby, and no daemon, sends frames on one of `buses`, or on any bus for None."""
    return any(standby.is_holding() for standby in find_standbys(buses))


def lock_buses(config: Config) -> ExitStack:
    """One daemon for each bus, whoever runs it. The kernel frees the locks when it ends."""
    buses = list_buses(config.robot)
    resolved_buses = {resolve_bus(bus) for bus in buses}
    if len(resolved_buses) < len(buses):
        raise Refused(f"robot.buses gives two arms the same bus: {', '.join(buses)}")
    # A daemon of an earlier release locks only its own spelling, which its standby shows.
    spellings = [
        bus
        for standby in find_standbys(buses)
        for bus, resolved_bus in zip(list_buses(standby.robot), standby.resolved_buses, strict=True)
        if resolved_bus in resolved_buses
    ]
    with ExitStack() as locks:
        for bus in dict.fromkeys([*buses, *resolved_buses, *spellings]):
            lock = locks.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            try:
                lock.bind(f"\0{make_socket_name('lock', [bus])}")
            except OSError as error:
                raise Refused(
                    f"another daemon has the bus {bus}; see `rtcore ctl status`"
                ) from error
        return locks.pop_all()


def _select_standby(config: Config, standbys: list[StandbyInfo]) -> StandbyInfo | None:
    """Raises `Refused` unless `config` can take the arms over from each of `standbys`.

    There are several only while one replaces another.
    """
    for standby in standbys:
        if standby.user_id != os.geteuid():
            raise Refused("another user's standby holds these buses")
        if not standby.has_same_arms(config.robot):
            buses = dict(zip(standby.robot.buses, standby.resolved_buses, strict=False))
            raise Refused(
                f"a standby (process {standby.pid}) has robot.buses = {json.dumps(buses)}; "
                "use these arms in this order until `rtcore ctl home` has parked them"
            )
    return max(standbys, key=StandbyInfo.is_holding, default=None)


def _share_memory(robot: Robot, memory_file: int) -> None:
    if os.fstat(memory_file).st_size != robot.state_bytes:
        raise Refused("another release of rtcore holds these arms; park them with that one")
    robot.share(memoryview(mmap.mmap(memory_file, robot.state_bytes)))
