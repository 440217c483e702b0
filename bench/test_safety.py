"""How quickly the arms are caught and stopped, by the stamps in the CAN log."""

import signal
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest

from bench.processes import RTCORE, busy_cores, started
from rtcore import control_socket
from tests.support import can_checker
from tests.support.processes import until_state, wait_for


@pytest.fixture
def start(tmp_path):
    options = (
        "configs/sim.toml",
        f"--set=run.output_dir={tmp_path}",
        f"--set=sim.can_log={tmp_path}/log",
    )
    with ExitStack() as stack:

        def process(command, *more):
            return stack.enter_context(started(*RTCORE, command, *options, *more))

        wait_for(process("sim"), "simulating")
        yield process, stack
    time.sleep(1.5)  # for the standby to see that the bus has gone


@pytest.mark.parametrize("load", ["idle", "busy"])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=lambda blow: blow.name)
def test_takeover(benchmark, report, start, tmp_path, blow, load):
    process, stack = start
    if load == "busy":
        stack.enter_context(busy_cores())

    def strike():
        daemon = process("run", "--daemon")
        until_state("holding" if (tmp_path / "log").stat().st_size else "off")
        subprocess.run([*RTCORE, "ctl", "open"], check=True, capture_output=True)
        struck = time.time()
        daemon.send_signal(blow)
        time.sleep(0.6)
        return struck

    strikes = []
    benchmark.pedantic(lambda: strikes.append(strike()), rounds=3)
    times = can_checker.streams(tmp_path / "log")["can_left", 1].time
    gaps = np.diff(times)
    taking = np.any([(times[1:] > at) & (times[1:] < at + 0.5) for at in strikes], axis=0)
    report("longest gap in a takeover (ms)", round(1e3 * gaps[taking].max(), 1))
    report("longest other gap, handing back included (ms)", round(1e3 * gaps[~taking].max(), 1))
    assert gaps.max() < 0.1


def test_stop(benchmark, report, start, tmp_path):
    process, _ = start
    process("jog", "--by=1", "--set=limits.velocity=10", "--set=limits.acceleration=6")
    until_state("running")
    time.sleep(1.3)  # to the middle of the move
    (connection,) = control_socket.daemons().values()
    sent = time.time()
    control_socket.send(connection, "stop")
    control_socket.receive(connection)
    stream = can_checker.streams(tmp_path / "log")["can_left", 1]
    steps = np.diff(stream.target[np.searchsorted(stream.time, sent) - 4 :])
    slower = np.argmax(steps[3:] < steps[:3].mean() - 4e-4) + 1
    report("frames after the order until the target is visibly slower", int(slower))
    assert steps[:3].mean() > 0.004
    assert slower <= 3  # two ticks, and one more to show through the frames' rounding

    stop = [*RTCORE, "ctl", "stop"]
    benchmark.pedantic(subprocess.run, (stop,), {"check": True, "capture_output": True}, rounds=20)
    assert benchmark.stats["median"] < 0.15
