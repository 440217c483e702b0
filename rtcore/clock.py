"""Time as an argument: the same runtime runs on the wall clock or on a simulator's."""

import os
import select
import time
from typing import Protocol

from rtcore._native import Executor, Ticker
from rtcore.config import ControlConfig


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def wait_readable(self, descriptor: int, seconds: float) -> None:
        """Sleep for that long at most, and less once there is something to read."""

    def start_ticking(self, executor: Executor) -> None:
        """Step the executor once every period from now on."""

    def stop_ticking(self) -> None: ...


class WallClock:
    """The robot PC's monotonic clock, with the executor on its native thread."""

    def __init__(self, control: ControlConfig) -> None:
        self._control = control
        self._ticker: Ticker | None = None

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait_readable(self, descriptor: int, seconds: float) -> None:
        select.select([descriptor], [], [], seconds)

    def start_ticking(self, executor: Executor) -> None:
        self._ticker = make_ticker(executor, self._control)

    def stop_ticking(self) -> None:
        if self._ticker:
            self._ticker.stop()


def make_ticker(executor: Executor, control: ControlConfig) -> Ticker:
    cpu = max(os.sched_getaffinity(0)) if control.cpu is None else control.cpu
    return Ticker(executor, control.priority, cpu, control.spin_us * 1e-6)
