"""The simulator in lockstep with the real driver and executor on its buses, saved as one."""

from contextlib import ExitStack, closing
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from drivers.sim import state
from drivers.sim.lockstep import Lockstep
from drivers.yam.robot import Yam
from rtcore import stored
from rtcore.config import Config, PolicyConfig, RunConfig, StrategyConfig
from rtcore.motion import moves
from rtcore.motion.controller import Controller, ControllerState


class Machines(Struct, frozen=True):
    """Everything between a plan and the pictures."""

    bench: state.BenchState
    driver: dict[str, dict[str, object]]
    controller: ControllerState


class Rig:
    """`start` or `restore` comes first, once, and makes its `controller`."""

    controller: Controller

    def __init__(self, config: Config) -> None:
        with ExitStack() as opened:
            self.sim = opened.enter_context(Lockstep(config))
            self.robot = opened.enter_context(closing(Yam(self.sim.config)))
            self._opened = opened.pop_all()

    def start(self) -> None:
        """From power-on to the start pose."""
        self.controller = Controller(self.sim.config, self.robot, self.sim)
        self.controller.start()
        self.robot.calibrate(self.controller.sleep)
        moves.to_start(self.controller)

    def capture(self) -> Machines:
        bench = state.capture(self.sim.simulator)
        return Machines(bench, self.robot.save(), self.controller.save())

    def restore(self, machines: Machines) -> None:
        self.robot.restore(machines.driver)  # so it joins motors that are already driven
        self.controller = Controller(self.sim.config, self.robot, self.sim)
        state.restore(self.sim.simulator, machines.bench)
        self.controller.restore(machines.controller)

    def close(self) -> None:
        self._opened.close()


def at_start_pose(config: Config) -> Machines:
    """Kept for like experiments, as `Rig.start` would take a third of an episode's time."""
    run = RunConfig("-", config.run.task)
    alike = replace(config, run=run, strategy=StrategyConfig(), policy=PolicyConfig())
    return stored.unpack(_started(msgspec.json.encode(alike)), Machines, 0)


@lru_cache(16)
def _started(config: bytes) -> bytes:
    with closing(Rig(msgspec.json.decode(config, type=Config))) as rig:
        rig.start()
        return stored.pack(rig.capture())
