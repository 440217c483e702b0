"""Where the model runs, and in what precision."""

import math
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax

from policy import layout
from rtcore.errors import ConfigError

LARGE_PARAMETERS = 10**8
# Autotuning chooses by timing, so its results would differ from one compilation to the next.
# Without it, cuBLAS's heuristics are better than XLA's default tiles.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# The Euler loop joins the CUDA graph, which the two disabled passes would prevent.
SINGLE_GRAPH_OPTIONS = GPU_OPTIONS | {
    "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL,CUBLAS,CUBLASLT,CONDITIONAL,WHILE",
    "xla_gpu_enable_dynamic_slice_fusion": False,
    "xla_disable_hlo_passes": "dynamic-slice-copy-fusion-async-wrapper",
}

# Otherwise JAX takes 75% of a GPU, which users share with a simulator.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def select(device: str | None) -> None:
    """Before anything is computed. With None, JAX takes a GPU if it finds one."""
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if device == "gpu" and is_cpu_backend():
        raise ConfigError('policy.device is gpu, but JAX finds none: pip install ".[cuda]"')


def is_cpu_backend() -> bool:
    return jax.default_backend() == "cpu"


def refuse_fallback(sizes: layout.Sizes, device: str | None) -> None:
    if device is None and is_large(sizes) and is_cpu_backend():
        raise ConfigError(
            "JAX finds no GPU, and on a CPU this model takes seconds for each chunk: "
            'pip install ".[cuda]", or set policy.device = "cpu"'
        )


@cache
def jit_function(function: Callable[..., Any], is_single_graph: bool = False) -> Any:
    """Return `jax.jit(function)` with the backend's options. The first argument is static."""
    options = SINGLE_GRAPH_OPTIONS if is_single_graph else GPU_OPTIONS
    return jax.jit(
        function, static_argnums=0, compiler_options=None if is_cpu_backend() else options
    )


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rtcore"


def keep_compilations() -> None:
    """On disk, so that a second start compiles nothing."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory()))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def precision(dtype: str | None, sizes: layout.Sizes) -> str:
    """A small model on a CPU keeps float32, which it can afford."""
    if dtype not in (None, "float32", "bfloat16"):
        raise ConfigError(f"policy.dtype is float32 or bfloat16, not {dtype!r}")
    return dtype or ("bfloat16" if is_large(sizes) or not is_cpu_backend() else "float32")


def get_compute_capability() -> tuple[int, int]:
    """Return an NVIDIA GPU's, and (0, 0) for any other device."""
    match = re.match(r"(\d+)\.(\d+)", getattr(jax.devices()[0], "compute_capability", ""))
    return (int(match[1]), int(match[2])) if match else (0, 0)


def has_bfloat16_tensor_cores() -> bool:
    return get_compute_capability() >= (8, 0)


def emulates_bfloat16() -> bool:
    """On a CPU that has no instructions for it. Linux calls them `*bf16` on x86 and Arm alike."""
    return is_cpu_backend() and "bf16" not in _cpu_info()


@cache
def _cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text()


def is_large(sizes: layout.Sizes) -> bool:
    return sum(map(math.prod, layout.shapes(sizes).values())) > LARGE_PARAMETERS
