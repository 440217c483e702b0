"""The kernel that updates the residual stream and normalizes it."""

import triton
import triton.language as tl

from policy.fused.scheduling import load_coherent


@triton.jit
def add_and_normalize(
    residual, partial_sums, scale, bias, gate, indices, residual_output, output,
    ROW_COUNT: tl.constexpr, WIDTH: tl.constexpr, SPLIT_COUNT: tl.constexpr,
    TOKEN_COUNT: tl.constexpr, CENTERED: tl.constexpr, EPSILON: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Add the gated split-K sums to `BLOCK_M` rows, and normalize them.

    `partial_sums`, `bias`, `gate` and `indices` may be None. `indices` holds the row of `scale`,
    `bias` and `gate` for each sequence of `TOKEN_COUNT` rows.
    """
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.arange(0, BLOCK_N)[None, :]
    mask, parameters = (rows < ROW_COUNT) & (columns < WIDTH), columns
    if indices is not None:
        parameters += load_coherent(indices + rows // TOKEN_COUNT, rows < ROW_COUNT) * WIDTH
    x = load_coherent(residual + rows * WIDTH + columns, mask)
    scales = load_coherent(scale + parameters, columns < WIDTH)
    biases = 0.0 if bias is None else load_coherent(bias + parameters, columns < WIDTH)
    if partial_sums is not None:
        gates = 1.0 if gate is None else load_coherent(gate + parameters, columns < WIDTH)
        partial_sums += rows * SPLIT_COUNT * WIDTH + columns
        update = tl.zeros(x.shape, tl.float32)
        for split in tl.static_range(SPLIT_COUNT):
            update += load_coherent(partial_sums + split * WIDTH, mask)
        x += gates * update
    tl.store(residual_output + rows * WIDTH + columns, x, mask)
    if CENTERED:
        x = tl.where(mask, x - tl.sum(x, 1)[:, None] / WIDTH, 0.0)
    x *= tl.rsqrt(tl.sum(x * x, 1)[:, None] / WIDTH + EPSILON)
    tl.store(output + rows * WIDTH + columns, x * scales + biases, mask)
