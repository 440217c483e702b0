"""An episode's seam measures: in the policy's rows, in the played rows, and in the commands."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from rtcore import records
from rtcore.arrays import Floats
from rtcore.motion.controller import Ticks
from rtcore.robot import Joint

NEAR_SEAM_S = 0.1


class Figure(Struct, frozen=True):
    mean: float
    p99: float


Figures = dict[str, dict[str, Figure]]  # by `joints` or `grippers`, and then by measure


class Seams(Struct, frozen=True):
    """docs/strategies.md defines the measures."""

    policy: Figures
    played: Figures
    command: Figures


class SeamTally:
    def __init__(self, joints: Sequence[Joint], period_s: float) -> None:
        is_gripper = np.array([joint.is_gripper for joint in joints])
        parts = {"joints": np.flatnonzero(~is_gripper), "grippers": np.flatnonzero(is_gripper)}
        self._parts = {name: found.tolist() for name, found in parts.items() if len(found)}
        self._joints, self._period_s = len(joints), period_s
        self._series: dict[tuple[str, str, str], array[float]] = defaultdict(lambda: array("f"))
        self._plans: dict[int, records.Chunk] = {}  # those that ticks may yet name
        self.ticks_without_rows = 0
        self.pause()

    def pause(self) -> None:
        self._commands: Floats = np.full((3, self._joints), math.nan)  # the last three

    def add_chunk(self, chunk: records.Chunk) -> None:
        self._plans[chunk.plan] = chunk
        if chunk.prefix_error:
            for part, columns in self._parts.items():
                error = np.take(chunk.prefix_error, columns).mean()
                self._series["policy", part, "prefix_error"].append(error)
        for stage, seam in (("policy", chunk.seam), ("played", chunk.played_seam)):
            for name, values in asdict(seam).items() if seam else ():
                for part, columns in self._parts.items():
                    self._series[stage, part, name].append(
                        math.hypot(*[values[c] for c in columns])
                    )

    def add_ticks(self, ticks: Ticks) -> None:
        near = np.zeros(len(ticks), bool)
        with_rows = np.isin(ticks["plan"], [0, *self._plans], invert=True)  # from a snapshot
        for plan, chunk in self._plans.items():
            if plan:
                playing = ticks["plan"] == plan
                with_rows |= playing & (ticks["time_s"] < chunk.spent_s)
                near |= playing & bool(chunk.seam) & (ticks["time_s"] < chunk.time_s + NEAR_SEAM_S)
        self.ticks_without_rows += int((~with_rows).sum())
        self._plans = {plan: c for plan, c in self._plans.items() if plan >= ticks["plan"][-1]}

        commands = np.vstack([self._commands, ticks["command"][:, : self._joints]])
        self._commands = commands[-3:]
        known = ~np.isnan(commands[:-3, 0])
        for order, name in ((2, "acceleration"), (3, "jerk")):
            values = np.diff(commands[3 - order :], order, axis=0) / self._period_s**order
            self._add("command", name, values[known & near])
            self._add("command", f"{name}_elsewhere", values[known & ~near])

    def summary(self) -> Seams:
        stages: dict[str, Figures] = {stage: {} for stage in Seams.__struct_fields__}
        for (stage, part, name), values in self._series.items():
            if values:
                figures = (float(f"{x:.4g}") for x in (np.mean(values), np.percentile(values, 99)))
                stages[stage].setdefault(part, {})[name] = Figure(*figures)
        return Seams(**stages)

    def _add(self, stage: str, name: str, vectors: Floats) -> None:
        for part, columns in self._parts.items():
            self._series[stage, part, name].extend(np.linalg.norm(vectors[:, columns], axis=1))
