"""How many stages each task has, which a staged model's arrays tell only in sum."""

from collections.abc import Sequence
from typing import NamedTuple

from policy.checkpoint import STAGE_COUNTS
from policy.layout import Sizes
from rtcore.errors import ConfigError

COUNTS_2025 = (
    5, 6, 15, 15, 14, 12, 9, 15, 10, 15, 7, 13, 10, 15, 15, 15, 15, 11, 13, 12, 14, 15, 9, 15, 15,
    15, 15, 15, 15, 15, 11, 10, 10, 13, 5, 5, 14, 6, 8, 10, 5, 15, 8, 15, 12, 11, 9, 14, 15, 15,
)  # fmt: skip


class Place(NamedTuple):
    """A task and a stage, as the network takes them."""

    task: int
    row: int  # of the table of all tasks' stages
    fraction: float  # 0 at the first stage and 1 at the last
    stages: int


def place(counts: Sequence[int], task: int | None, stage: int) -> Place:
    if task is None or task not in range(len(counts)):
        raise ValueError(f"the model knows tasks 0 to {len(counts) - 1}, not task {task}")
    task = int(task)
    if stage not in range(count := counts[task]):
        raise ValueError(f"task {task} has stages 0 to {count - 1}, not stage {stage}")
    return Place(task, sum(counts[:task]) + int(stage), int(stage) / max(count - 1, 1), count)


def sized_for(sizes: Sizes, counts: Sequence[int]) -> Sizes:
    return sizes._replace(tasks=len(counts), stages=sum(counts), stage_logits=max(counts))


def counts_for(sizes: Sizes, given: Sequence[int] | None) -> tuple[int, ...]:
    """Empty for a stock model. The 2025 table stands in only for arrays of exactly its shapes."""
    if given is None and not sizes.tasks:
        return ()
    if given is None and sized_for(sizes, COUNTS_2025) == sizes:
        return COUNTS_2025
    if (
        not given
        or (len(given), sum(given)) != (sizes.tasks, sizes.stages)
        or not 1 <= min(given) <= max(given) <= sizes.stage_logits
    ):
        found = f"{sum(given)} stages for {len(given)} tasks" if given else "none"
        raise ConfigError(
            f"policy.stage_counts, or else the checkpoint's {STAGE_COUNTS}, gives {found}, but the "
            f"arrays have {sizes.stages} for {sizes.tasks}, with 1 to {sizes.stage_logits} each"
        )
    return tuple(given)
