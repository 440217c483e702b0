"""The first motion on a new arm: one joint, slowly out and back, without a policy."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from rtcore.clock import Clock
from rtcore.daemon.task import WaitCallback
from rtcore.episode.summary import Spread
from rtcore.errors import ConfigError, Fault
from rtcore.finding import Finding
from rtcore.motion import moves
from rtcore.motion.controller import Controller, Ticks
from rtcore.robot import Robot

PACE = 0.1


class JogReport(Struct):
    joint: str
    moved: float  # as measured, in the joint's unit
    tracking_error: Spread
    round_trip_ms: Spread  # of one question and its answer
    faults: list[str]


class JogTask:
    travels = False

    def __init__(self, robot: Robot, clock: Clock, joint: str, distance: float) -> None:
        names = [known.name for known in robot.joints]
        if joint not in names:
            raise ConfigError(f"--joint: no joint {joint!r}; there are {', '.join(names)}")
        self._robot, self._clock = robot, clock
        self._index, self._distance = names.index(joint), distance
        self._round_trips_s: list[float] = []
        self._errors: list[float] = []
        self._faults: list[str] = []
        self._moved, self._jogging = 0.0, False

    def check(self, on_wait: WaitCallback) -> Iterator[Finding]:
        return iter(())

    def begin(self) -> None:
        self._round_trips_s = self._robot.round_trips_s(self._clock)

    def perform(self, controller: Controller) -> None:
        index, limit = self._index, controller.limits[self._index]
        controller.brake()
        here, before = controller.command, controller.measured[index]
        there = here.copy()
        there[index] = np.clip(here[index] + self._distance, limit.lower, limit.upper)
        if abs(there[index] - here[index]) < abs(self._distance) / 2:
            raise Fault("the joint is at its limit on that side; give --by the other sign")
        self._jogging = True
        try:
            moves.move_to(controller, there, PACE)
            self._moved = controller.measured[index] - before
            moves.move_to(controller, here, PACE)
        finally:
            self._jogging = False

    def on_ticks(self, ticks: Ticks) -> None:
        if self._jogging:
            errors = ticks["command"] - ticks["measured"]
            self._errors += abs(errors[:, self._index]).tolist()

    def on_event(self, name: str, detail: str) -> None:
        self._faults += [detail] * (name == "fault")

    def poll(self) -> None: ...

    def end(self) -> None: ...

    def report(self) -> JogReport:
        name, moved = self._robot.joints[self._index].name, round(float(self._moved), 4)
        return JogReport(
            name, moved, Spread.of(self._errors), Spread.of(self._round_trips_s, 1e3), self._faults
        )
