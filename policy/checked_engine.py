"""The fused engine as it is served: only for shapes on which it agrees with the portable one."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from policy import device, passes
from policy.checkpoint import short_hash
from policy.engines import Batch, Engine, FusedEngine

log = logging.getLogger(__name__)

# Relative rms. At full depth, bfloat16 is about 0.01 from float32 (docs/performance.md).
MAX_ERROR = 0.03
WORST_ERROR = 1e9  # stands for a non-finite difference, which JSON cannot hold


class CheckedEngine(Engine):
    """A shape that the start-up check did not cover is compared when it is first requested."""

    kernels = "fused"

    def __init__(self, fused: Engine, verified_shapes: Iterable[str], is_required: bool) -> None:
        self._fused, self._is_required = fused, is_required
        self._problems: dict[str, str | None] = dict.fromkeys(verified_shapes)

    def run(self, batch: Batch) -> tuple[passes.Outputs, str]:
        return self._select_engine(batch).run(batch)

    def compile(self, batch: Batch) -> None:
        self._select_engine(batch).compile(batch)

    def _select_engine(self, batch: Batch) -> Engine:
        if (shape := describe_shape(batch)) not in self._problems:
            problem = self._problems[shape] = self._find_problem(batch)
            if problem and not self._is_required:
                log.warning("using the portable kernels for this kind of request: %s", problem)
        if (problem := self._problems[shape]) and self._is_required:
            raise ValueError(f'policy.kernels is "fused", but {problem}')
        return Engine() if problem else self._fused

    def _find_problem(self, batch: Batch) -> str | None:
        expected, sampler = Engine().run(batch)[0], batch.sampler.__name__.lower()
        try:
            actual = self._fused.run(batch)[0]
        except Exception as error:  # from the compiler, or from a third-party sampler's trace
            return f"the fused kernels failed for sampler {sampler}: {error!r:.300}"
        return describe_mismatch(sampler, measure_error(expected, actual))


def create_fused_engine() -> FusedEngine:
    """Return it with tiles that fit the GPU. This imports Triton, which is in the `cuda` extra."""
    from policy.fused.operations import FusedOperations
    from policy.fused.tiles import Tiles

    return FusedEngine(FusedOperations(Tiles.for_device(device.get_compute_capability())))


def describe_shape(batch: Batch) -> str:
    """Return a hash that is equal for two batches of one model if they share a fused program."""
    sampler, size = batch.sampler, batch.padded_size
    shape = sampler.__module__, sampler.__qualname__, size, batch.requests[0].signature
    return short_hash(repr(shape).encode())


def measure_error(expected: passes.Outputs, actual: passes.Outputs) -> float:
    """Return the largest relative rms difference among the requests' chunks and stage logits."""
    errors = []
    for reference, result in zip(*map(_get_compared_arrays, (expected, actual)), strict=True):
        valid = ~np.isneginf(reference)  # which the logits beyond a task's stages are
        difference, size = result[valid] - reference[valid], np.linalg.norm(reference[valid])
        errors.append(np.linalg.norm(difference) / max(size, np.sqrt(valid.sum()), 1))
    return float(np.nan_to_num(np.max(errors), nan=WORST_ERROR, posinf=WORST_ERROR))


def describe_mismatch(sampler: str, error: float) -> str | None:
    if error <= MAX_ERROR:
        return None
    return (
        f"the fused kernels differ from the portable ones by {error:.3g} for sampler {sampler} "
        f"(relative rms; at most {MAX_ERROR} is expected)"
    )


def _get_compared_arrays(outputs: passes.Outputs) -> list[Any]:
    logits = [heads.stage_logits for heads in outputs.heads if heads]
    return [*(chunks for chunks, _ in outputs.sampled), *logits]
