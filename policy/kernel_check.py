"""The child process of `policy.kernel_selection`: it loads the model, and compares both engines.

A faulty kernel can abort its process or invalidate its CUDA context, so the server does not run
this itself. Usage: `python -m policy.kernel_check OUTPUT_PATH`, with a `CheckRequest` on stdin.
"""

import sys
import time
from pathlib import Path
from statistics import median

import msgspec

from policy import device
from policy.checked_engine import create_fused_engine, describe_shape, measure_error
from policy.engines import Batch, Engine
from policy.kernel_selection import CheckRequest, Comparison
from policy.loading import load_configured
from policy.passes import Outputs
from policy.random_weights import load_random
from policy.service import Service

TIMING_ROUNDS = 9


def compare_engines(request: CheckRequest) -> list[Comparison]:
    config, workload = request.config, request.workload
    device.keep_compilations()
    pi = load_random(config, request.sizes) if request.random_weights else load_configured(config)
    service = Service(pi, config, workload.sampler)
    fused = create_fused_engine()
    batches = service.make_example_batches(workload.kinds, workload.batch_size)
    return [_compare_on_batch(fused, batch) for batch in batches]


def _compare_on_batch(fused: Engine, batch: Batch) -> Comparison:
    (expected, *_), portable_ms = _time_runs(Engine(), batch)
    (actual, *repeats), fused_ms = _time_runs(fused, batch)
    return Comparison(
        shape=describe_shape(batch),
        sampler=batch.sampler.__name__.lower(),
        error=measure_error(expected, actual),
        is_repeatable=all(measure_error(actual, repeat) == 0 for repeat in repeats),
        portable_ms=portable_ms,
        fused_ms=fused_ms,
    )


def _time_runs(engine: Engine, batch: Batch) -> tuple[list[Outputs], float]:
    """Return each run's outputs, and the median time in ms without the first, which compiles."""
    outputs, durations_s = [], []
    for _ in range(1 + TIMING_ROUNDS):
        start_s = time.perf_counter()
        outputs.append(engine.run(batch)[0])
        durations_s.append(time.perf_counter() - start_s)
    return outputs, 1e3 * median(durations_s[1:])


def main() -> None:
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=CheckRequest)
    Path(sys.argv[1]).write_bytes(msgspec.json.encode(compare_engines(request)))


if __name__ == "__main__":
    main()
