"""The steps of `python -m bench.gpu`. Each returns its measurements by label."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
from jax.profiler import ProfileData

import policy
from bench.variants import VARIANTS, load_variant, make_variant_request
from policy import device
from policy.checked_engine import create_fused_engine
from policy.layout import Sizes
from policy.random_weights import load_random
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from rtcore.local_policy import ready_service

type Measurements = dict[str, Any]

ROUND_COUNT = 50
TINY = Path("tests/data/pi05_tiny")
STAGES = ("prepare", "vision", "language", "expert")


def start_server() -> Measurements:
    """Do all that `rtcore serve` does for PAINT before it opens its socket."""
    model = ready_service(load_variant("paint", "policy.kernels=fused"), True).offer.model
    return {"device": f"{model.device}, JAX {jax.__version__}"}


def measure_fused() -> Measurements:
    service = _create_service(is_fused=True)
    measurements = _measure_variants(service)
    request = make_variant_request(service, "plain")
    before = jax.devices()[0].memory_stats()
    durations_ms, _ = _time_requests(service, request, 1000)
    after = jax.devices()[0].memory_stats()
    growth = max(after.get(key, 0) - before.get(key, 0) for key in ("bytes_in_use", "pool_bytes"))
    query = "nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"
    return measurements | {
        "plain, p99 of 1,000 (ms)": float(np.percentile(durations_ms, 99)),
        "peak of the arrays (GiB)": after["peak_bytes_in_use"] / 2**30,
        "allocator's pool (GiB)": after.get("pool_bytes", 0) / 2**30,
        "nvidia-smi, each process (MiB)": subprocess.check_output(query, text=True).split(),
        "growth over 1,000 requests (MiB)": growth // 2**20,
    }


def measure_portable() -> Measurements:
    return _measure_variants(_create_service(is_fused=False))


def measure_goldens() -> Measurements:
    """Return the largest difference from openpi's plain, PAINT and RTC actions."""
    plain, paint, rtc = (np.load(TINY / f"goldens/{n}.npz") for n in ("infer_yam", "paint", "rtc"))
    prompt = json.loads((TINY / "goldens/goldens.json").read_text())["infer_yam"]["prompt"]
    cases = (
        (plain, None),
        (paint, policy.Paint(paint["prefix"])),
        (rtc, policy.Rtc(rtc["previous"], 10)),
    )
    measurements = {}
    for kernels, dtype in ("portable", "float32"), ("fused", "float32"), ("fused", "bfloat16"):
        pi = policy.load(TINY, dtype=dtype, kernels="portable")
        pi = replace(pi, engine=create_fused_engine()) if kernels == "fused" else pi
        errors = [
            pi.infer(plain["images"], plain["state"], prompt, golden["noise"], sampler).actions
            - golden["actions"]
            for golden, sampler in cases[: 3 if dtype == "float32" else 1]
        ]
        measurements[f"{kernels}, {dtype}"] = float(np.abs(errors).max())
    return measurements


def measure_precision() -> Measurements:
    """Return the error of both paths against float32, at full size and depth."""
    rng = np.random.default_rng(0)
    images, noise = (
        rng.integers(256, size=(3, 224, 224, 3), dtype=np.uint8),
        rng.normal(size=(50, 32)),
    )
    samplers = {"plain": policy.Plain(), "paint": policy.Paint(rng.uniform(-1, 1, (10, 14)))}

    def infer(pi: policy.Pi05, name: str, images: Any = images) -> Any:
        return pi.infer(images, np.zeros(14), "", noise, samplers[name]).actions

    def compute_rms(x: Any) -> float:
        return float(np.sqrt(np.mean(np.square(x))))

    pi = load_random(PolicyConfig(dtype="float32"), Sizes())
    expected = {name: infer(pi, name) for name in samplers}
    measurements = {
        "actions, rms": compute_rms(expected["plain"]),
        "change from other images, rms": compute_rms(
            infer(pi, "plain", images // 2) - expected["plain"]
        ),
    }
    del pi
    portable = load_random(PolicyConfig(), Sizes())
    for pi in portable, replace(portable, engine=create_fused_engine()):
        for name in samplers:
            error = infer(pi, name) - expected[name]
            measurements[f"{pi.engine.kernels} {name}, rms"] = compute_rms(error)
            measurements[f"{pi.engine.kernels} {name}, largest"] = float(np.abs(error).max())
    return measurements


def profile_kernels() -> Measurements:
    """Return each kernel's time in a plain request. The profiler disables the CUDA graph."""
    service = _create_service(is_fused=True)
    request, durations_us = make_variant_request(service, "plain"), defaultdict(list)
    service.answer(request)
    with TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            service.answer(request)
        profile = ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    for line in profile.find_plane_with_name("/device:GPU:0").lines:
        for event in line.events if line.name.startswith("Stream") else ():
            grid = re.search(r"grid:(\S+)", dict(event.stats).get("kernel_details", ""))
            name = f"{event.name.split('__')[0]:.26} {grid[1] if grid else ''}"
            durations_us[name].append(event.duration_ns / 1e3)
    ranked = sorted(durations_us.items(), key=lambda item: -sum(item[1]))
    return {
        name: f"{len(us):4} x {median(us):6.1f} us = {sum(us) / 1e3:.2f} ms"
        for name, us in ranked[:28]
    }


def _create_service(is_fused: bool) -> Service:
    pi = load_random(config := PolicyConfig(), Sizes())
    return Service(replace(pi, engine=create_fused_engine()) if is_fused else pi, config)


def _measure_variants(service: Service) -> Measurements:
    requests = {name: make_variant_request(service, name) for name in VARIANTS}
    first_replies = {name: service.answer(request) for name, request in requests.items()}
    measurements: Measurements = {}
    compilation_count = mismatch_count = 0
    for name, request in requests.items():
        durations_ms, reply = _time_requests(service, request, ROUND_COUNT)
        measurements[f"{name} (ms)"] = median(durations_ms)
        stages_ms = [reply.extras[f"{stage}_ms"] for stage in STAGES]
        measurements[f"  {', '.join(STAGES)} of {name}"] = ", ".join(
            f"{ms:.2f}" for ms in stages_ms
        )
        if name == "plain":
            measurements["host share of plain (ms)"] = median(durations_ms) - sum(stages_ms[1:])
        compilation_count += reply.extras["compilations"]
        mismatch_count += reply.candidates != first_replies[name].candidates
    return measurements | {
        "best of 4 over plain": measurements["best of 4 (ms)"] / measurements["plain (ms)"],
        "compilations while serving": compilation_count,
        "replies that differ on a repeat": mismatch_count,
    }


def _time_requests(service: Service, request: wire.Request, count: int) -> tuple[list[float], Any]:
    """Time from the request's bytes to the reply's. Also return a reply with median extras."""
    data, rounds = wire.encode(request), []
    for _ in range(count):
        start_s = time.perf_counter()
        wire.encode(reply := service.answer(wire.decode(data, wire.to_server)))
        rounds.append((1e3 * (time.perf_counter() - start_s), reply.extras))
    durations_ms = [duration for duration, _ in rounds]
    extras = {key: median(extras[key] for _, extras in rounds) for key in reply.extras}
    extras |= {"compilations": sum(reported["compilations"] for _, reported in rounds)}
    return durations_ms, wire.Reply(reply.number, reply.candidates, extras)


if __name__ == "__main__":
    device.select("gpu")
    device.keep_compilations()
    print(json.dumps(globals()[sys.argv[1]]()))
