"""The standby. It watches the daemon's frames, and holds the last target when they stop."""

import fcntl
import mmap
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from rtcore._native import open_pidfd, signal_pidfd
from rtcore.clock import WallClock
from rtcore.config import Config
from rtcore.daemon.standby_connection import ACQUIRE, GRANTED
from rtcore.daemon.standby_discovery import TICK_THREAD_NAME, kill_standbys, read_thread_status
from rtcore.motion.controller import POLL_S, Controller, JointFault
from rtcore.motion.upkeep import Upkeep
from rtcore.robot import make_robot

LOOK_S = 0.005
FROZEN_S = 0.04  # without a frame, beyond one period
STARVED_S = 0.3  # a tick that only waits for a core gets this long; the motors let go at 0.4
FENCE_S = 0.02
LIMP_S = 1.0  # of no bus or no enabled motor, after which there is nothing left to hold


class Wanted(BaseException):
    """A daemon asks for the buses."""


class StandbyProcess:
    def __init__(self, config: Config, listener: socket.socket, memory_file: int) -> None:
        self._config, self._listener, self._memory_file = config, listener, memory_file
        self._clock = WallClock(config.control)
        self._robot = make_robot(config)
        self._robot.share(memoryview(mmap.mmap(memory_file, self._robot.state_bytes)))
        self._visitors: list[socket.socket] = []
        self._claimant: socket.socket | None = None

    def run(self) -> None:
        kill_standbys(self._config.robot, except_pid=os.getpid())  # those that it replaces
        while not self._claimant:
            self._listen(POLL_S)
            if not self._visitors and not self._claimant:
                break  # its daemon left before it took command
        while True:
            if daemon := self._claimant:
                self._claimant = None
                self._watch(daemon)
            if self._robot.commanded_s is None:
                return
            with suppress(Wanted):
                self._hold()
                return

    def _watch(self, daemon: socket.socket) -> None:
        """Returns once the daemon is sure to send no more frames."""
        pid, period_s = _get_peer_ids(daemon)[0], 1 / self._config.control.rate_hz
        with (
            daemon,
            suppress(ProcessLookupError, ConnectionError),
            os.fdopen(open_pidfd(pid), "rb", buffering=0) as process,
        ):
            _resume_on_hang_up(daemon)
            daemon.send(GRANTED)
            last_s, silent_s = None, 0.0
            while not select.select([daemon], [], [], LOOK_S)[0]:
                self._listen(0)
                commanded_s = self._robot.commanded_s
                # Counted in looks, so that a pause of the whole machine is no silence.
                silent_s = silent_s + LOOK_S if commanded_s and commanded_s == last_s else 0
                last_s = commanded_s
                if silent_s > FROZEN_S + period_s and (silent_s > STARVED_S or _frozen(pid)):
                    signal_pidfd(process.fileno(), signal.SIGKILL)
                    select.select([process], [], [], FENCE_S)
                    return

    def _hold(self) -> None:
        """Until there is nothing left to hold, or a daemon wants the buses."""
        robot, clock = self._robot, self._clock
        robot.set_floating(False)
        controller = Controller(self._config, robot, clock)
        try:
            controller.start()
            upkeep, holding_s = Upkeep(controller), clock.now()
            controller.on_poll = self._yield_to_a_daemon
            while clock.now() - holding_s < LIMP_S:
                with suppress(Exception):  # it holds what it can, and there is nobody to tell
                    controller.sleep(POLL_S)
                    upkeep.tend()
                    upkeep.check()
                stopped = controller.each("faults") & JointFault.MOTOR_STATUS.value
                if not (robot.unreachable or stopped.all()):
                    holding_s = clock.now()
        finally:
            clock.stop_ticking()
            robot.close()

    def _yield_to_a_daemon(self) -> None:
        self._listen(0)
        if self._claimant:
            raise Wanted

    def _listen(self, seconds: float) -> None:
        for ready in select.select([self._listener, *self._visitors], [], [], seconds)[0]:
            with suppress(ConnectionError):
                if ready is self._listener:
                    self._admit(ready.accept()[0])
                    continue
                self._visitors.remove(ready)
                if ready.recv(16) == ACQUIRE:
                    self._claimant = ready

    def _admit(self, visitor: socket.socket) -> None:
        pid, uid = _get_peer_ids(visitor)
        if uid != os.geteuid():
            return
        if problem := _find_supervision_problem(pid):
            visitor.send(problem.encode())
        else:
            self._visitors.append(visitor)
            socket.send_fds(visitor, [b"state"], [self._memory_file])


def _get_peer_ids(connection: socket.socket) -> tuple[int, int]:
    """Return the process and user ids at the other end."""
    pid, uid, _ = struct.unpack(
        "iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return pid, uid


def _resume_on_hang_up(daemon: socket.socket) -> None:
    """Have the kernel send SIGCONT when `daemon` hangs up, in case this process is stopped."""
    fcntl.fcntl(daemon, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(daemon, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(daemon, fcntl.F_SETFL, os.O_ASYNC)


def _find_supervision_problem(pid: int) -> str | None:
    """Make each system call that a takeover from process `pid` needs, with the null signal."""
    try:
        with os.fdopen(open_pidfd(pid), "rb", buffering=0) as process:
            signal_pidfd(process.fileno(), 0)
        read_thread_status(pid, pid)
    except OSError as error:
        return (
            f"the standby cannot supervise the daemon: {error}. It needs Linux 5.3 or later, "
            "/proc, the daemon's PID namespace, and a seccomp profile that allows pidfd_open and "
            "pidfd_send_signal"
        )
    return None


def _frozen(pid: int) -> bool:
    """Whether the daemon is stopped, or its tick waits for something other than the machine.

    A tick can be late for want of a core or a page, and a hypervisor can hold back its timer.
    """
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            name, state, _ = read_thread_status(pid, int(task.name))
            if state in "Tt":
                return True
            if name == TICK_THREAD_NAME and state == "S":
                waiting_in = (task / "wchan").read_text()  # 0 if it has just woken
                return waiting_in != "0" and "nanosleep" not in waiting_in
    return False


def main() -> None:
    listener, memory_file, text = sys.argv[1:4]  # the socket's name follows, for `find_standbys`
    config = msgspec.json.decode(text, type=Config)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # they would drop the arms
    standby = StandbyProcess(config, socket.socket(fileno=int(listener)), int(memory_file))
    with suppress(OSError):  # so that a busy machine does not delay a takeover
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(min(1, config.control.priority)))
    standby.run()


if __name__ == "__main__":
    main()
