"""Calls a Triton kernel from JAX, through XLA's own Triton compiler.

XLA records such a kernel as a plain node of a CUDA graph, with programmatic dependent launch on
Hopper and later, and keeps its binary in JAX's compilation cache. jax-triton's launcher has
no dependent launch, and on JAX 0.11 it runs a host-side handler for every kernel of every request.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from triton import JITFunction
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

POINTER_TYPES = {"bfloat16": "*bf16", "float32": "*fp32", "int32": "*i32", "uint8": "*u8"}
TARGET = GPUTarget("cuda", 80, 32)  # Triton IR is generic, and XLA compiles it for the device


def launch_kernel(
    kernel: JITFunction,
    grid: Sequence[int],
    inputs: Sequence[Array | None],
    outputs: Sequence[ShapeDtypeStruct],
    num_warps: int = 4,
    num_stages: int = 1,
    **constants: Any,
) -> Sequence[Array]:
    """Call `kernel(*inputs, *outputs, **constants)`, and return the outputs."""
    types = tuple(None if x is None else POINTER_TYPES[x.dtype.name] for x in (*inputs, *outputs))
    grid_x, grid_y, grid_z = map(np.int32, (*grid, 1, 1)[:3])
    return jax.ffi.ffi_call("__gpu$xla.gpu.triton", outputs)(
        *(x for x in inputs if x is not None),
        name=kernel.__name__,
        ir=_generate_ir(kernel, types, tuple(constants.items())),
        grid_x=grid_x,
        grid_y=grid_y,
        grid_z=grid_z,
        num_warps=np.int32(num_warps),
        num_stages=np.int32(num_stages),
    )


@cache
def _generate_ir(
    kernel: JITFunction, types: tuple[str | None, ...], constants: tuple[tuple[str, Any], ...]
) -> str:
    pointers = dict(zip(kernel.arg_names, types, strict=False))
    signature = {name: pointers.get(name) or "constexpr" for name in kernel.arg_names}
    values = {name: None for name, kind in pointers.items() if not kind} | dict(constants)
    alignments = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind}
    backend, context = make_backend(TARGET), ir.context()
    options = backend.parse_options({"sanitize_overflow": False, "enable_fp_fusion": True})
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = ASTSource(kernel, signature, values, alignments).make_ir(
        TARGET, options, backend.get_codegen_implementation(options), {}, context
    )
    return str(backend.make_ttir(module, {}, options, TARGET.arch).str_nodebug())
