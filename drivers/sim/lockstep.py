"""The simulator in the caller's thread: deterministic, and faster than real time."""

import heapq
import math
import uuid
from collections.abc import Callable
from itertools import count
from typing import Self

from msgspec.structs import replace

from drivers.sim import scene
from drivers.sim.render import Renderer
from drivers.sim.simulator import Simulator
from rtcore._native import Executor
from rtcore.arrays import Pixels
from rtcore.config import Config
from rtcore.errors import ConfigError, Fault
from rtcore.robot import Picture, Sleep, View


class Lockstep:
    """Both the `Clock` and the `Cameras` of a run. Time passes only inside `sleep`.

    The robot must be made from this object's `config`, which points at private buses unless
    `robot.bench` says that the configured ones lead nowhere else.
    """

    def __init__(self, config: Config) -> None:
        buses = {arm: f"unix:@rtcore-{uuid.uuid4()}" for arm in config.robot.buses}
        private = replace(config, robot=replace(config.robot, buses=buses))
        self.config = config if config.robot.bench else private
        self.simulator = Simulator(self.config, wall_clock=False)
        self.world = self.simulator.world
        self._renderer = Renderer(self.world, config.sim, config.cameras.names)
        self._executor: Executor | None = None
        self._next_tick = 0
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self.listener: Callable[[Picture], None] | None = None  # unused: there is no video

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.simulator.close()

    def now(self) -> float:
        return self.simulator.now_s

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Have something happen just before the first tick or wake-up after that time."""
        heapq.heappush(self._agenda, (self.now() + seconds, next(self._order), action))

    def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        self.simulator.answer_frames()
        while self._executor and (due := self._next_tick * self._executor.period_s) <= end:
            self._advance_to(due)
            self._executor.step(due)
            for port in self.simulator.ports.values():
                port.unread.clear()
            self.simulator.answer_frames()
            self._next_tick += 1
        self._advance_to(end)

    def wait_readable(self, descriptor: int, seconds: float) -> None:
        self.sleep(min(seconds, scene.STEP_S))

    def start_ticking(self, executor: Executor) -> None:
        self._executor = executor
        self._next_tick = math.floor(self.now() / executor.period_s)
        while self._next_tick * executor.period_s <= self.now():  # as `sleep` compares them
            self._next_tick += 1

    def stop_ticking(self) -> None:
        self._executor = None

    def view(self) -> View:
        return View(self.now(), self._draw, self.world.success, reset_scene=self._reset_scene)

    def _reset_scene(self, task: str, seed: int, sleep: Sleep) -> None:
        try:
            self.world.reset_scene(task, seed)
        except ConfigError as error:
            raise Fault(str(error)) from error

    def _draw(self) -> dict[str, Pixels]:
        self._renderer.capture(self.world)
        return self._renderer.draw()

    def _advance_to(self, time_s: float) -> None:
        self.simulator.advance_to(time_s)
        while self._agenda and self._agenda[0][0] <= time_s:
            heapq.heappop(self._agenda)[2]()
