"""The charts of both the page and the report, as data that assets/chart.js draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rtcore.arrays import Floats
from rtcore.recording.trace import Trace

MOST_POINTS = 9000  # of a line that is kept whole
BUCKETS = 1800  # of one that is not: each keeps its lowest and highest point
DETAIL_S = 1.0  # on either side of a time that is kept whole all the same
LANES = 5


class Line(Struct):
    name: str
    colour: str  # a variable of assets/style.css
    style: Literal["solid", "dashed", "dots"]
    x: list[float]
    y: list[float]


class Bars(Struct):
    name: str
    colour: str
    spans: list[list[float]]  # from, to and lane
    thin: bool = False  # so that it hides no other


class Chart(Struct):
    title: str
    unit: str = ""
    lines: list[Line] = []
    bars: list[Bars] = []
    lanes: int = 0
    least_range: float = 0  # so that noise does not fill the chart
    from_zero: bool = True
    seams: bool = False  # whether to mark them


@dataclass(frozen=True)
class Charts:
    trace: Trace
    origin_s: float  # the time that is shown as 0
    detail_s: Sequence[float] = ()

    def seams(self) -> list[float]:
        return self._x(self.trace.accepted["ended_s"])

    def joint(self, index: int) -> Chart:
        ticks, name = self.trace.ticks, self.trace.joints[index]
        lines = [
            self._line(field, field, ticks["time_s"], ticks[field][:, index], 4)
            for field in ("reference", "command", "measured")
        ]
        lines[0].style = "dashed"
        is_gripper, is_hinge = self.trace.is_gripper[index], self.trace.is_hinge[index]
        unit = "stroke" if is_gripper else "rad" if is_hinge else ""
        return Chart(name, unit, lines, least_range=0.05, from_zero=False, seams=True)

    def timeline(self) -> Chart:
        """A chunk is a bar. It is played from its commit until the next one's, or a stop."""
        trace = self.trace
        accepted = trace.accepted
        stops_s = [*(end_s for _, end_s in trace.driving), *trace.ticks["time_s"][-1:]]
        takeovers_s = np.sort([*accepted["ended_s"], *stops_s, np.inf])
        until_s = takeovers_s[np.searchsorted(takeovers_s, accepted["ended_s"], "right")]
        plans = [trace.plans[number] for number in accepted["number"].tolist()]
        spent_s = np.array([plan.spent_s for plan in plans])
        prefixed = accepted[accepted["conditioned"]]
        refused = trace.refused
        prefix_end_s = prefixed["start_s"] + prefixed["delay_rows"] * trace.row_period_s
        spans = [
            ("unplayed", "unplayed", accepted, accepted["start_s"], spent_s),
            ("played", "command", accepted, accepted["ended_s"], np.minimum(until_s, spent_s)),
            ("prefix", "reference", prefixed, prefixed["start_s"], prefix_end_s),
            ("refused", "bad", refused, refused["time_s"], refused["ended_s"]),
        ]
        bars = [
            Bars(name, colour, self._spans(a, b, queries["number"]), thin=name == "prefix")
            for name, colour, queries, a, b in spans
        ]
        return Chart("Chunks", bars=bars, lanes=LANES)

    def latency(self) -> Chart:
        queries = self.trace.queries
        forecast = queries[queries["delay_rows"] > 0]
        forecast_ms = 1e3 * forecast["delay_rows"] * self.trace.row_period_s
        lines = [self._line("forecast", "reference", forecast["time_s"], forecast_ms, 1, "dashed")]
        for name, colour, chosen in (
            ("accepted", "command", self.trace.accepted),
            ("refused", "bad", self.trace.refused),
        ):
            took_ms = 1e3 * (chosen["ended_s"] - chosen["time_s"])
            lines.append(self._line(name, colour, chosen["time_s"], took_ms, 1, "dots"))
        return Chart("Latency", "ms", lines, least_range=10)

    def jitter(self) -> Chart:
        times_s = self.trace.ticks["time_s"]
        starts_s = times_s + self.trace.ticks["late_s"]
        periods_s = np.diff(starts_s)
        error_us = 1e6 * np.abs(periods_s - self.trace.tick_period_s)
        line = self._line("period error", "command", times_s[1:], error_us, 1)
        return Chart("Jitter", "µs", [line], least_range=10)

    def limiter(self) -> Chart:
        ticks = self.trace.ticks
        errors = ticks["reference"] - ticks["command"]
        lag = abs(errors[:, ~self.trace.is_gripper]).max(axis=1)
        line = self._line("held back", "command", ticks["time_s"], lag * ticks["limited"], 4)
        guarded = ticks["obstacle"] > 0
        guard = self._line("guard", "bad", ticks["time_s"][guarded], lag[guarded], 4, "dots")
        return Chart("Limiter", "rad", [line, guard], least_range=0.01, seams=True)

    def seam_sizes(self) -> Chart:
        accepted = self.trace.accepted
        sizes = np.linalg.norm(accepted["position_jump"][:, ~self.trace.is_gripper], axis=1)
        line = self._line("position jump", "command", accepted["ended_s"], sizes, 5, "dots")
        return Chart("Seams", "rad", [line], least_range=0.001)

    def temperature(self) -> Chart:
        ticks = self.trace.ticks
        hottest = ticks["temperature_c"].max(1)
        read = hottest > 0  # BEHAVIOR's are all 0
        line = self._line("hottest", "command", ticks["time_s"][read], hottest[read], 0)
        return Chart("Motor temperature", "°C", [line], least_range=10, from_zero=False)

    def difference(self, answers: dict[int, Floats]) -> Chart:
        """Between the recorded chunks and new answers to their queries."""
        asked = self.trace.queries[np.isin(self.trace.queries["number"], list(answers))]
        sizes = np.array([np.abs(answers[row["number"]] - row["rows"]).max() for row in asked])
        line = self._line("largest difference", "again", asked["time_s"], sizes, 5, "dots")
        return Chart("Asked again", "", [line], least_range=0.001)

    def _x(self, times_s: Floats) -> list[float]:
        return list((times_s - self.origin_s).round(3).tolist())

    def _spans(self, from_s: Floats, to_s: Floats, numbers: Floats) -> list[list[float]]:
        return list(np.c_[self._x(from_s), self._x(to_s), numbers % LANES].tolist())

    def _line(
        self, name: str, colour: str, times_s: Floats, values: Floats, digits: int,
        style: Literal["solid", "dashed", "dots"] = "solid",
    ) -> Line:  # fmt: skip
        known = np.isfinite(values)
        times_s, values = times_s[known], values[known]
        if len(values) > MOST_POINTS:
            kept = self._thinned(times_s, values)
            times_s, values = times_s[kept], values[kept]
        return Line(name, colour, style, self._x(times_s), values.round(digits).tolist())

    def _thinned(self, times_s: Floats, values: Floats) -> NDArray[np.intp]:
        """The indices to keep, so that no spike is lost."""
        width = -(-len(values) // BUCKETS)
        buckets = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
        firsts = width * np.arange(len(buckets))
        kept = [firsts + buckets.argmin(axis=1), firsts + buckets.argmax(axis=1)]
        for time_s in self.detail_s:
            kept.append(
                np.arange(*np.searchsorted(times_s, [time_s - DETAIL_S, time_s + DETAIL_S]))
            )
        return np.unique(np.concatenate(kept))
