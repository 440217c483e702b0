"""The real daemon with three mock UVC cameras of 640x480 at 30 Hz, through FFmpeg's V4L2 input."""

import json
import os
import signal
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest

from bench.processes import RTCORE, started
from rtcore import control_socket, records
from rtcore.episode import read_episode
from tests.support.cameras import MockCameras, Mode, build_v4l2_mock, make_overrides
from tests.support.processes import wait_for

CAMERA_NAMES = "base", "left_wrist", "right_wrist"
RUN_OPTIONS = "--json", "--exit-on-fault"
DURATION_S, RATE_HZ, ROUND_COUNT = 10, 30, 4


@pytest.fixture(scope="module")
def common_options(tmp_path_factory):
    """Starts the simulator and the policy server, and yields the options that address them."""
    prefix = f"@rtcore-bench-{uuid.uuid4()}"
    overrides = (
        f"run.output_dir={tmp_path_factory.mktemp('episodes')}",
        "sim.camera_hz=1",  # its images are not used
        "cameras.max_age_s=5",  # old frames are measured, and must not stop the arms
        *(f"{key}.endpoint=ipc://{prefix}-{key}" for key in ("policy", "cameras")),
        *(f"robot.buses.{arm}=unix:{prefix}-{arm}" for arm in ("left", "right")),
    )
    options = "configs/sim.toml", *(f"--set={override}" for override in overrides)
    with started(*RTCORE, "sim", *options) as sim, started(*RTCORE, "serve", *options) as server:
        wait_for(sim, "simulating")
        wait_for(server, "ready")
        yield options


@pytest.fixture
def mocks(tmp_path, monkeypatch):
    return MockCameras(tmp_path / "dev", build_v4l2_mock(tmp_path), monkeypatch)


def add_cameras(mocks, fourcc):
    devices = {name: mocks.add_uvc(name, [Mode(fourcc, 640, 480)]) for name in CAMERA_NAMES}
    return [f"--set={override}" for override in make_overrides(devices)]


def measure_reading(reading, options, ages_file):
    """Return the summary of an episode, and the age in ms of each of its frames on arrival."""
    daemon_command = sys.executable, Path(__file__).with_name("camera_daemon.py"), reading
    arguments = "run", *options, *RUN_OPTIONS, "--shadow", f"--seconds={DURATION_S}"
    with started(*daemon_command, ages_file, *arguments) as daemon:
        output, errors = daemon.communicate()
    assert daemon.returncode == 0, errors
    return json.loads(output), 1e3 * np.load(ages_file)[-len(CAMERA_NAMES) * RATE_HZ * DURATION_S :]


@pytest.mark.parametrize("fourcc", ["MJPG", "YUYV"])
def test_jitter_and_frame_age(benchmark, report, common_options, mocks, tmp_path, fourcc):
    options = *common_options, *add_cameras(mocks, fourcc)
    results = {"in-process": [], "child": []}

    def measure_both():
        for reading, episodes in results.items():
            episodes.append(measure_reading(reading, options, tmp_path / "ages.npy"))

    benchmark.pedantic(measure_both, rounds=ROUND_COUNT)
    jitter_us, age_ms = {}, {}
    for reading, episodes in results.items():
        summaries, ages_ms = zip(*episodes, strict=True)
        p99s_us = [summary["period_error_us"]["p99"] for summary in summaries]
        # A p99 is ten ticks of an episode, and a shared host only ever adds to it.
        jitter_us[reading], age_ms[reading] = min(p99s_us), np.median(np.hstack(ages_ms))
        report(f"{reading}: p99 period error of each episode (us)", p99s_us)
        for name in ("missed_ticks", "dropped_pictures"):
            report(f"{reading}: {name}", sum(summary[name] for summary in summaries))
        percentiles_ms = np.percentile(np.hstack(ages_ms), [50, 99]).round(2).tolist()
        report(f"{reading}: frame age, p50 and p99 (ms)", percentiles_ms)
    added_age_ms = float(age_ms["child"] - age_ms["in-process"])
    report("median age added by the child process (ms)", round(added_age_ms, 2))
    assert added_age_ms < 1
    assert jitter_us["child"] <= jitter_us["in-process"] + 2


def test_stop_with_frozen_capture_processes(benchmark, report, common_options, mocks):
    options = *common_options, *add_cameras(mocks, "MJPG")
    with started(*RTCORE, "run", *options, *RUN_OPTIONS) as daemon:
        wait_for(daemon, "running paint")
        time.sleep(0.5)
        for pid in (pids := mocks.find_capture_pids()):
            os.kill(pid, signal.SIGSTOP)
        time.sleep(0.2)
        sent_s = time.monotonic()
        benchmark.pedantic(control_socket.ask, ("stop", None, daemon.pid))
        daemon.terminate()
        summary = json.loads(daemon.communicate()[0])
    ticks = [tick for tick in read_episode(summary["episode"]) if isinstance(tick, records.Tick)]
    index = np.searchsorted([tick.time_s + tick.late_s for tick in ticks], sent_s)
    assert (len(pids), summary["faults"]) == (3, [])
    assert ticks[index - 1].plan, "no trajectory was being executed"
    tick_count = next(count for count, tick in enumerate(ticks[index:], 1) if not tick.plan)
    report("ticks from sending stop to the first that brakes", tick_count)
    assert tick_count <= 2
