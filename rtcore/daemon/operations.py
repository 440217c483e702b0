"""What the daemon does to the robot. The state machine decides when."""

import logging
from collections.abc import Callable
from functools import partial

from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.daemon.standby import Backup
from rtcore.daemon.task import Task
from rtcore.errors import Fault
from rtcore.motion import moves
from rtcore.motion.controller import Controller
from rtcore.motion.upkeep import Upkeep
from rtcore.robot import Robot

log = logging.getLogger(__name__)


class RobotOperations:
    """`on_poll` runs every few milliseconds while the motors are enabled, and may raise."""

    upkeep: Upkeep  # of the latest controller

    def __init__(
        self, config: Config, robot: Robot, clock: Clock, backup: Backup, task: Task,
        on_poll: Callable[[], None],
    ) -> None:  # fmt: skip
        self.controller: Controller | None = None  # while the motors are enabled
        self._config, self._robot, self._clock = config, robot, clock
        self._backup, self._task, self._on_poll = backup, task, on_poll

    @property
    def is_parked(self) -> bool:
        """Whether the motors are enabled, and every arm is at rest."""
        return bool(self.controller and all(map(self.controller.is_parked, self.controller.arms)))

    def enable_motors(self) -> None:
        """Enable the motors, or take over those that the standby holds, and begin the ticks."""
        self._backup.prepare()
        controller = Controller(self._config, self._robot, self._clock)
        self.upkeep = Upkeep(controller)
        controller.on_ticks, controller.on_poll = self._task.on_ticks, self._check_health
        self._backup.take_command()
        controller.start()
        self.controller = controller

    def disable_motors(self) -> None:
        """Raises `Fault` unless the motors report that they are off. The ticks end regardless."""
        controller, self.controller = self.controller, None
        try:
            self._clock.stop_ticking()
            self._robot.shut_down(self._clock)
            log.info("torque off")
        finally:
            if controller:
                self._backup.leave()
                controller.drain()

    def halt(self) -> None:
        """Brake from the next tick on, until the next operation. Any thread may call this."""
        if controller := self.controller:
            controller.executor.halt()

    def brake(self) -> None:
        """Return once the arms are at rest."""
        if self.controller:
            self.controller.brake()

    def move_to_start(self) -> None:
        controller = self._resume()
        self._robot.calibrate(controller.sleep)
        if self._task.travels:
            moves.to_start(controller)

    def perform_task(self) -> None:
        self._task.perform(self._resume())

    def move_home(self, is_faulted: bool) -> None:
        """Park each arm that can still be driven. Raises `Fault` if another is left.

        Unless `is_faulted`, a motor fault is raised, as nothing else would latch it.
        """
        controller = self._resume()
        controller.brake()
        controller.clear_faults(excusing_motors=is_faulted)  # the rest show which arms can move
        moves.home(self._resume(), controller.sound_arms())
        if raised_arms := [arm for arm in controller.arms if not controller.is_parked(arm)]:
            for arm in filter(controller.is_parked, controller.arms):
                self._robot.disable(arm)
            raise Fault(
                f"not at rest, so the torque stays on: {', '.join(raised_arms)}. "
                "Use `rtcore ctl reset`, or support the arms and use `rtcore ctl release`"
            )

    def lower_hot_arms(self) -> None:
        self.upkeep.lower_hot_arms()

    def open_grippers(self) -> None:
        controller = self._resume()
        self._robot.open_uncalibrated(controller.sleep)
        moves.open_grippers(controller)

    def reset_faults(self) -> None:
        """Raises `Fault` if the cause of one remains."""
        if not self.controller:
            self._robot.clear_errors(self._clock)
            return
        controller = self._resume()
        controller.brake()
        moves.back_off(controller)
        self._robot.revive(partial(controller.sleep, excusing_motors=True))
        controller.clear_faults()
        self._robot.calibrate(self._resume().sleep)

    def _resume(self) -> Controller:
        assert self.controller, "the state machine enables the motors first"
        self.controller.executor.resume()
        return self.controller

    def _check_health(self) -> None:
        self._on_poll()
        self._backup.check()
        self._task.poll()
        self.upkeep.check()
