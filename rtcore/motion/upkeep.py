"""Keeps a hold one that the motors can sustain. This is all the motion that happens unasked."""

import logging
import math

import numpy as np

from rtcore.errors import Fault
from rtcore.motion import moves
from rtcore.motion.controller import Controller, JointFault
from rtcore.robot import Joint

log = logging.getLogger(__name__)

WARNING_MARGIN_C = 10
RETRY_S = 5.0


class Upkeep:
    """A stop or another fault puts its work off, but cannot cancel it."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._warned: set[str] = set()
        self._next_try_s = {joint.arm: -math.inf for joint in controller.robot.joints}
        self._owed: set[str] = set()

    @property
    def to_lower(self) -> list[str]:
        return sorted(self._owed & {joint.arm for joint, _ in self._warm()})

    def check(self) -> None:
        """Warns of a warm motor. A hot one raises `Fault`, again and again until it is lowered."""
        now_s, limit = self._controller.clock.now(), self._controller.config.control.lower_at_c
        for joint, celsius in self._warm():
            if joint.name not in self._warned:
                self._warned.add(joint.name)
                log.warning(
                    "%s is at %d °C; at %d its arm lowers itself", joint.name, celsius, limit
                )
            if celsius >= limit and now_s >= self._next_try_s[joint.arm]:
                self._next_try_s[joint.arm] = now_s + RETRY_S
                self._owed.add(joint.arm)
                raise Fault(f"{joint.name} is at {celsius:.0f} °C; let it cool")

    def tend(self) -> None:
        """Backs off from any collision, and lowers the arms that are hot."""
        self.back_off()
        self.lower_hot_arms()

    def back_off(self) -> None:
        if self._controller.blocked_arms:
            self._controller.executor.resume()
            moves.back_off(self._controller)

    def lower_hot_arms(self) -> None:
        controller = self._controller
        if arms := self.to_lower:
            self._next_try_s |= dict.fromkeys(arms, math.inf)
            try:
                controller.executor.resume()
                moves.lower(controller, arms)
                for arm in filter(controller.is_parked, arms):
                    controller.robot.disable(arm)
            finally:
                self._owed -= set(arms)
                self._next_try_s |= dict.fromkeys(arms, controller.clock.now() + RETRY_S)

    def _warm(self) -> list[tuple[Joint, float]]:
        """Only motors that drive and answer: a dead one's last reading says nothing."""
        controller = self._controller
        stopped = controller.each("faults") & (JointFault.SILENT | JointFault.MOTOR_STATUS).value
        temperatures = np.where(stopped, 0, controller.each("temperature_c"))
        warm = np.flatnonzero(
            temperatures >= controller.config.control.lower_at_c - WARNING_MARGIN_C
        )
        return [(controller.robot.joints[index], temperatures[index]) for index in warm]
