"""Measures the GPU path, and exits with 1 if a target is missed: `python -m bench.gpu [STEP ...]`.

It runs from the source tree, and builds nothing. docs/gpu.md lists what it needs.
"""

import json
import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

# Each step is a process of its own, with the GPU to itself. They share one empty cache.
STEPS = {
    "first-start": "start_server",
    "second-start": "start_server",
    "fused": "measure_fused",
    "portable": "measure_portable",
    "goldens": "measure_goldens",
    "precision": "measure_precision",
    "profile": "profile_kernels",
}
UPPER_BOUNDS = {
    "first-start": {"step (s)": 90},
    "second-start": {"step (s)": 20},
    "fused": {
        "plain (ms)": 18,
        "paint (ms)": 33,
        "rtc (ms)": 45,
        "best of 4 over plain": 1.3,
        "aac (ms)": 70,
        "host share of plain (ms)": 2,
        "compilations while serving": 0,
        "replies that differ on a repeat": 0,
        "peak of the arrays (GiB)": 8,
        "allocator's pool (GiB)": 8,
        "growth over 1,000 requests (MiB)": 0,
    },
    "goldens": {"portable, float32": 5e-5, "fused, float32": 5e-5, "fused, bfloat16": 0.024},
    "precision": {"fused plain, rms": 0.024, "fused paint, rms": 0.024},
}


def run_step(name: str, cache_directory: str) -> list[str]:
    """Print the step's measurements, and return the targets that it missed."""
    start_s = time.perf_counter()
    child = subprocess.run(
        [sys.executable, "-m", "bench.gpu.steps", STEPS[name]],
        stdout=subprocess.PIPE,
        env=os.environ | {"XDG_CACHE_HOME": cache_directory},
    )
    if child.returncode:
        return [f"{name}: exit status {child.returncode}"]
    measurements = json.loads(child.stdout) | {"step (s)": time.perf_counter() - start_s}
    print(f"{name}:")
    for label, value in measurements.items():
        print(f"  {label:42} {value:{'.4g' if isinstance(value, float) else ''}}", flush=True)
    bounds = UPPER_BOUNDS.get(name, {})
    return [
        f"{name}: {key} > {bound}"
        for key, bound in bounds.items()
        if not measurements[key] <= bound
    ]


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - STEPS.keys():
        sys.exit(f"unknown steps {sorted(unknown)}; expected any of {list(STEPS)}")
    with TemporaryDirectory() as directory:
        misses = [miss for name in sys.argv[1:] or STEPS for miss in run_step(name, directory)]
    sys.exit("missed:\n  " + "\n  ".join(misses) if misses else 0)
