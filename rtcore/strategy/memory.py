"""All that a strategy remembers from one chunk to the next. Snapshots store it."""

from msgspec import Struct

from rtcore.arrays import Floats
from rtcore.strategy.composition import Strategy
from rtcore.strategy.schedules import Course, Query


class Memory(Struct, frozen=True):
    course: Course | None
    query: Query | None
    asked: int
    fresh_row: int
    last_latency_s: float
    delays: list[tuple[float, int]]
    ensemble_row: int
    ensemble_sums: Floats
    variances: list[Floats]


def remember(strategy: Strategy) -> Memory:
    schedule, ensemble = strategy.schedule, strategy.ensemble
    return Memory(
        schedule.course,
        schedule.query,
        schedule.asked,
        schedule.fresh_row,
        schedule.last_latency_s,
        list(schedule.forecast.samples),
        ensemble.first_row,
        ensemble.sums,
        list(strategy.variance.recent),
    )


def recall(strategy: Strategy, memory: Memory) -> None:
    """Into a strategy that has not been used."""
    schedule, ensemble = strategy.schedule, strategy.ensemble
    schedule.course, schedule.query = memory.course, memory.query
    schedule.asked, schedule.fresh_row = memory.asked, memory.fresh_row
    schedule.last_latency_s = memory.last_latency_s
    schedule.forecast.samples.extend(memory.delays)
    ensemble.first_row, ensemble.sums = memory.ensemble_row, memory.ensemble_sums
    strategy.variance.recent.extend(memory.variances)
