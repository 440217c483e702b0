"""Attention kernels with an online softmax. `BLOCK_D` is `HEAD_SIZE` padded to a power of two."""

import triton
import triton.language as tl

from policy.fused.scheduling import load_coherent

LOG2_E = tl.constexpr(1.4426950408889634)
MASKED_LOGIT = tl.constexpr(-1e30)  # finite, so that a fully masked block gives no NaN


@triton.jit
def locate_rows(
    base, rows, row_count, STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_D: tl.constexpr
):
    """Return the pointers to the first `HEAD_SIZE` elements of `rows`, and their mask."""
    features = tl.arange(0, BLOCK_D)[None, :]
    mask = (rows[:, None] < row_count) & (features < HEAD_SIZE)
    return base + rows[:, None] * STRIDE + features, mask


@triton.jit
def attend_keys(
    q, keys, values, start, stop, visible_counts, KEY_COUNT: tl.constexpr, SCALE: tl.constexpr,
    STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Return `q`'s attention to keys `start` to `stop`, and the base-2 log of its denominator."""
    maximum = tl.full((q.shape[0],), MASKED_LOGIT, tl.float32)
    total, mixed = tl.zeros((q.shape[0],), tl.float32), tl.zeros(q.shape, tl.float32)
    for first in range(start, stop, BLOCK_N):
        rows = first + tl.arange(0, BLOCK_N)
        offsets, mask = locate_rows(0, rows, KEY_COUNT, STRIDE, HEAD_SIZE, q.shape[1])
        k, v = tl.load(keys + offsets, mask, 0.0), tl.load(values + offsets, mask, 0.0)
        logits = tl.dot(q, k.T, input_precision="ieee") * (SCALE * LOG2_E)
        logits = tl.where(rows[None, :] < visible_counts, logits, MASKED_LOGIT)
        new_maximum = tl.maximum(maximum, tl.max(logits, 1))
        weights, correction = tl.exp2(logits - new_maximum[:, None]), tl.exp2(maximum - new_maximum)
        total, maximum = total * correction + tl.sum(weights, 1), new_maximum
        mixed = tl.dot(weights.to(v.dtype), v, mixed * correction[:, None], input_precision="ieee")
    total = tl.maximum(total, 1.0)  # it is below 1 only if the loop did not run
    return mixed * (1 / total)[:, None], maximum + tl.log2(total)


@triton.jit
def attend_patches(
    qkv, output, PATCH_COUNT: tl.constexpr, HEAD_COUNT: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """Multi-head attention within each image. The grid is (query tiles, heads, images)."""
    WIDTH: tl.constexpr = HEAD_COUNT * HEAD_SIZE
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    column, first_row = tl.program_id(1) * HEAD_SIZE, tl.program_id(2) * PATCH_COUNT
    qkv += first_row * 3 * WIDTH + column
    pointers, mask = locate_rows(qkv, rows, PATCH_COUNT, 3 * WIDTH, HEAD_SIZE, BLOCK_D)
    mixed, _ = attend_keys(
        tl.load(pointers, mask, 0.0), qkv + WIDTH, qkv + 2 * WIDTH, 0, PATCH_COUNT, PATCH_COUNT,
        PATCH_COUNT, HEAD_SIZE**-0.5, 3 * WIDTH, HEAD_SIZE, BLOCK_N,
    )  # fmt: skip
    output += first_row * WIDTH + column
    pointers, mask = locate_rows(output, rows, PATCH_COUNT, WIDTH, HEAD_SIZE, BLOCK_D)
    tl.store(pointers, mixed, mask)


@triton.jit
def attend_prefix(
    queries, keys, values, visible_counts, output,
    QUERY_COUNT: tl.constexpr, KEY_COUNT: tl.constexpr,
    HEAD_COUNT: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """Multi-query attention. A query is one (token, head) pair."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    offsets, mask = locate_rows(0, rows, QUERY_COUNT, HEAD_SIZE, HEAD_SIZE, BLOCK_D)
    counts = tl.load(visible_counts + rows // HEAD_COUNT, rows < QUERY_COUNT, 0)
    mixed, _ = attend_keys(
        tl.load(queries + offsets, mask, 0.0), keys, values, 0, tl.max(counts, 0), counts[:, None],
        KEY_COUNT, 1.0, HEAD_SIZE, HEAD_SIZE, BLOCK_N,
    )  # fmt: skip
    tl.store(output + offsets, mixed, mask)


@triton.jit
def attend_chunk(
    queries, keys, values, cached_keys, cached_values, visible_counts, partial_outputs, log_sums,
    TOKEN_COUNT: tl.constexpr, SLOT_COUNT: tl.constexpr, SEQUENCES_PER_CACHE: tl.constexpr,
    HEAD_COUNT: tl.constexpr, HEAD_SIZE: tl.constexpr, SPLIT_COUNT: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """Multi-query attention to one of `SPLIT_COUNT` parts of the cache, or to the chunk's own keys.

    The grid is (query tiles, `SPLIT_COUNT + 1`, sequences). A chunk has too few queries to fill
    the GPU, so its keys are split, and `merge_splits` combines the results.
    """
    QUERY_COUNT: tl.constexpr = TOKEN_COUNT * HEAD_COUNT
    SPAN: tl.constexpr = (
        (SLOT_COUNT + SPLIT_COUNT * BLOCK_N - 1) // (SPLIT_COUNT * BLOCK_N) * BLOCK_N
    )
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    split, sequence = tl.program_id(1), tl.program_id(2)
    offsets, mask = locate_rows(0, rows, QUERY_COUNT, HEAD_SIZE, HEAD_SIZE, BLOCK_D)
    q = tl.load(queries + sequence * QUERY_COUNT * HEAD_SIZE + offsets, mask, 0.0)
    if split < SPLIT_COUNT:
        base = sequence // SEQUENCES_PER_CACHE * SLOT_COUNT * HEAD_SIZE
        mixed, log_sum = attend_keys(
            q, cached_keys + base, cached_values + base, split * SPAN, (split + 1) * SPAN,
            tl.load(visible_counts + sequence), SLOT_COUNT, 1.0, HEAD_SIZE, HEAD_SIZE, BLOCK_N,
        )  # fmt: skip
    else:
        base = sequence * TOKEN_COUNT * HEAD_SIZE
        mixed, log_sum = attend_keys(
            q, keys + base, values + base, 0, TOKEN_COUNT,
            TOKEN_COUNT, TOKEN_COUNT, 1.0, HEAD_SIZE, HEAD_SIZE, BLOCK_N,
        )  # fmt: skip
    slots = (sequence * QUERY_COUNT + rows) * (SPLIT_COUNT + 1) + split
    features = tl.arange(0, BLOCK_D)[None, :]
    tl.store(partial_outputs + slots[:, None] * HEAD_SIZE + features, mixed, mask)
    tl.store(log_sums + slots, log_sum, rows < QUERY_COUNT)


@triton.jit
def merge_splits(
    partial_outputs, log_sums, output,
    QUERY_COUNT: tl.constexpr, SPLIT_COUNT: tl.constexpr, HEAD_SIZE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Combine the splits of `BLOCK_M` queries, weighted by their softmax denominators."""
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    features, row_mask = tl.arange(0, BLOCK_N)[None, :], rows < QUERY_COUNT
    mask = row_mask & (features < HEAD_SIZE)
    log_sums += rows * SPLIT_COUNT
    maximum = tl.full(rows.shape, MASKED_LOGIT, tl.float32)
    for split in tl.static_range(SPLIT_COUNT):
        maximum = tl.maximum(maximum, load_coherent(log_sums + split, row_mask))
    total, mixed = tl.zeros(rows.shape, tl.float32), tl.zeros(mask.shape, tl.float32)
    for split in tl.static_range(SPLIT_COUNT):
        weights = tl.exp2(load_coherent(log_sums + split, row_mask) - maximum)
        offsets = (rows * SPLIT_COUNT + split) * HEAD_SIZE + features
        mixed += weights * load_coherent(partial_outputs + offsets, mask).to(tl.float32)
        total += weights
    tl.store(output + rows * HEAD_SIZE + features, mixed / total, mask)
