"""Killing and freezing the real processes, judged from the frames."""

import os
import pty
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from rtcore import control_socket, records
from rtcore.daemon.standby_process import _frozen
from rtcore.episode import read_episode
from rtcore.errors import Refused
from rtcore.terminal import Keyboard
from tests.support import can_checker
from tests.support.processes import ctl, result, until, until_state, wait_for


@pytest.fixture
def rig(launch, tmp_path, configure):
    """Three processes, with the policy driving."""
    log, config = tmp_path / "can.log", configure()
    sim, server = launch("sim", f"--set=sim.can_log={log}"), launch("serve")
    daemon = launch("run", "--json", "--seconds=100", "--set=policy.silence_s=2")
    wait_for(daemon, "running paint")
    time.sleep(1)

    def standby_pid():
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            try:
                if (
                    config.robot.buses["left"] in (line := Path(f"/proc/{pid}/cmdline").read_text())
                    and "standby_process" in line
                ):
                    return int(pid)
            except OSError:
                continue
        return None

    yield SimpleNamespace(**locals())
    sim.kill()
    daemon.kill()
    until(lambda: standby_pid() is None)  # it ends when the bus has gone


def assert_held(log, since):
    """No long gap, no second commander, no motor timed out, and nothing moves."""
    assert " 012#D" not in log.read_text()
    for stream in can_checker.streams(log).values():
        gaps = np.diff(stream.time[stream.time > since - 0.1])
        assert gaps.max() < 0.25  # bench/test_safety.py holds it to 0.1
        assert np.median(gaps) == pytest.approx(0.01, abs=0.001)
        assert np.ptp(stream.target[-50:]) == 0
    assert can_checker.streams(log)["can_left", 2].measured[-1] > 1


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_the_standby_holds_and_a_new_daemon_takes_the_arms_back(rig, launch, blow):
    struck, struck_s = time.time(), time.monotonic()
    os.killpg(rig.daemon.pid, blow)
    assert rig.daemon.wait(10) == -signal.SIGKILL  # a frozen one is fenced
    time.sleep(1)
    assert_held(rig.log, struck)
    for stream in can_checker.streams(rig.log).values():
        assert stream.target[-1] == pytest.approx(
            stream.target[stream.time < struck + 0.02][-1], abs=0.03
        )

    # Pitfall 13: the episode opens, with at most its last second lost.
    found = list(read_episode(next(rig.tmp_path.glob("*.mcap"))))
    for kind in (records.Tick, records.Video):
        assert max(r.time_s for r in found if isinstance(r, kind)) > struck_s - 1

    mark = len(rig.log.read_text())
    assert result(launch("check", "--json"))["passed"]
    daemon = launch("run", "--daemon")
    until_state("holding")
    time.sleep(0.6)
    assert_held(rig.log, struck)
    ctl("home")
    since = rig.log.read_text()[mark:]
    assert " 7FF#" not in since
    assert "#FFFFFFFFFFFFFF" not in since
    until_state("off")
    assert can_checker.streams(rig.log)["can_left", 2].measured[-1] < 0.03
    until(lambda: rig.standby_pid() is None)
    daemon.terminate()
    assert daemon.wait(10) == 0


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_pitfall_3_a_dead_server_is_a_fault_and_a_signal_then_leaves_the_hold(rig, blow):
    struck = time.time()
    rig.server.send_signal(blow)
    until_state("faulted")
    rig.daemon.terminate()
    assert "no usable chunk" in result(rig.daemon, status=1)["faults"][0]
    time.sleep(1)
    assert_held(rig.log, struck)


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGHUP])
def test_pitfall_3_other_signals_park_the_arms_and_save_the_episode(rig, blow):
    rig.daemon.send_signal(signal.SIGTSTP)
    rig.daemon.send_signal(blow)
    found = read_episode(result(rig.daemon)["episode"])
    assert [record.name for record in found if isinstance(record, records.Event)][-1] == "off"
    assert can_checker.violations(rig.log) == []
    assert can_checker.streams(rig.log)["can_left", 2].measured[-1] < 0.03


def test_arms_that_are_handed_back_near_rest_stay_down(launch, tmp_path):
    log = tmp_path / "can.log"
    wait_for(launch("sim", f"--set=sim.can_log={log}"), "simulating")
    daemon = launch("run", "--daemon")
    until_state("off")
    ctl("open")
    daemon.kill()
    daemon.wait()
    launch("run", "--daemon")
    until_state("holding")
    ctl("home")
    until_state("off")
    assert can_checker.streams(log)["can_left", 2].target.max() < 0.05


