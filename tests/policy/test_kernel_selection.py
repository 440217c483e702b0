"""The start-up check. Portable operations with injected faults stand in for a GPU's kernels."""

import json
import sys
import time
from dataclasses import dataclass, replace

import jax.numpy as jnp
import msgspec
import numpy as np
import pytest

import policy
from policy import device, kernel_check, kernel_selection
from policy.checked_engine import MAX_ERROR, CheckedEngine, measure_error
from policy.engines import Engine, FusedEngine
from policy.kernel_selection import Workload
from policy.loading import load_configured
from policy.operations import Operations
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.test_goldens import PAINT, PROMPT, TINY, YAM, error
from tests.support.links import REQUEST


@dataclass(frozen=True)
class FaultyOperations(Operations):
    fault: str = ""

    def read_clock(self, value):
        return value, np.int32(0)

    def attend_patches(self, qkv):
        return super().attend_patches(qkv[..., ::-1, :] if self.fault == "head order" else qkv)

    def attend_chunk(self, q, k, v, cached_k, cached_v, visible_count):
        if self.fault == "trace":
            raise NotImplementedError("no such kernel")
        count = len(cached_k) if self.fault == "mask" else visible_count
        v = v * jnp.nan if self.fault == "nan" else v
        return super().attend_chunk(q, k, v, cached_k, cached_v, count)


class DelayedEngine(Engine):
    def run(self, batch):
        time.sleep(0.3)
        return super().run(batch)


def run_check_with_a_fast_engine():
    kernel_check.create_fused_engine = lambda: FusedEngine(FaultyOperations())
    kernel_check.Engine, kernel_check.TIMING_ROUNDS = DelayedEngine, 1
    kernel_check.main()


