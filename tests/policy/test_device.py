from functools import reduce

import jax
import numpy as np
import pytest

from policy import device, operations, weights
from policy.layout import Sizes
from tests.policy.test_goldens import TINY
from tests.support.processes import wait_for

WITHOUT_A_GPU = pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")


@WITHOUT_A_GPU
def test_a_large_model_is_bfloat16_and_a_small_one_float32(tiny):
    assert [device.precision(None, s) for s in (Sizes(), tiny.sizes)] == ["bfloat16", "float32"]


def test_a_matrix_in_bands_gives_the_whole_ones_product():
    rng = np.random.default_rng(0)
    x, matrix = rng.normal(size=(5, 4096)), rng.normal(size=(4096, 8)).astype(np.float32)
    banded = operations.multiply(x, weights._bands(matrix))
    assert np.asarray(banded) == pytest.approx(x @ matrix, abs=1e-3)


@pytest.mark.parametrize("emulated", [False, True])
def test_a_bfloat16_product_is_the_same_with_and_without_the_instructions(monkeypatch, emulated):
    monkeypatch.setattr(device, "emulates_bfloat16", lambda: emulated)
    rng = np.random.default_rng(0)
    x, matrix = (rng.normal(size=shape).astype("bfloat16") for shape in ((300, 64), (64, 8)))
    exact = x.astype(float) @ matrix.astype(float)
    assert np.asarray(operations.multiply(x, matrix)) == pytest.approx(exact, abs=1e-4)


@WITHOUT_A_GPU
def test_widened_matrices_share_their_memory(monkeypatch):
    monkeypatch.setattr(device, "emulates_bfloat16", lambda: True)
    x, matrices = np.ones((256, 1024), np.float32), [np.ones((1024, 1024), "bfloat16")] * 12
    layers = jax.jit(lambda x, matrices: reduce(operations.multiply, matrices, x))
    used = layers.lower(x, matrices).compile().memory_analysis().temp_size_in_bytes
    assert used < 3 * matrices[0].astype(np.float32).nbytes


@WITHOUT_A_GPU
@pytest.mark.parametrize("option", ["--random-weights", "--set=policy.device=gpu"])
def test_serve_does_not_fall_back_to_the_cpu_unasked(launch, option):
    server = launch("serve", option)
    assert 'pip install ".[cuda]"' in server.communicate(timeout=60)[1]
    assert server.returncode == 2


def test_a_second_start_compiles_nothing_and_both_name_the_device(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    kept = []
    for _ in range(2):
        server = launch("serve", f"--set=policy.checkpoint={TINY}", "--set=policy.device=cpu")
        wait_for(server, "float32 on cpu")
        server.terminate()
        server.wait()
        kept.append({path: path.stat().st_mtime for path in tmp_path.glob("rtcore/*-cache")})
    assert any("_sample" in path.name for path in kept[0])
    assert kept[0] == kept[1]