def test_a_dead_standby_is_replaced_and_a_bus_has_one_daemon(rig, launch):
    second = launch("run", "--daemon")
    assert "another daemon has the bus" in second.communicate(timeout=60)[1]
    (path,) = control_socket.folder().glob("*.sock")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert ctl("pause")["state"] == "paused"
    assert "not accepted" not in str(ctl("start"))

    os.kill(rig.standby_pid(), signal.SIGKILL)
    until_state("faulted")
    time.sleep(3)
    struck = time.time()
    rig.daemon.kill()
    time.sleep(1)
    assert_held(rig.log, struck)


# A seccomp filter that fails one system call with ENOSYS, as an old kernel or a container does.
DENY_SYSTEM_CALL = """
import ctypes, struct
instructions = (0x20, 0, 0, 0), (0x15, 0, 1, {number}), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(program))) == 0
"""
BREAK_STANDBY_IMPORT = """
import sys
if "rtcore.daemon.standby_process" in sys.orig_argv:
    sys.modules["rtcore.motion.upkeep"] = None
"""


@pytest.mark.parametrize(
    ("startup_code", "reason"),
    [
        (DENY_SYSTEM_CALL.format(number=434), "Function not implemented. It needs Linux 5.3"),
        (DENY_SYSTEM_CALL.format(number=424), "Function not implemented. It needs Linux 5.3"),
        (BREAK_STANDBY_IMPORT, "did not start (ModuleNotFoundError: import of rtcore.motion"),
    ],
    ids=["pidfd_open", "pidfd_send_signal", "import error"],
)
def test_no_motor_is_enabled_without_a_working_standby(
    launch, tmp_path, monkeypatch, startup_code, reason
):
    log = tmp_path / "can.log"
    simulator = launch("sim", f"--set=sim.can_log={log}")
    assert "simulating" in simulator.stderr.readline()
    (tmp_path / "sitecustomize.py").write_text(startup_code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    daemon = launch("jog")
    assert reason in daemon.communicate(timeout=60)[1]
    assert daemon.returncode == 1
    simulator.terminate()
    simulator.wait()
    frames = log.read_text()
    assert frames  # the preflight reached the motors
    assert "FFFFFFFFFFFFFFFC" not in frames  # the command that enables one


def test_with_one_bus_gone_the_standby_still_holds_the_other_arm(launch, tmp_path):
    log, left = tmp_path / "can.log", tmp_path / "left"
    bus = f"--set=robot.buses.left=unix:{left.name}"
    wait_for(launch("sim", bus, f"--set=sim.can_log={log}"), "simulating")
    daemon = launch("run", bus, "--daemon")
    until_state("off")
    assert any(
        f["subject"] == "arms" and f["level"] == "ok"
        for f in result(launch("check", bus, "--json", "--set=run.wait_seconds=1"), 1)["findings"]
    )
    ctl("open")
    left.unlink()  # nobody can connect to it any more
    daemon.kill()
    time.sleep(1.5)
    assert can_checker.streams(log)["can_right", 2].time[-1] > time.time() - 0.7


def test_the_control_folder_must_be_private():
    control_socket.folder().chmod(0o755)
    with pytest.raises(Refused, match="only this user"):
        control_socket.daemons()


def test_ctl_imports_nothing_heavy():
    code = "import rtcore.cli, rtcore.commands.ctl, sys\n"
    code += "print({'numpy', 'msgspec', 'zmq'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("typed", [b"go\n", b"\n"])
def test_only_a_fresh_go_starts_and_then_any_key_stops(monkeypatch, typed):
    keys, terminal = pty.openpty()
    monkeypatch.setattr("rtcore.terminal.STDIN", terminal)
    monkeypatch.setattr("os.tcgetpgrp", lambda _: os.getpgrp())
    os.write(keys, b"go\n")  # before the question
    time.sleep(0.05)
    stopped, pending = Event(), [typed]
    keyboard = Keyboard(stopped.set)
    if typed == b"\n":
        with pytest.raises(Refused, match="did not say go"):
            keyboard.read_confirmation(lambda: pending and os.write(keys, pending.pop()))
        return
    keyboard.read_confirmation(lambda: pending and os.write(keys, pending.pop()))
    keyboard.enable_stop_keys()
    assert not stopped.is_set()
    os.write(keys, b" ")
    assert stopped.wait(5)
    os.close(keys)


@pytest.mark.parametrize(("wait", "frozen"), [("time.sleep(60)", False), ("input()", True)])
def test_a_tick_whose_timer_is_late_is_not_frozen_but_one_that_is_blocked_is(wait, frozen):
    code = f"import ctypes, time; ctypes.CDLL(None).prctl(15, b'rtcore-tick'); print(); {wait}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as process:
        process.stdout.readline()
        time.sleep(0.5)
        found = _frozen(process.pid)
        process.kill()
    assert found == frozen
