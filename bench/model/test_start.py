"""From `rtcore serve` to ready, with full-size random weights."""

import sys

from bench.processes import RTCORE, started
from tests.support.processes import wait_for

DEVICE = "import jax; print(jax.default_backend())"


def test_a_second_start(benchmark, report, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with started(sys.executable, "-c", DEVICE) as asked:
        options = "--random-weights", f"--set=policy.device={asked.stdout.read().strip()}"
    kept = []

    def start():
        with started(*RTCORE, "serve", "configs/sim.toml", *options) as server:
            wait_for(server, "ready")
        kept.append(set(tmp_path.glob("rtcore/*-cache")))

    benchmark.pedantic(start, rounds=2)
    report("first and second start (s)", [round(s, 1) for s in benchmark.stats["data"]])
    assert kept[0] == kept[1] != set()
