"""The figures of one episode, for the time in which the policy drove."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from rtcore import records, wire
from rtcore.episode.seam_tally import Seams, SeamTally
from rtcore.motion.controller import Ticks
from rtcore.robot import Joint

BATCH = 32  # ticks come two at a time, and NumPy takes no longer over many


class Spread(Struct, frozen=True):
    p50: float
    p99: float
    max: float

    @classmethod
    def of(cls, values: ArrayLike, scale: float = 1) -> "Spread":
        """All zero if there are no values."""
        scaled = np.asarray(values, float) * scale if np.size(values) else 0
        return cls(*np.percentile(scaled, (50, 99, 100)).round(3).tolist())


class Chunks(Struct, frozen=True):
    accepted: int
    conditioned: int  # of those accepted
    rejected: dict[str, int]
    evaluations: float  # for each reply
    length_causes: dict[str, int]


class Summary(Struct, frozen=True):
    """docs/episodes.md says what each figure means."""

    strategy: str
    success: bool | None
    episode: str
    seconds: float
    ticks: int
    missed_ticks: int
    unrecorded_ticks: int
    period_error_us: Spread
    tick_us: Spread
    compute_us: Spread
    latency_ms: Spread
    delay_rows: Spread
    chunks: Chunks
    prefix_error: dict[str, float]
    seams: Seams
    underruns: int
    seconds_without_rows: float
    compilations: int
    limited_ticks: int
    limiter_lag: Spread
    guarded_ticks: int
    unsent_frames: int
    dropped_pictures: int
    faults: list[str]
    model: wire.Model


class Tally:
    """Keeps only the few numbers of each tick and chunk that a summary needs."""

    def __init__(self, joints: Sequence[Joint], header: records.Header, episode: str) -> None:
        self.model, self._episode = header.policy.model, episode
        self._strategy: str = header.config["strategy"]["name"]
        self._is_gripper = np.array([joint.is_gripper for joint in joints])
        self._period_s: float = 1 / header.config["control"]["rate_hz"]
        self._series = {
            name: array("f") for name in ("period", "work", "bus", "lag", "latency", "delay")
        }
        self._counts: Counter[str] = Counter()
        self._rejected: Counter[str] = Counter()
        self._length_causes: Counter[str] = Counter()
        self._seams = SeamTally(joints, self._period_s)
        self.success: bool | None = None
        self.unrecorded = 0
        self.faults: list[str] = []
        self._waiting: list[Ticks] = []
        self._last = math.nan, math.nan  # when the last tick was due, and when it began

    def pause(self) -> None:
        """The ticks up to the next one added were not missed."""
        self._count_ticks()
        self._seams.pause()
        self._last = math.nan, math.nan

    def add_ticks(self, ticks: Ticks) -> None:
        self._waiting.append(ticks)
        if len(self._waiting) == BATCH:
            self._count_ticks()

    def _count_ticks(self) -> None:
        if not self._waiting:
            return
        ticks = np.frombuffer(
            b"".join(part.tobytes() for part in self._waiting), self._waiting[0].dtype
        )
        self._waiting = []
        self._seams.add_ticks(ticks)
        hinges = np.flatnonzero(~self._is_gripper)
        lag = ticks["reference"] - ticks["command"]
        self._series["lag"].extend(abs(lag[:, hinges]).max(1))
        due, began = ticks["time_s"], ticks["time_s"] + ticks["late_s"]
        errors = np.abs(np.diff(began, prepend=self._last[1]) - self._period_s)
        self._series["period"].extend(errors[~np.isnan(errors)])
        skipped = np.diff(due, prepend=self._last[0]) / self._period_s - 1
        self._counts.update(ticks=len(ticks), missed=round(np.nansum(skipped)))
        self._last = due[-1], began[-1]
        for name in ("work", "bus"):
            self._series[name].extend(ticks[f"{name}_s"])
        for name in ("limited", "unsent_frames"):
            self._counts[name] += int(ticks[name].sum())
        self._counts["guarded"] += int(np.count_nonzero(ticks["obstacle"]))

    def add(self, record: records.Record) -> None:
        match record:
            case records.Request(delay_rows=delay) if delay:
                self._series["delay"].append(delay)
            case records.Video(dropped=dropped):
                self._counts["dropped"] += dropped
            case records.Event(name="underrun"):
                self._counts["underruns"] += 1
            case records.Event(name="fault", detail=reason):
                self.faults.append(reason)
            case records.Chunk() if record.refusal != "voided":
                self._add_chunk(record)

    def summary(self) -> Summary:
        self._count_ticks()
        series = {name: np.array(values, np.float64) for name, values in self._series.items()}
        counts, seams = self._counts, self._seams.summary()
        return Summary(
            strategy=self._strategy,
            success=self.success,
            episode=self._episode,
            seconds=round((counts["ticks"] + counts["missed"]) * self._period_s, 3),
            ticks=counts["ticks"],
            missed_ticks=counts["missed"],
            unrecorded_ticks=self.unrecorded,
            period_error_us=Spread.of(series["period"], 1e6),
            tick_us=Spread.of(series["work"], 1e6),
            compute_us=Spread.of(series["work"] - series["bus"], 1e6),
            latency_ms=Spread.of(series["latency"], 1e3),
            delay_rows=Spread.of(series["delay"]),
            chunks=Chunks(
                counts["accepted"],
                counts["conditioned"],
                dict(self._rejected),
                round(counts["evaluations"] / max(counts["replies"], 1), 1),
                dict(self._length_causes),
            ),
            prefix_error={
                part: figures["prefix_error"].mean
                for part, figures in seams.policy.items()
                if "prefix_error" in figures
            },
            seams=seams,
            underruns=counts["underruns"],
            seconds_without_rows=round(self._seams.ticks_without_rows * self._period_s, 3),
            compilations=counts["compilations"],
            limited_ticks=counts["limited"],
            limiter_lag=Spread.of(series["lag"]),
            guarded_ticks=counts["guarded"],
            unsent_frames=counts["unsent_frames"],
            dropped_pictures=counts["dropped"],
            faults=self.faults,
            model=self.model,
        )

    def _add_chunk(self, chunk: records.Chunk) -> None:
        if chunk.latency_s is not None:
            self._series["latency"].append(chunk.latency_s)
        if chunk.reply:
            self._counts["replies"] += 1
            for name in ("evaluations", "compilations"):
                self._counts[name] += round(chunk.reply.extras.get(name, 0))
        if chunk.refusal:
            self._rejected[chunk.refusal] += 1
            return
        self._counts.update(accepted=1, conditioned=int(chunk.conditioned))
        self._seams.add_chunk(chunk)
        if chunk.length_cause:
            self._length_causes[chunk.length_cause] += 1
