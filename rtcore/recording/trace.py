"""A stretch of a run as NumPy arrays, from a file or from a live daemon."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from rtcore import records
from rtcore.arrays import Flags, Floats
from rtcore.episode.damage import Gap
from rtcore.lifecycle import State
from rtcore.plan import Plan

Table = NDArray[np.void]  # a structured array, with a row for each record

PER_JOINT = ("measured", "velocity", "torque", "reference", "command", "temperature_c")
PER_TICK = {
    "time_s": "f8", "late_s": "f8", "work_s": "f8", "bus_s": "f8", "feedback_time_s": "f8",
    "plan": "u4", "unsent_frames": "u4", "limited": "?", "obstacle": "u1",
}  # fmt: skip


@cache
def tick_type(joints: int) -> np.dtype[np.void]:
    return np.dtype([*PER_TICK.items(), *((name, "f8", joints) for name in PER_JOINT)], align=True)


def tick_table(ticks: Sequence[records.Tick], joints: int) -> Table:
    table = np.zeros(len(ticks), tick_type(joints))
    for name in PER_TICK:
        table[name] = list(map(attrgetter(name), ticks))
    for name in PER_JOINT:
        rows = list(map(attrgetter(name), ticks))
        table[name] = _matrix(rows) if rows and rows[0] else math.nan
    return table


def _matrix(rows: Sequence[Sequence[float]]) -> Floats:
    """As `np.array`, in a fraction of its time: MessagePack gives each float the same 9 bytes."""
    data, row_bytes = msgpack.encode(rows), len(msgpack.encode(rows[0]))
    shape = len(rows), len(rows[0])
    first = len(data) - shape[0] * row_bytes + (row_bytes - 9 * shape[1]) + 1
    return np.ndarray(shape, ">f8", data, first, (row_bytes, 9))


@dataclass(frozen=True)
class Trace:
    """Times are on the robot PC's clock. docs/episodes.md lists each table's fields."""

    config: dict[str, Any]
    joints: tuple[str, ...]
    ticks: Table
    queries: Table
    plans: dict[int, Plan]  # what was played, by query number
    events: list[records.Event]
    gaps: Sequence[Gap] = field(default=(), kw_only=True)  # in which records are missing

    @property
    def row_period_s(self) -> float:
        """Of the policy's rows, which s, d and H count."""
        speed = self.config.get("strategy", {}).get("speed", 1)
        return float(1 / (self.config["policy"]["row_rate_hz"] * speed))

    @property
    def tick_period_s(self) -> float:
        return float(1 / self.config["control"]["rate_hz"])

    @property
    def is_gripper(self) -> Flags:
        return np.array([name.endswith("gripper") for name in self.joints])

    @property
    def is_hinge(self) -> Flags:
        return ~self.is_gripper & ~np.isin(self.joints, ("base_x", "base_y", "base_yaw"))

    @cached_property
    def accepted(self) -> Table:
        """The queries whose chunks were played."""
        return self.queries.compress(self.queries["accepted"])

    @cached_property
    def refused(self) -> Table:
        """Not those that a pause or stop cut short."""
        return self.queries[~np.isin(self.queries["refusal"], ("", "voided"))]

    @cached_property
    def driving(self) -> list[tuple[float, float]]:
        """The spans of time in which the policy is known to have driven.

        A gap ends a span, since it may hide a change of state. The next span begins after the gap
        if a request or the episode's finish precedes the next change.
        """
        changes = [(e.time_s, e.name) for e in self.events if e.name in (*State, "finished")]
        for gap in self.gaps:
            index = bisect_right(changes, gap.first_s, key=itemgetter(0))
            changes[index:index] = (gap.first_s, "gap_start"), (gap.last_s, "gap_end")
        spans = []
        for (first_s, name), (last_s, next_name) in pairwise([*changes, (math.inf, "")]):
            is_running = name == State.RUNNING
            if name == "gap_end" and next_name != State.RUNNING:
                has_request = len(rows_between(self.queries, first_s, last_s)) > 0
                is_running = has_request or next_name == "finished"
            if is_running:
                spans.append((first_s, last_s))
        return spans

    def between(self, first_s: float, last_s: float) -> "Trace":
        """With the queries whose chunks reach into that time."""
        reach_s = self.config["policy"]["horizon"] * self.row_period_s
        asked_s = self.queries["time_s"]
        queries = self.queries[(asked_s >= first_s - reach_s) & (asked_s <= last_s)]
        events = [event for event in self.events if event.time_s <= last_s]
        ticks = rows_between(self.ticks, first_s, last_s)
        return Trace(self.config, self.joints, ticks, queries, self.plans, events, gaps=self.gaps)


