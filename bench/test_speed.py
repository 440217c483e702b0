"""What users wait for, other than the tick."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import policy
from bench.processes import RTCORE
from drivers.sim.rig import Rig
from policy.checkpoint import SHIPPED
from rtcore import records, wire
from rtcore.config_file import overridden
from rtcore.episode import read_episode
from rtcore.images import fit_image
from rtcore.link.client import round_trip
from rtcore.lockstep import simulate
from rtcore.plan import Plan
from tests.support.links import connected
from tests.support.scripted import OFFER, ramp

SIZES = pytest.mark.parametrize("shape", [(64, 64, 3), (480, 640, 3)], ids=["64x64", "640x480"])


def pixels(shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@SIZES
@pytest.mark.parametrize("sampler", ["plain", "paint"])
def test_shipped_policy(benchmark, config, sampler, shape):
    pi, state = policy.load(SHIPPED), config.robot.start_pose
    chosen = policy.Paint([state] * 10) if sampler == "paint" else None
    arguments = [pixels(shape)] * 3, state, config.run.prompt, None, chosen
    chunk = benchmark.pedantic(pi.infer, arguments, rounds=50, warmup_rounds=1)
    assert chunk.actions.shape == (50, 14)


@SIZES
@pytest.mark.parametrize("scheme", ["tcp", "openpi", "xpolicylab"])
def test_round_trip_without_a_model(benchmark, config, scheme, shape):
    """Both ends are ours. `tcp` is ZeroMQ."""
    if scheme != "tcp":
        endpoint = f"policy.endpoint={scheme}://127.0.0.1:0"
        config = overridden(config, [endpoint, "strategy.name=async"])
    images = dict.fromkeys(OFFER.cameras, wire.Image.of(pixels(shape)))
    with connected(ramp(), config) as (link, offer):
        request = wire.Request(0, offer.model.fingerprint, 1, 0, "wave", [0.0] * 14, images)
        assert isinstance(benchmark(round_trip, link, request), wire.Reply)


def test_the_simulator_with_the_executor_and_driver(benchmark, report, config):
    with closing(Rig(config)) as rig:
        rig.start()
        sim, controller = rig.sim, rig.controller
        sway = 0.2 * np.outer(np.sin(np.arange(100) / 4), np.arange(14) % 7 < 6)

        def ten_seconds():
            controller.play(Plan(config.robot.start_pose + sway, sim.now(), 0.1))
            sim.sleep(10)
            controller.poll()

        benchmark.pedantic(ten_seconds, rounds=5)
    report("times real time", pace := round(10 / benchmark.stats["median"], 1))
    assert pace >= 20


def test_a_whole_recorded_run_in_lockstep_without_a_model(benchmark, report, config):
    summary = benchmark.pedantic(simulate, (config, ramp(0.02), 60), rounds=2)
    ticks = sum(isinstance(record, records.Tick) for record in read_episode(summary.episode))
    report("times real time", round(ticks / 100 / benchmark.stats["median"], 1))


@pytest.mark.parametrize("shape", [(480, 640, 3), (1080, 1920, 3)], ids=["640x480", "1920x1080"])
def test_fitting_a_picture(benchmark, shape):
    assert benchmark(fit_image, pixels(shape), 224).shape == (224, 224, 3)


def test_loading_the_shipped_policy(benchmark):
    command = [sys.executable, "-c", f"import policy; policy.load({str(SHIPPED)!r})"]
    benchmark.pedantic(subprocess.check_call, [command], rounds=3)


def test_start_of_the_command(benchmark):
    command = [*RTCORE, "--help"]
    assert b"demo" in benchmark(subprocess.check_output, command)
