"""Puts a daemon on the wall clock, with its locks, standby, control socket, signals and keys."""

import math
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from rtcore import control_socket, terminal
from rtcore.clock import WallClock
from rtcore.config import Config
from rtcore.daemon import preflight
from rtcore.daemon.daemon import Daemon, DaemonOptions
from rtcore.daemon.desk import Desk
from rtcore.daemon.standby import backup_for, lock_buses
from rtcore.daemon.state_machine import Event
from rtcore.daemon.task import Task
from rtcore.motion.limits import joint_limits
from rtcore.robot import Robot, make_robot


@contextmanager
def robot_of(config: Config) -> Iterator[Robot]:
    with closing(make_robot(config)) as robot:
        joint_limits(config, robot.joints)  # bad ones are refused before anything is waited for
        yield robot


def run_daemon(
    config: Config,
    robot: Robot,
    clock: WallClock,
    task: Task,
    *,
    yes: bool,
    is_persistent: bool = False,
    exit_on_fault: bool = False,
) -> int:
    """Returns the exit status. A persistent daemon takes `ctl start` as the operator's go."""
    keyboard = terminal.Keyboard(lambda: daemon.submit(Event.STOP))
    options = DaemonOptions(is_persistent, exit_on_fault)
    if robot.physical:
        options = replace(
            options,
            max_wait_s=terminal.MAX_UNCONFIRMED_WAIT_S if yes else -math.inf,
            read_confirmation=None if is_persistent else keyboard.read_confirmation,
            on_start=keyboard.enable_stop_keys,
        )
    with lock_buses(config), closing(keyboard):
        preflight.require(preflight.check_real_time(config.control))
        daemon = Daemon(config, robot, clock, backup_for(config, robot), task, options)
        terminal.keep_running()
        terminal.on_signals(
            lambda number: daemon.submit(
                Event.INTERRUPT if number == signal.SIGINT else Event.TERMINATE
            )
        )
        with control_socket.serving(Desk(config, daemon, task).answer):
            daemon.run()
    return int(bool(daemon.faults if is_persistent else daemon.failure_count))
