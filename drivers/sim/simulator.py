"""Joins the buses, the motors and the world. Its caller decides how time passes."""

import time
from functools import partial
from pathlib import Path

from drivers.sim import scene
from drivers.sim.motor import EmulatedMotor
from drivers.sim.port import Port
from drivers.sim.world import World
from drivers.yam.gripper import MOTORS
from drivers.yam.protocol import ENABLED
from rtcore.config import Config
from rtcore.errors import ConfigError

GRIPPER_CLOSED_RAD = 2.0  # anything will do: the driver has to find it
HEAT_STEP_S = 0.1


class Simulator:
    def __init__(self, config: Config, wall_clock: bool) -> None:
        """`wall_clock` chooses the CAN log's stamps: the time of day, or simulated time."""
        sim, arms = config.sim, scene.stands(config)
        self.world = World(config.run.task, config.run.seed, sim, arms)
        self.motors = [EmulatedMotor(self.world, i, sim) for i in range(len(arms) * MOTORS)]
        self.ports: dict[str, Port] = {}
        for i, (arm, channel) in enumerate(config.robot.buses.items()):
            motors = self.motors[i * MOTORS : (i + 1) * MOTORS]
            motors[-1].offset = GRIPPER_CLOSED_RAD
            self.ports[arm] = Port(
                channel, motors, sim, config.run.seed + i, partial(self._note, arm)
            )
        self._wall_clock = wall_clock
        self.now_s = self.heated_s = 0.0
        self._log = None
        if sim.can_log:
            path = Path(sim.can_log)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._log = path.open("w")
            except OSError as error:
                raise ConfigError(f"sim.can_log: {error}") from error

    @property
    def powered(self) -> bool:
        return any(motor.status == ENABLED for motor in self.motors)

    @property
    def next_due_s(self) -> float:
        """When the next frame that is on its way reaches its motor."""
        return min(port.next_due_s for port in self.ports.values())

    def advance_to(self, time_s: float) -> None:
        while self.next_due_s <= time_s:
            port = min(self.ports.values(), key=lambda port: port.next_due_s)
            self._run_motors_to(port.next_due_s)
            port.deliver_next()
        self._run_motors_to(time_s)
        self.now_s = time_s
        while self.heated_s + HEAT_STEP_S <= time_s:
            self.heated_s += HEAT_STEP_S
            for motor in self.motors:
                motor.heat(HEAT_STEP_S)

    def answer_frames(self) -> None:
        for port in self.ports.values():
            port.receive(self.now_s)
        if self._log:
            self._log.flush()

    def close(self) -> None:
        for port in self.ports.values():
            port.bus.close()
        if self._log:
            self._log.close()

    def _run_motors_to(self, time_s: float) -> None:
        while (first := min(self.motors, key=lambda motor: motor.timeout_at)).timeout_at <= time_s:
            self.world.advance_to(first.timeout_at)
            first.stop()
        self.world.advance_to(time_s)

    def _note(self, arm: str, can_id: int, data: bytes, epoch_s: float | None) -> None:
        if self._log:
            stamp = (epoch_s or time.time()) if self._wall_clock else self.world.time
            self._log.write(f"({stamp:.6f}) can_{arm} {can_id:03X}#{data.hex().upper()}\n")
