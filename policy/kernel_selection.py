"""Chooses between the fused and the portable kernels, as `policy.kernels` says."""

import logging
import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import msgspec
from msgspec import Struct

from policy import device
from policy.checked_engine import CheckedEngine, create_fused_engine, describe_mismatch
from policy.checkpoint import short_hash
from policy.engines import Engine
from policy.layout import Sizes
from policy.presets import Preset
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from rtcore.exit_status import describe_exit
from rtcore.stored import write_whole
from rtcore.wire import Sampling

log = logging.getLogger(__name__)

CHECK_COMMAND = (sys.executable, "-m", "policy.kernel_check")
CHECK_TIMEOUT_S = 1200


class Workload(Struct, frozen=True):
    """The requests that a model is expected to serve."""

    sampler: str = "plain"  # as `strategy.sampler`, which may name a third-party class
    kinds: tuple[Sampling, ...] = (Sampling(),)
    batch_size: int = 1


class CheckRequest(Struct, frozen=True):
    config: PolicyConfig
    sizes: Sizes
    workload: Workload
    random_weights: bool


class Comparison(Struct, frozen=True):
    """The result of the check for one compiled shape."""

    shape: str
    sampler: str
    error: float
    is_repeatable: bool
    portable_ms: float
    fused_ms: float

    def describe_problem(self) -> str | None:
        if mismatch := describe_mismatch(self.sampler, self.error):
            return mismatch
        if not self.is_repeatable:
            return f"the fused kernels' result varies between runs for sampler {self.sampler}"
        if self.fused_ms >= self.portable_ms:
            return (
                f"the fused kernels take {self.fused_ms:.1f} ms for sampler {self.sampler}, "
                f"and the portable ones {self.portable_ms:.1f} ms"
            )
        return None


class FusedKernelsRejected(Exception):
    """Its message is the reason."""


def select_engine(
    config: PolicyConfig,
    sizes: Sizes,
    preset: Preset,
    workload: Workload | None,
    random_weights: bool = False,
) -> Engine:
    """Return the fused engine if it agrees with the portable one on `workload`, and is faster."""
    if config.kernels not in ("auto", "fused", "portable"):
        raise ConfigError(f"policy.kernels is auto, fused or portable, not {config.kernels!r}")
    is_required = config.kernels == "fused"
    if workload is None or config.kernels == "portable":
        return Engine()
    try:
        _require_support(device.precision(config.dtype, sizes))
        shapes = _verify_shapes(CheckRequest(config, sizes, workload, random_weights), preset)
    except FusedKernelsRejected as reason:
        if is_required:
            raise ConfigError(f'policy.kernels is "fused", but {reason}') from reason
        if not device.is_cpu_backend():
            log.warning("using the portable kernels: %s", reason)
        return Engine()
    return CheckedEngine(create_fused_engine(), shapes, is_required)


def _require_support(dtype: str) -> None:
    if not device.has_bfloat16_tensor_cores():
        raise FusedKernelsRejected(
            "the fused kernels need an NVIDIA GPU of compute capability 8.0 or later, "
            f"and the device is {jax.devices()[0].device_kind}"
        )
    if dtype != "bfloat16":
        raise FusedKernelsRejected(f"the fused kernels need bfloat16, and policy.dtype is {dtype}")
    if not find_spec("triton"):
        raise FusedKernelsRejected('Triton is not installed: pip install ".[cuda]"')


def _verify_shapes(request: CheckRequest, preset: Preset) -> list[str]:
    """Return the checked shapes. A check that fails to finish is not cached, so it runs again."""
    path = device.get_cache_directory() / f"kernels-{_compute_cache_key(request, preset)}.json"
    try:
        comparisons = msgspec.json.decode(path.read_bytes(), type=list[Comparison])
    except (OSError, msgspec.DecodeError):
        log.info("checking the fused kernels against the portable ones, once for this device")
        comparisons = _run_check(request)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, msgspec.json.encode(comparisons))
        except OSError as error:
            log.warning("cannot cache the kernel check, so the next start repeats it: %s", error)
    for comparison in comparisons:
        if problem := comparison.describe_problem():
            raise FusedKernelsRejected(f"{problem}; delete {path} to check again")
    return [comparison.shape for comparison in comparisons]


def _compute_cache_key(request: CheckRequest, preset: Preset) -> str:
    gpu, sources = jax.devices()[0], sorted(Path(__file__).parent.rglob("*.py"))
    driver = Path("/proc/driver/nvidia/version")
    identity = [
        (gpu.device_kind, gpu.client.platform_version, driver.is_file() and driver.read_text()),
        (*map(version, ("jax", "jaxlib", "triton")), *map(Path.read_bytes, sources)),
        (request.sizes, request.config.steps, request.workload),
        [value for value in preset if not callable(value)],  # a function's repr has its address
        request.random_weights,
    ]
    return short_hash(repr(identity).encode())


def _run_check(request: CheckRequest) -> list[Comparison]:
    with TemporaryDirectory() as directory:
        output_path = Path(directory) / "comparisons.json"
        try:
            child = subprocess.run(
                [*CHECK_COMMAND, output_path],
                input=msgspec.msgpack.encode(request),
                capture_output=True,
                timeout=CHECK_TIMEOUT_S,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise FusedKernelsRejected(f"the kernel check took over {CHECK_TIMEOUT_S} s") from error
        if status := child.returncode:
            output = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise FusedKernelsRejected(f"the kernel check {describe_exit(status)}: {output:.500}")
        if not output_path.exists():
            raise FusedKernelsRejected("the kernel check wrote no result")
        return msgspec.json.decode(output_path.read_bytes(), type=list[Comparison])
