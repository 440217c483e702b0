"""Frozen standbys and mismatched buses, with real processes, judged from the frames."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from rtcore import control_socket
from rtcore._native import create_memory_file
from rtcore.clock import WallClock
from rtcore.commands.check import _check_robot
from rtcore.daemon.standby import backup_for, is_standby_holding, load_standby_state, lock_buses
from rtcore.daemon.standby_discovery import MODULE, find_standbys, is_stopped
from rtcore.errors import Refused
from rtcore.robot import make_robot
from tests.support import can_checker
from tests.support.processes import until as wait_until
from tests.support.processes import wait_for

BLOCK, SPIN = signal.SIGUSR1, signal.SIGUSR2
# BLOCK and SPIN wedge a standby's main thread. HAND_OVER_SIGNAL is sent just before a hand-over.
FAULT_INJECTION = f"""
import os, signal, sys, time

def spin(*_):
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    while True:
        pass

if {MODULE!r} in sys.orig_argv:
    signal.signal({BLOCK:d}, lambda *_: time.sleep(60))
    signal.signal({SPIN:d}, spin)
elif number := int(os.environ.get("HAND_OVER_SIGNAL", 0)):
    from rtcore.daemon.standby import Standby

    def take_command(self, original=Standby.take_command):
        os.kill(self._connection.pid, number)
        original(self)

    Standby.take_command = take_command
