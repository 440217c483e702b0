"""The real daemon's period error beside plain loops. All are timed together, under one load."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from bench.processes import RTCORE, busy_cores, started
from rtcore._native import Executor, JointLimits, Mailbox, Workspace
from rtcore.clock import make_ticker
from rtcore.config import ControlConfig

HERE = Path(__file__).parent
CONTROL = ControlConfig()
SECONDS = 30


@pytest.fixture(scope="module")
def bare_loop(tmp_path_factory):
    program = tmp_path_factory.mktemp("bench") / "bare_loop"
    subprocess.run(["cc", "-O2", HERE / "bare_loop.c", "-o", program], check=True)
    return program


def p99_us(woke, rate_hz):
    return round(1e6 * float(np.percentile(np.abs(np.diff(woke) - 1 / rate_hz), 99)), 2)


def measure(folder, seconds, loops, busy=False, rate_hz=100):
    """The summary of a demo, and the p99 period error in µs of each loop that ran beside it."""
    options = f"--seconds={seconds}", "--json", f"--set=run.output_dir={folder}"
    options += (f"--set=control.rate_hz={rate_hz}",)
    with ExitStack() as stack:
        demo = stack.enter_context(started(*RTCORE, "demo", *options))
        assert any("running paint" in line for line in demo.stderr)
        if busy:
            stack.enter_context(busy_cores())
        running = {}
        for name, command in loops.items():
            running[name] = stack.enter_context(started(*command))
            time.sleep(0.002)  # so that they do not wake at one instant
        woke = {name: np.loadtxt(process.stdout) for name, process in running.items()}
        summary = json.load(demo.stdout)
    assert summary["faults"] == []
    return summary, {name: p99_us(times, rate_hz) for name, times in woke.items()}


@pytest.mark.parametrize("load", ["idle", "busy"])
def test_period_error(benchmark, report, tmp_path, bare_loop, load):
    python = sys.executable, HERE / "python_loop.py", SECONDS * 100
    bare = bare_loop, SECONDS * 100, CONTROL.priority
    loops = {
        "Python loop": (*python, 0),
        "Python loop at our priority": (*python, CONTROL.priority),
        "C loop at our priority": (*bare, 0, 100),
        "C loop that also spins": (*bare, CONTROL.spin_us, 100),
    }
    summary, p99 = benchmark.pedantic(measure, (tmp_path, SECONDS, loops, load == "busy"))
    ours = summary["period_error_us"]["p99"]
    for name, value in p99.items():
        report(f"p99 period error, {name} (µs)", value)
    for name in (
        "period_error_us",
        "missed_ticks",
        "compute_us",
        "tick_us",
        "latency_ms",
        "chunks",
    ):
        report(f"daemon's {name}", summary[name])
    report("Python loop over daemon", round(p99["Python loop"] / ours))
    assert summary["compute_us"]["p50"] <= 50
    assert load == "idle" or ours <= p99["C loop at our priority"] + 2
    assert load == "idle" or ours <= p99["Python loop"] / 100


def test_250_hz_with_every_core_busy(benchmark, report, tmp_path, bare_loop):
    loops = {"bare": (bare_loop, SECONDS * 250, CONTROL.priority, 0, 250)}
    summary, p99 = benchmark.pedantic(measure, (tmp_path, SECONDS, loops, True, 250))
    report("p99 period error, C loop at our priority (µs)", p99["bare"])
    report("daemon's period_error_us", summary["period_error_us"])
    assert summary["period_error_us"]["p99"] <= p99["bare"] + 2


def test_1000_hz_without_a_bus_with_every_core_busy(benchmark, report, bare_loop):
    """The executor follows fresh noise on 14 joints. The two take turns, as both want the core."""
    limits = [JointLimits(-3, 3, 2, 12, 600, 1, np.inf, j // 7) for j in range(14)]
    rng, ours, theirs = np.random.default_rng(0), [], []

    def one_second_each():
        executor = Executor((Mailbox([0] * 14).capsule(),), limits, 1e-3, 1, Workspace(0, 0, []))
        executor.commit(rng.normal(0, 0.1, (50, 14)), time.monotonic(), 1 / 30)
        ticker = make_ticker(executor, CONTROL)
        time.sleep(1)
        ticker.stop()
        ticks = executor.drain()[1:]
        ours.extend(np.diff(ticks["time_s"] + ticks["late_s"]))
        with started(bare_loop, 1000, CONTROL.priority, 0, 1000) as loop:
            theirs.extend(np.diff(np.loadtxt(loop.stdout)))

    with busy_cores():
        benchmark.pedantic(one_second_each, rounds=10)
    executor_us, bare_us = (p99_us(np.cumsum(periods), 1000) for periods in (ours, theirs))
    report("p99 period error, executor and C loop at our priority (µs)", (executor_us, bare_us))
    assert executor_us <= bare_us + 2


def test_the_daemon_keeps_up_with_a_bare_loop(benchmark, report, tmp_path, bare_loop):
    """CI's check. It is generous, so that it holds on a noisy machine without real-time rights."""
    loops = {"bare": (bare_loop, 1000, CONTROL.priority, 0, 100)}
    summary, p99 = benchmark.pedantic(measure, (tmp_path, 10, loops))
    report("p99 period error, bare loop (µs)", p99["bare"])
    report("daemon's period_error_us", summary["period_error_us"])
    assert summary["period_error_us"]["p99"] <= 10 * max(p99["bare"], 100)
