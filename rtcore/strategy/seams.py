"""Measures how well a new chunk goes on from the old one, before the executor and the limiter."""

import numpy as np
from msgspec.structs import replace

from rtcore import wire
from rtcore.arrays import Floats
from rtcore.config import StrategyConfig
from rtcore.plan import Plan, rows_spent
from rtcore.records import Chunk, Seam
from rtcore.strategy.composition import Verdict
from rtcore.strategy.sampling import pinned_rows
from rtcore.strategy.schedules import Query


def chunk_record(
    config: StrategyConfig,
    query: Query,
    reply: wire.Reply,
    verdict: Verdict,
    now_s: float,
    plan: int,
) -> Chunk:
    """`plan` is the executor's number for it, or 0."""
    rows, course, pinned = verdict.rows, verdict.course, pinned_rows(config, query)
    record = Chunk(
        now_s,
        reply.number,
        verdict.refusal,
        reply,
        latency_s=now_s - query.time_s,
        start_s=course.played.start_s if course else query.time_s,
        trimmed_rows=verdict.trimmed_rows,
        conditioned=verdict.conditioned,
        choice=verdict.choice,
        length_cause=verdict.length_cause,
        played=course.played.rows.tolist() if course and course.played.rows is not rows else None,
        plan=plan,
        spent_s=course.played.spent_s if course else None,
    )
    if pinned and query.previous is not None:
        errors = np.abs(rows[:pinned] - query.previous[:pinned]).mean(axis=0)
        record = replace(record, prefix_error=errors.tolist())
    if not (course and query.old):
        return record
    return replace(
        record,
        seam=between_rows(query.old.policy.rows, rows, query.executed_rows, verdict.trimmed_rows),
        played_seam=between_plans(query.old.played, course.played, verdict.handover_s),
    )


def between_rows(old: Floats, new: Floats, executed: int, trimmed: int) -> Seam | None:
    """The arms play `old` up to row `executed + trimmed`, and then `new` from row `trimmed`."""
    rows = np.vstack([old[: executed + trimmed][-2:], new[trimmed:][:3]])
    if len(rows) < 5:
        return None
    steps = np.diff(rows, axis=0)
    bends = np.diff(steps, axis=0)
    return Seam(
        position_jump=bends[0].tolist(),
        velocity_jump=(steps[2] - steps[0]).tolist(),
        jerk=(bends[1] - bends[0]).tolist(),
        inner_bend=bends[2].tolist(),
    )


def between_plans(old: Plan, new: Plan, handover_s: float) -> Seam | None:
    """A pause between the two is left out, and counted as time without rows."""
    trimmed = rows_spent(handover_s - new.start_s, new.row_period_s)
    left_s = min(new.time_of(trimmed), old.spent_s)
    before = old.at(left_s - old.row_period_s * np.array([2, 1]))
    return between_rows(before[: len(old.rows)], new.rows, 2 - trimmed, trimmed)