@pytest.fixture
def set_check(monkeypatch, tmp_path):
    """Pretend that the device is supported, and return a function that sets the child's code."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(kernel_selection, "_require_support", lambda _: None)
    monkeypatch.setattr(
        kernel_selection, "create_fused_engine", lambda: FusedEngine(FaultyOperations())
    )
    return lambda code: monkeypatch.setattr(
        kernel_selection, "CHECK_COMMAND", (sys.executable, "-c", code)
    )


def make_check_code(**changes):
    result = {"shape": "", "sampler": "plain", "error": 0.01, "portable_ms": 30, "fused_ms": 15}
    text = json.dumps([result | {"is_repeatable": True} | changes])
    return f"import sys; open(sys.argv[1], 'w').write({text!r})"


def load_tiny(*kinds, **settings):
    return load_configured(PolicyConfig(str(TINY), **settings), Workload(kinds=kinds))


def test_checked_shapes_are_served_fused_and_a_second_start_does_not_check(set_check, monkeypatch):
    set_check("import tests.policy.test_kernel_selection as t; t.run_check_with_a_fast_engine()")
    kind = wire.Sampling("paint", [[0.0]] * 3)
    assert load_tiny(kind).engine.kernels == "fused"
    set_check("raise SystemExit('the check ran again')")
    monkeypatch.setattr(Engine, "run", None)  # the server itself needs no portable program
    pi = load_tiny(kind, kernels="fused")
    service = Service(pi, PolicyConfig())
    service.compile([kind])
    assert service.offer.kernels == "fused"
    sampler = wire.Sampling("paint", PAINT["prefix"].tolist())
    for prompt in ("", "fold " * 20):
        fields = {"model": pi.model.fingerprint, "sampler": sampler, "prompt": prompt}
        extras = service.answer(msgspec.structs.replace(REQUEST, **fields)).extras
        assert (extras["fused"], extras["compilations"]) == (1, 0)
    chunk = pi.infer(
        YAM["images"], YAM["state"], PROMPT, PAINT["noise"], policy.Paint(PAINT["prefix"])
    )
    assert error(chunk.actions, PAINT["actions"]) < 5e-5
    with pytest.raises(ConfigError, match="the check ran again"):
        load_tiny(kind, kernels="fused", steps=5)


@pytest.mark.parametrize(
    ("code", "reason", "is_cached"),
    [
        (make_check_code(error=0.2), "differ from the portable ones by 0.2", True),
        (make_check_code(is_repeatable=False), "varies between runs", True),
        (make_check_code(fused_ms=31), "take 31.0 ms", True),
        ("import os; os.abort()", "Aborted", False),
        ("raise RuntimeError('CUDA_ERROR_ILLEGAL_ADDRESS')", "CUDA_ERROR_ILLEGAL_ADDRESS", False),
        ("pass", "the kernel check wrote no result", False),
        ("import time; time.sleep(60)", "took over 1 s", False),
    ],
    ids=["mismatch", "race", "slower", "crash", "exception", "no result", "hang"],
)
def test_a_failed_check_is_explained(set_check, monkeypatch, caplog, code, reason, is_cached):
    set_check(code)
    monkeypatch.setattr(kernel_selection, "CHECK_TIMEOUT_S", 1 if "sleep" in code else 60)
    monkeypatch.setattr(device, "is_cpu_backend", lambda: False)
    assert Service(load_tiny(), PolicyConfig()).offer.kernels == "portable"
    assert reason in caplog.text
    with pytest.raises(ConfigError, match=reason):
        load_tiny(kernels="fused")
    set_check(make_check_code())
    assert load_tiny().engine.kernels == ("portable" if is_cached else "fused")


def test_a_truncated_cache_file_is_replaced(set_check, tmp_path):
    set_check(make_check_code())
    load_tiny()
    (path,) = tmp_path.glob("rtcore/kernels-*.json")
    path.write_text(path.read_text()[:20])
    assert load_tiny().engine.kernels == "fused"
    assert json.loads(path.read_text())[0]["fused_ms"] == 15


def test_portable_runs_no_check(set_check):
    set_check(make_check_code())
    assert load_tiny(kernels="portable").engine.kernels == "portable"


@pytest.mark.parametrize(
    ("kernels", "reason"), [("fused", "need (an NVIDIA GPU|bfloat16)"), ("fast", "auto, fused or")]
)
def test_kernels_that_cannot_be_honoured_are_rejected(kernels, reason):
    with pytest.raises(ConfigError, match=reason):
        policy.load(TINY, dtype="float32", kernels=kernels)


@pytest.mark.parametrize("fault", ["head order", "mask", "nan"])
def test_the_comparison_detects_a_faulty_operation(tiny, fault):
    batch = next(tiny.make_example_batches([(policy.Plain(), 1, 1)], 1))
    actual = FusedEngine(FaultyOperations(fault)).run(batch)[0]
    assert measure_error(Engine().run(batch)[0], actual) > MAX_ERROR


def test_the_check_detects_a_result_that_varies_between_runs(tiny):
    class VaryingEngine(Engine):
        def run(self, batch):
            batch.requests[0].inputs.noise[0, 0, 0] += 1e-3
            return super().run(batch)

    batch = next(tiny.make_example_batches([(policy.Plain(), 1, 1)], 1))
    comparison = kernel_check._compare_on_batch(VaryingEngine(), batch)
    assert comparison.error < MAX_ERROR
    assert not comparison.is_repeatable


@pytest.mark.parametrize(("fault", "reason"), [("nan", "differ"), ("trace", "no such kernel")])
def test_a_shape_that_was_not_checked_is_compared_on_first_use(tiny, caplog, fault, reason):
    def infer(is_required):
        engine = CheckedEngine(FusedEngine(FaultyOperations(fault)), [], is_required)
        return replace(tiny, engine=engine).infer(YAM["images"], YAM["state"], PROMPT, YAM["noise"])

    chunk = infer(is_required=False)
    assert chunk.kernels == "portable"
    assert error(chunk.actions, YAM["actions"]) < 5e-5
    assert reason in caplog.text
    with pytest.raises(ValueError, match=reason):
        infer(is_required=True)