"""


class Rig:
    """A simulator on socket files, and a daemon that holds its arms."""

    def __init__(self, launch, directory):
        self.launch, self.log = launch, directory / "can.log"
        self.buses = {arm: f"unix:{directory}/{arm}" for arm in ("left", "right")}
        self.options = [f"--set=robot.buses.{arm}=unix:{arm}" for arm in self.buses]
        simulator = launch("sim", *self.options, f"--set=sim.can_log={self.log}")
        self.daemon = launch("run", "--daemon", *self.options)
        wait_for(simulator, "simulating")
        wait_for_state("off")
        assert "error" not in control_socket.ask("open")
        self.start_s = time.time()

    def restart_daemon(self, *options, state="holding"):
        self.daemon = self.launch("run", "--daemon", *self.options, *options)
        wait_for_state(state)

    def kill_daemon(self):
        self.daemon.kill()
        self.daemon.wait()

    def get_standby_pids(self):
        return [standby.pid for standby in find_standbys(self.buses.values())]

    def signal_standby(self, number):
        (pid,) = self.get_standby_pids()
        os.kill(pid, number)
        return pid

    def wait_for_replacement(self, old_pid):
        """Return once the new standby has started, and is the only one."""
        wait_until(lambda: old_pid not in self.get_standby_pids(), 10)
        (pid,) = self.get_standby_pids()
        status = Path(f"/proc/{pid}/status")
        wait_until(lambda: int(status.read_text().split("SigIgn:")[1].split()[0], 16) & 1, 10)
        wait_until(lambda: "State:\tS" in status.read_text(), 10)

    def assert_held(self):
        """One sender at a time since `start_s`, and no motor has timed out."""
        time.sleep(0.5)
        end_s = time.time()
        wait_until(lambda: can_checker.streams(self.log)["can_right", 6].time[-1] > end_s, 5)
        assert " 012#D" not in self.log.read_text()
        for stream in can_checker.streams(self.log).values():
            times_s = stream.time[stream.time > self.start_s]
            assert np.diff(times_s).max() < 0.4
            assert (times_s[20:] - times_s[:-20]).min() > 0.17


@pytest.fixture
def rig(launch, tmp_path_factory, tmp_path, monkeypatch):
    directory = tmp_path_factory.mktemp("site")
    (directory / "sitecustomize.py").write_text(FAULT_INJECTION)
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    rig = Rig(launch, tmp_path)
    yield rig
    rig.kill_daemon()
    for standby in find_standbys(rig.buses.values()):
        standby.kill()


def get_status():
    with suppress(Refused):
        return control_socket.ask("status")
    return {}


def wait_for_state(state):
    wait_until(lambda: get_status().get("state") == state, 10)


def with_buses(config, buses):
    return replace(config, robot=replace(config.robot, buses=buses, start_pose=()), workspace=None)


def test_a_frozen_standby_is_replaced_with_or_without_a_daemon(rig, configure):
    # Starved of CPU time, which is not frozen.
    (pid,) = rig.get_standby_pids()
    cpus = {min(os.sched_getaffinity(0))}
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy_loop:
        try:
            os.sched_setaffinity(busy_loop.pid, cpus)
            os.sched_setaffinity(pid, cpus)
            os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))
            time.sleep(1)
        finally:
            busy_loop.kill()
    assert get_status()["state"] == "holding"

    # Frozen while the daemon runs.
    for number in (BLOCK, SPIN, signal.SIGSTOP):
        start_s, pid = time.monotonic(), rig.signal_standby(number)
        wait_for(rig.daemon, "the standby stopped responding")
        assert time.monotonic() - start_s < 1
        if number != signal.SIGSTOP:
            rig.wait_for_replacement(pid)
            time.sleep(0.15)  # for the daemon to see its first response
    assert not is_standby_holding(rig.buses.values())
    rig.kill_daemon()  # while the last replacement is still starting
    rig.wait_for_replacement(pid)
    rig.assert_held()
    assert is_standby_holding(rig.buses.values())

    # Frozen while it holds alone: `check` only reports it, and a new daemon kills it.
    config = with_buses(configure(), rig.buses)
    pid = rig.signal_standby(signal.SIGSTOP)
    (finding,) = _check_robot(config, make_robot(config), WallClock(config.control))
    assert finding.level == "failed" and f"(process {pid}) does not respond" in finding.detail
    assert is_stopped(pid) and not is_standby_holding(rig.buses.values())
    assert float(rig.log.read_text().splitlines()[-2][1:18]) < time.time() - 0.9

    rig.restart_daemon(state="off")
    assert rig.get_standby_pids() == []  # so it cannot resume
    assert "error" not in control_socket.ask("open")
    assert get_status()["state"] == "holding"


def test_the_hold_survives_a_freeze_at_a_takeover_or_a_hand_over(rig, monkeypatch):
    pid = rig.signal_standby(signal.SIGSTOP)
    wait_until(lambda: is_stopped(pid))
    for number in (signal.SIGSTOP, BLOCK):
        rig.kill_daemon()
        monkeypatch.setenv("HAND_OVER_SIGNAL", str(int(number)))
        (pid,) = rig.get_standby_pids()
        rig.restart_daemon()
        rig.wait_for_replacement(pid)
    rig.kill_daemon()
    rig.assert_held()


def test_other_buses_are_rejected_and_another_spelling_takes_over(rig, configure, tmp_path):
    left, right = rig.buses.values()
    (tmp_path / "link").symlink_to("left")
    link = f"unix:{tmp_path}/link"
    with pytest.raises(Refused, match="another daemon has the bus"):
        lock_buses(with_buses(configure(), {"left": link}))
    with pytest.raises(Refused, match="two arms the same bus"):
        lock_buses(with_buses(configure(), {"left": left, "right": link}))

    rig.kill_daemon()
    frame_offset = len(rig.log.read_text())
    for buses in (
        {"right": right, "left": left},
        {"left": right, "right": left},
        {"right": left, "left": right},
        {"right": right},
        {"left": left, "right": right, "third": "unix:third"},
        {"left": link, "right": "unix:other"},
    ):
        config = with_buses(configure(), buses)
        with pytest.raises(Refused, match=f'has robot.buses = {{"left": "{left}", "right"'):
            backup_for(config, make_robot(config))
    rig.restart_daemon(f"--set=robot.buses.left={link}")
    rig.assert_held()
    assert " 7FF#" not in rig.log.read_text()[frame_offset:]

    assert control_socket.ask("release")["state"] == "off"
    wait_until(lambda: not rig.get_standby_pids(), 10)
    wait_until(lambda: rig.log.read_text().count("#FFFFFFFFFFFFFFFD") == 14, 5)
    last_frames = [line.split()[2] for line in rig.log.read_text().splitlines()[-28:]]
    assert [frame[:5] for frame in last_frames[1::2]] == [f"01{i}#0" for i in "76543217654321"]


def test_a_standby_of_the_previous_release_is_found(configure):
    """Its command line does not have its socket's name."""
    config = configure()
    robot, buses = make_robot(config), " ".join(config.robot.buses.values())
    address = f"\0rtcore-standby-{hashlib.sha256(buses.encode()).hexdigest()[:32]}"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon,
        os.fdopen(create_memory_file("state"), "wb", buffering=0) as memory,
    ):
        listener.bind(address)
        listener.listen()
        daemon.connect(address)
        memory.write(np.float64(12.5).tobytes().ljust(robot.state_bytes, b"\0"))
        descriptors = listener.fileno(), memory.fileno()
        arguments = *map(str, descriptors), msgspec.json.encode(config)
        command = [sys.executable, "-P", "-m", MODULE, *arguments]
        with subprocess.Popen(command, pass_fds=descriptors, start_new_session=True) as standby:
            try:
                daemon.recv(16)
                load_standby_state(config, robot)
            finally:
                standby.kill()
    assert robot.commanded_s == 12.5