def rows_between(table: Table, first_s: float, last_s: float) -> Table:
    """Not `np.searchsorted`, which would copy the whole column."""
    time_of = itemgetter("time_s")
    return table[
        bisect_left(table, first_s, key=time_of) : bisect_right(table, last_s, key=time_of)
    ]


class QueryLog:
    """Pairs each request with how it ended."""

    def __init__(self, config: dict[str, Any], joints: int) -> None:
        self.plans: dict[int, Plan] = {}
        self._row_period_s = 1 / config["policy"]["row_rate_hz"]
        self._rows: dict[int, Table] = {}
        numbers = ("number", "executed_rows", "delay_rows", "trimmed_rows", "choice", "plan")
        times = ("time_s", "ended_s", "latency_s", "start_s")
        self._blank = np.zeros(1, [
            *((name, "i8") for name in numbers), *((name, "f8") for name in times),
            ("accepted", "?"), ("conditioned", "?"), ("refusal", "U16"),
            ("state", "f8", joints), ("position_jump", "f8", joints),
            ("rows", "f8", (config["policy"]["horizon"], joints)),
        ])  # fmt: skip
        for name in (*times, "position_jump", "rows"):
            self._blank[name] = math.nan

    def add(self, record: records.Record) -> None:
        match record:
            case records.Request(time_s, s, d, request):
                row = self._rows[request.number] = self._blank.copy()
                _fill(row, number=request.number, time_s=time_s, state=request.state)
                _fill(row, executed_rows=s, delay_rows=d)
            case records.Chunk(number=number) if number in self._rows:
                self._end(self._rows[number], record)

    def forget(self, before_s: float) -> None:
        self._rows = {n: row for n, row in self._rows.items() if row["time_s"][0] >= before_s}
        self.plans = {n: plan for n, plan in self.plans.items() if n in self._rows}

    def table(self) -> Table:
        return join_tables(self._rows.values(), self._blank.dtype)

    def _end(self, row: Table, chunk: records.Chunk) -> None:
        if chunk.refusal == "superseded":  # its request has ended already, in some other way
            return
        _fill(row, ended_s=chunk.time_s, refusal=chunk.refusal, accepted=not chunk.refusal)
        same = ("latency_s", "start_s", "trimmed_rows", "conditioned", "choice", "plan")
        _fill(row, **{name: getattr(chunk, name) for name in same})
        _fill(row, position_jump=chunk.played_seam and chunk.played_seam.position_jump)
        if chunk.reply and chunk.refusal != "wrong_shape":
            row["rows"] = _matrix(chunk.reply.candidates[chunk.choice])
        if not chunk.refusal and chunk.start_s is not None:
            played = np.array(chunk.played) if chunk.played else row["rows"][0]
            self.plans[chunk.number] = Plan(played, chunk.start_s, self._row_period_s)


def join_tables(tables: Iterable[Table], kind: np.dtype[np.void]) -> Table:
    """`np.concatenate` compares the fields of each part, which takes far longer."""
    return np.frombuffer(bytearray().join(table.tobytes() for table in tables), kind)


def _fill(row: Table, **fields: object) -> None:
    for name, value in fields.items():
        if value is not None:
            row[name] = value
