"""Device functions that concern when a kernel runs, not what it computes."""

import triton
import triton.language as tl


@triton.jit
def load_coherent(pointers, mask):
    """Load through L2. XLA would use the non-coherent path, which may run ahead of the producer."""
    return tl.load(pointers, mask, 0, cache_modifier=".cg")


@triton.jit
def read_clock(dependency, output, PERIOD_US: tl.constexpr):
    """Write the GPU's clock in microseconds. `dependency` only orders this after its producer."""
    nanoseconds = tl.inline_asm_elementwise(
        "mov.u64 $0, %globaltimer;", "=l", [], tl.int64, is_pure=False, pack=1
    )
    tl.store(output, (nanoseconds // 1000 % PERIOD_US).to(tl.int32))
