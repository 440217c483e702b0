"""Runs the fused operations in Triton's interpreter, also under `jit`, `vmap` and `scan`.

It needs TRITON_INTERPRET=1 before Triton is imported, and has no bfloat16 multiplication.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

import jax
import numpy as np
import triton.language as tl
from triton import next_power_of_2
from triton.runtime.interpreter import TensorHandle

from policy.fused.operations import FusedOperations
from policy.fused.tiles import Tile, Tiles

GUARD_SIZE = 4096
ELEMENT_TYPES = {"float32": tl.float32, "int32": tl.int32}
INTERPRETER_LOCK = Lock()  # it keeps the program id in a global


def interpret_kernel(kernel, grid, inputs, outputs, num_warps=4, num_stages=1, **constants):
    """Has the signature of `launch_kernel`. NaN surrounds every array and fills every output, so
    that a read out of bounds or an element that is not written shows in the result."""

    def run(*values):
        results = [np.full(output.shape, np.nan, output.dtype) for output in outputs]
        buffers = [None if x is None else add_guards(np.asarray(x)) for x in (*values, *results)]
        with INTERPRETER_LOCK, np.errstate(over="ignore"):
            kernel[tuple(grid)](
                *(None if x is None else make_pointer(x) for x in buffers), **constants
            )
        for result, buffer in zip(results, buffers[len(values) :], strict=True):
            assert np.isnan([buffer[:GUARD_SIZE], buffer[-GUARD_SIZE:]]).all(), (
                "write out of bounds"
            )
            result.flat = buffer[GUARD_SIZE:-GUARD_SIZE]
            assert np.isfinite(result).all(), f"{kernel.__name__} wrote a non-finite value, or none"
        return results

    return jax.pure_callback(run, outputs, *inputs)


def add_guards(array):
    guard = np.full(GUARD_SIZE, np.nan if array.dtype.kind == "f" else 2**20, array.dtype)
    return np.concatenate([guard, array.ravel(), guard])


def make_pointer(buffer):
    pointer_type = tl.pointer_type(ELEMENT_TYPES[buffer.dtype.name])
    address = np.array([buffer[GUARD_SIZE:].ctypes.data], np.uint64)
    return tl.tensor(TensorHandle(address, pointer_type), pointer_type)


class LargeTiles(Tiles):
    """The interpreter's time goes with the number of programs and loop steps."""

    def select_matmul_tile(self, row_count, *_):
        return Tile(min(1024, next_power_of_2(row_count)), 128, 128, 4, 1)

    def select_attention_tile(self, *arguments):
        return super().select_attention_tile(*arguments)._replace(m=512, n=512, split_count=2)

    def select_row_tile(self, *arguments):
        return super().select_row_tile(*arguments)._replace(m=256)


@dataclass(frozen=True)
class InterpretedOperations(FusedOperations):
    tiles: Tiles = field(default_factory=LargeTiles)
    launch: Callable = interpret_kernel

    def read_clock(self, value):
        return value, np.int32(0)  # the interpreter has no inline assembly
