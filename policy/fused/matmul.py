"""Matrix multiplication kernels. Inputs are `[ROW_COUNT, DEPTH]`, and weights `[DEPTH, WIDTH]`.

`length` is None or points to the number of valid rows. A tile of padding skips its multiplication,
so one compiled kernel serves every prompt length at the cost of that length.
"""

import triton
import triton.language as tl


@triton.jit
def multiply_tile(
    inputs, weights, length, columns, column_mask, split,
    ROW_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, SPLIT_COUNT: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Return this program's row indices, and one split of `inputs[rows] @ weights[:, columns]`."""
    STEP_COUNT: tl.constexpr = (DEPTH + SPLIT_COUNT * BLOCK_K - 1) // (SPLIT_COUNT * BLOCK_K)
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    depths = split * STEP_COUNT * BLOCK_K + tl.arange(0, BLOCK_K)
    inputs += rows[:, None] * DEPTH + depths[None, :]
    weights += depths[:, None] * WIDTH + columns[None, :]
    step_count = STEP_COUNT
    if length is not None:
        step_count = tl.where(tl.program_id(0) * BLOCK_M < tl.load(length), STEP_COUNT, 0)
    total = tl.zeros((BLOCK_M, columns.shape[0]), tl.float32)
    for step in range(step_count):
        input_mask, weight_mask = (rows < ROW_COUNT)[:, None], column_mask[None, :]
        if DEPTH % (SPLIT_COUNT * BLOCK_K):
            depth_mask = depths < DEPTH - step * BLOCK_K
            input_mask &= depth_mask[None, :]
            weight_mask &= depth_mask[:, None]
        left, right = tl.load(inputs, input_mask, 0.0), tl.load(weights, weight_mask, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
        inputs += BLOCK_K
        weights += BLOCK_K * WIDTH
    return rows, total


@triton.jit
def multiply_column_pairs(
    inputs, weights, length, first_column, start, DISTANCE: tl.constexpr,
    ROW_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Multiply `BLOCK_N / 2` columns from `first_column + start`, and those `DISTANCE` later."""
    HALF: tl.constexpr = BLOCK_N // 2
    tile = tl.arange(0, BLOCK_N)
    columns = first_column + start + tile % HALF + tile // HALF * DISTANCE
    mask = start + tile % HALF < DISTANCE
    rows, total = multiply_tile(
        inputs, weights, length, columns, mask, 0, ROW_COUNT, DEPTH, WIDTH, 1, BLOCK_M, BLOCK_K
    )
    first, second = tl.split(total.reshape(BLOCK_M, 2, HALF).permute(0, 2, 1))
    return rows, first, second


@triton.jit
def apply_gelu(x):
    """The tanh approximation, written with a sigmoid."""
    return tl.fdiv(x, 1 + tl.exp2(-2.3022081981 * (x + 0.044715 * x * x * x)))


@triton.jit
def project(
    inputs, weights, bias, length, output,
    ROW_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, GELU: tl.constexpr,
    SPLIT_COUNT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `[ROW_COUNT, SPLIT_COUNT, WIDTH]`, whose sum over splits is the layer's output."""
    columns, split = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N), tl.program_id(2)
    mask = columns < WIDTH
    rows, total = multiply_tile(
        inputs, weights, length, columns, mask, split,
        ROW_COUNT, DEPTH, WIDTH, SPLIT_COUNT, BLOCK_M, BLOCK_K,
    )  # fmt: skip
    if bias is not None:
        total += tl.load(bias + columns, columns < tl.where(split == 0, WIDTH, 0), 0.0)[None, :]
    if GELU:
        total = apply_gelu(total)
    offsets = (rows[:, None] * SPLIT_COUNT + split) * WIDTH + columns[None, :]
    tl.store(output + offsets, total, (rows < ROW_COUNT)[:, None] & mask[None, :])


@triton.jit
def project_geglu(
    inputs, weights, length, output,
    ROW_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write `gelu(gate) * up`, which is `[ROW_COUNT, WIDTH / 2]`."""
    start = tl.program_id(1) * (BLOCK_N // 2)
    rows, gate, up = multiply_column_pairs(
        inputs, weights, length, 0, start, WIDTH // 2,
        ROW_COUNT, DEPTH, WIDTH, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    columns = start + tl.arange(0, BLOCK_N // 2)[None, :]
    mask = (rows < ROW_COUNT)[:, None] & (columns < WIDTH // 2)
    tl.store(output + rows[:, None] * (WIDTH // 2) + columns, apply_gelu(gate) * up, mask)


@triton.jit
def project_qkv(
    inputs, weights, rotation, length, queries, keys, values,
    ROW_COUNT: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Write the rotated and scaled queries, the rotated keys, and the values.

    The grid is (row tiles, tiles of a head, heads). RoPE pairs column `i` with `i + HALF`.
    """
    HALF: tl.constexpr = HEAD_SIZE // 2
    HEAD_COUNT: tl.constexpr = WIDTH // HEAD_SIZE - 2
    start, head = tl.program_id(1) * (BLOCK_N // 2), tl.program_id(2)
    rows, first, second = multiply_column_pairs(
        inputs, weights, length, head * HEAD_SIZE, start, HALF,
        ROW_COUNT, DEPTH, WIDTH, BLOCK_M, BLOCK_N, BLOCK_K,
    )  # fmt: skip
    rows, columns = rows[:, None], start + tl.arange(0, BLOCK_N // 2)[None, :]
    mask = (rows < ROW_COUNT) & (columns < HALF)
    is_rotated = mask & (columns < tl.where(head <= HEAD_COUNT, HALF, 0))
    cos = tl.load(rotation + rows * HEAD_SIZE + columns, is_rotated, 1.0)
    sin = tl.load(rotation + rows * HEAD_SIZE + HALF + columns, is_rotated, 0.0)
    first, second = first * cos - second * sin, second * cos + first * sin
    if head < HEAD_COUNT:
        output = queries + (rows * HEAD_COUNT + head) * HEAD_SIZE + columns
        first, second = first * HEAD_SIZE**-0.5, second * HEAD_SIZE**-0.5
    elif head == HEAD_COUNT:
        output = keys + rows * HEAD_SIZE + columns
    else:
        output = values + rows * HEAD_SIZE + columns
    tl.store(output, first, mask)
    tl.store(output + HALF, second, mask)
