import ctypes
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from rtcore import _native
from rtcore._native import Executor, JointLimits, Ticker, Workspace
from rtcore.config import MpcConfig
from rtcore.motion.tracking import mpc
from tests.support import ROOT
from tests.support.plant import Plant, yam_stream

RAMP = 0.5 * np.arange(128) / 30


def speeds(plant):
    return np.diff(plant.sent[:, 0]) * 100


def test_smooth_trails_a_ramp_by_its_time_constant():
    plant = Plant(smooth_hz=8)
    plant.play(RAMP)
    plant.run(2)
    assert plant.sent[-1] == pytest.approx(0.5 * (2 - 1 / (2 * np.pi * 8)))


def test_pitfalls_4_and_6_late_chunks_of_one_ramp_leave_no_seam():
    plant, rng = Plant(smooth_hz=8), np.random.default_rng(0)
    plant.play(RAMP[:50])
    for first in range(12, 72, 12):
        plant.run(first / 30 + rng.uniform(0.05, 0.3) - plant.now)
        plant.play(RAMP[first : first + 50], start=first / 30)
    plant.run(0.3)
    assert speeds(plant)[50:] == pytest.approx(0.5, abs=1e-6)


def test_pitfall_5_a_plan_that_runs_dry_brakes_onto_its_last_row():
    plant = Plant(smooth_hz=8)
    plant.play(3 * RAMP[:30])
    plant.run(0.9)
    plant.stuck_at = [1.0]  # the arm trails, and the target must not go back to it
    ticks = plant.run(1)
    assert plant.retreat() < 1e-4
    assert plant.sent[-1] == pytest.approx(3 * RAMP[29])
    assert not ticks["moving"][-1]
    plant.assert_legal()


def test_hold_brakes_at_once_and_voids_plans_still_queued():
    plant = Plant()
    plant.play(RAMP)
    plant.run(1)
    plant.play(RAMP + 1)
    plant.executor.hold()
    assert not plant.run(1)["plan"].any()
    assert speeds(plant)[-100] < 0.5
    assert plant.sent[-1] == pytest.approx(0.52, abs=0.01)
    plant.assert_legal()


@pytest.mark.parametrize("trouble", [{"healthy": False}, {"silent_since": 1.0}])
def test_a_fault_brakes_latches_and_keeps_the_frames_coming(trouble):
    plant = Plant()
    plant.play(RAMP)
    plant.run(1)
    vars(plant).update(trouble)
    plant.run(0.5)
    plant.healthy, plant.silent_since, frames = True, None, len(plant.sent)
    plant.play(RAMP)
    assert plant.run(1)["faults"][:, 0].all()
    assert len(plant.sent) == frames + 100
    assert np.ptp(plant.sent[-100:]) == 0
    plant.assert_legal()


@pytest.mark.parametrize(
    "rows", [[[0], [np.nan]], [[0], [np.inf]], [[0]], [[0, 0]] * 2, [[0]] * 129]
)
def test_a_bad_plan_is_refused(rows):
    with pytest.raises(ValueError, match="plan"):
        Plant().play(rows)


def test_a_stall_of_the_host_is_not_blamed_on_a_motor():
    plant = Plant()
    plant.run(1)
    plant.silent_since = plant.now  # the answer to the last frame
    plant.now += 0.3
    assert not plant.run(0.01)["faults"].any()


def test_full_queues_drop_and_count():
    plant = Plant()
    assert [plant.executor.commit(np.zeros((2, 1)), 0, 1) for _ in range(5)] == [1, 2, 3, 4, 0]
    assert len(plant.run(21)) + plant.executor.dropped_ticks == 2100
    assert plant.executor.dropped_ticks > 0


def two_arms():
    """The real driver. Its frames come back to it as if they were another client's."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    arms = [yam_stream(end, (0, y, 0, 0))[0].capsule() for end, y in ((ours, 0.2), (theirs, -0.2))]
    limits = [JointLimits(-3, 3, 2, 8, 400, 1, np.inf, j // 7) for j in range(14)]
    return Executor(
        tuple(arms), limits, 0.01, 1e3, Workspace(0, 0.02, [((0.3, 0, 0), (1, 1, 1))])
    ), (ours, theirs)


def test_ticks_go_on_while_another_thread_holds_the_gil():
    executor, _sockets = two_arms()
    ticker = Ticker(executor, 0, 0, 0)
    began = time.monotonic()
    ctypes.PyDLL(None).sleep(1)  # PyDLL keeps the GIL
    ticker.stop()
    times = executor.drain()["time_s"]
    assert ((times > began + 0.1) & (times < began + 0.9)).sum() > 40


def count_allocations(native):
    executor, _keep = two_arms() if native else ((plant := Plant(14)).executor, plant)
    ticker, rng = Ticker(executor, 0, 0, 0), np.random.default_rng(0)
    for _ in range(10):
        executor.commit(rng.normal(size=(50, 14)), time.monotonic(), 1 / 30, mpc(MpcConfig(), 0.01))
        time.sleep(0.08)
        executor.hold()
        time.sleep(0.02)
    print(ctypes.c_long.in_dll(ctypes.CDLL(None), "tick_allocations").value)
    ticker.stop() if native else os._exit(0)  # that thread may be waiting for the GIL
    assert executor.drain()["limited"].any()


def test_ticks_allocate_nothing(tmp_path):
    counter = tmp_path / "counter.so"
    source = ROOT / "tests/support/count_allocations.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", counter], check=True)

    def allocations(native):
        code = f"from tests.rtcore.motion.test_executor import *; count_allocations({native})"
        environment = os.environ | {"LD_PRELOAD": str(counter)}
        return int(
            subprocess.check_output([sys.executable, "-uc", code], env=environment, cwd=ROOT)
        )

    assert allocations(native=True) == 0
    assert allocations(native=False) > 0  # a driver in Python does, so the counter works


def test_ruckig_is_built_without_its_cloud_client():
    library = Path(_native.__file__).read_bytes()
    assert b"ruckig" in library
    assert not any(word in library for word in (b"httplib", b"getaddrinfo", b"api.ruckig.com"))
