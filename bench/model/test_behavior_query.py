"""A full-size query of the BEHAVIOR winner's model: 20 steps, inpainted, from large pictures."""

import jax
import pytest

from rtcore.behavior import open_pilot
from rtcore.config_file import load_config
from tests.support.behavior import observation


@pytest.mark.parametrize("rows", [1, 2])
def test_a_query(benchmark, report, tmp_path, rows):
    overrides = f"run.output_dir={tmp_path}", f"policy.device={jax.default_backend()}"
    config = load_config("configs/behavior.toml", [*overrides, f"behavior.environments={rows}"])
    seen = observation(rows=rows, size=720)
    with open_pilot(config, random_weights=True) as pilot:
        benchmark.pedantic(pilot.act_ahead, (seen, 20), rounds=2 // rows, warmup_rounds=1)
    report("for each row (s)", round(benchmark.stats["median"] / rows, 3))
