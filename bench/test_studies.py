"""What a study and a training run make their user wait for."""

import json
import subprocess

import jax
import numpy as np

from bench.processes import RTCORE
from drivers.sim.demonstrations import demonstrations
from policy import presets, stages
from policy.training import dataset, run
from policy.training.learner import Learner
from rtcore.config_file import load_config
from rtcore.samples import stack


def test_the_quick_study_takes_under_two_minutes(benchmark, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # as on a first run
    line = [*RTCORE, "eval", "configs/studies/quick.toml"]
    line.append(f"--output={tmp_path / 'out'}")
    benchmark.pedantic(subprocess.run, (line,), {"check": True, "capture_output": True})
    assert benchmark.stats["max"] < 120


def test_a_training_step(benchmark):
    shown = demonstrations(load_config("configs/sim.toml"), range(3))
    samples, preset = stack(s for one in shown for s in one.samples), presets.preset("yam")
    examples = dataset.prepare(samples, preset, dataset.measure(samples, preset), [2])
    batch = jax.tree.map(lambda part: part[: run.BATCH], examples)
    sizes = stages.sized_for(run.SIZES._replace(image=64, action_width=14), [2])
    learner = Learner(sizes, 1000, None)
    progress = [learner.begin(np.random.default_rng(0))]

    def step():
        progress[0], loss = learner.step(progress[0], batch, 0, True)
        return float(loss)

    first = step()
    assert benchmark.pedantic(step, rounds=30) < first
    assert benchmark.stats["median"] < 0.2


def test_paint_beside_the_simulator_answers_within_120_ms(benchmark, report, tmp_path):
    line = [*RTCORE, "demo", "--json", "--seconds=15"]
    line += [f"--set=run.output_dir={tmp_path}", "--set=run.task=three_balls"]
    latency_ms = json.loads(benchmark.pedantic(subprocess.check_output, (line,)))["latency_ms"]
    report("from observation to reply (ms)", latency_ms)
    assert latency_ms["p99"] < 120
