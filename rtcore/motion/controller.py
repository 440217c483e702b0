"""The Python side of the native executor: plans go in, ticks and faults come out."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum, IntFlag
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtcore._native import Executor, Tracker
from rtcore.arrays import Floats
from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.errors import Fault
from rtcore.motion.limits import joint_limits, workspace
from rtcore.motion.route import Route
from rtcore.motion.tracking import smooth
from rtcore.plan import Plan
from rtcore.robot import Robot, arms_of

Ticks = NDArray[np.void]  # records with the fields of `Tick` in native/executor.hpp

POLL_S = 0.02
SETTLE_S = 0.3  # twice the lag of a YAM's wrist
HISTORY_TICKS = 128
SAVED_TICKS, SAVED_FIELDS = 16, ("time_s", "feedback_time_s", "measured", "command")


class JointFault(IntFlag):
    SILENT = 1
    MOTOR_STATUS = 2
    BLOCKED = 4


class Obstacle(IntEnum):
    THE_TABLE = 1
    A_KEEP_OUT_BOX = 2
    THE_OTHER_ARM = 3


class ControllerState(NamedTuple):
    """As a simulator's snapshot stores it."""

    executor: dict[str, list[float]]
    moved_s: float
    ticks: dict[str, list[Any]]  # the last few, by field


class Controller:
    """Making one enables the motors, or joins those that are held. `start` begins the frames."""

    def __init__(self, config: Config, robot: Robot, clock: Clock) -> None:
        self.config, self.robot, self.clock = config, robot, clock
        self.arms = arms_of(robot.joints)
        self.limits = joint_limits(config, robot.joints)
        self.route = Route(config.robot, robot.joints)
        self.on_ticks: Callable[[Ticks], None] = lambda _: None
        self.on_poll: Callable[[], None] = lambda: None  # may raise, to end whatever is waiting
        control = config.control
        self.executor = Executor(
            robot.connect(clock),
            self.limits,
            1 / control.rate_hz,
            control.feedback_timeout_s,
            workspace(config),
        )
        self._smooth = smooth(control.smooth_hz, self.executor.period_s)
        self._history: deque[np.void] = deque(maxlen=HISTORY_TICKS)
        self._moved_s = -math.inf
        self._faults = self._unraised = np.zeros(len(robot.joints), np.uint8)
        self.blocked_arms: set[str] = set()  # until they have backed off

    def start(self) -> None:
        self.clock.start_ticking(self.executor)
        while not self._history:
            self.clock.sleep(self.executor.period_s)
            self.drain()

    def save(self) -> ControllerState:
        """Only in lockstep, and after a `poll` without faults."""
        last = [*self._history][-SAVED_TICKS:]
        ticks = {name: [tick[name].tolist() for tick in last] for name in SAVED_FIELDS}
        return ControllerState(self.executor.save(), float(self._moved_s), ticks)

    def restore(self, state: ControllerState) -> None:
        """In place of `start`."""
        self.executor.restore(state.executor)
        ticks = np.zeros(len(state.ticks["time_s"]), self.executor.drain().dtype)
        for name, values in state.ticks.items():
            ticks[name] = values
        self._history.extend(ticks)
        self._moved_s = state.moved_s
        self.clock.start_ticking(self.executor)

    @property
    def tick(self) -> np.void:
        return self._history[-1]

    def each(self, field: str) -> NDArray[Any]:
        """The last tick's value for each joint."""
        return np.array(self.tick[field][: len(self.limits)])

    @property
    def measured(self) -> Floats:
        return self.each("measured")

    @property
    def command(self) -> Floats:
        return self.each("command")

    @property
    def at_rest(self) -> bool:
        """Whether the target has been still for long enough that the arms have caught up."""
        return bool(self.tick["time_s"] - self._moved_s >= SETTLE_S)

    @property
    def obstruction(self) -> str | None:
        """What the guard is keeping an arm from, if anything."""
        if not self.tick["obstacle"]:
            return None
        arm = self.robot.joints[int(self.tick["obstacle_joint"])].arm
        obstacle = Obstacle(int(self.tick["obstacle"])).name.lower().replace("_", " ")
        return f"the {arm} arm would hit {obstacle}"

    def is_parked(self, arm: str) -> bool:
        return self.robot.is_parked(arm, self.measured)

    def sound_arms(self) -> list[str]:
        """Those whose joints, the gripper aside, all answer and drive."""
        joints = zip(self.robot.joints, self._faults & ~np.uint8(JointFault.BLOCKED), strict=True)
        failed = {joint.arm for joint, fault in joints if fault and not joint.is_gripper}
        return [arm for arm in self.arms if arm not in failed]

    def measured_at(self, time_s: float) -> Floats:
        nearest = min(self._history, key=lambda tick: abs(tick["feedback_time_s"] - time_s))
        return np.array(nearest["measured"][: len(self.limits)])

    def drain(self) -> None:
        """Bring `tick` up to date, and pass on the new ticks."""
        if len(ticks := self.executor.drain()):
            self._history.extend(ticks[-HISTORY_TICKS:])
            self._moved_s = ticks["time_s"].max(where=ticks["moving"], initial=self._moved_s)
            faults = ticks["faults"][:, : len(self.limits)]
            new = np.bitwise_or.reduce(faults & ~np.vstack([self._faults, faults[:-1]]))
            self._faults, self._unraised = faults[-1], self._unraised | new
            self.blocked_arms |= {
                self.robot.joints[index].arm
                for index in np.flatnonzero(new & JointFault.BLOCKED.value)
            }
            self.on_ticks(ticks)

    def poll(self, excusing_motors: bool = False) -> None:
        """Drain, and raise each of the executor's faults once. It is already braking by then."""
        self.drain()
        new, self._unraised = self._unraised, np.zeros_like(self._unraised)
        if new.any() and not excusing_motors:
            raise Fault("; ".join(dict.fromkeys(self._explain(new))))
        self.on_poll()

    def sleep(self, seconds: float, excusing_motors: bool = False) -> None:
        end_s = self.clock.now() + seconds
        while (left_s := end_s - self.clock.now()) > 1e-9:
            self.clock.sleep(min(left_s, POLL_S))
            self.poll(excusing_motors)

    def play(self, plan: Plan, tracker: Tracker | None = None) -> int:
        """Returns the number by which ticks name it. Our own moves are always followed smoothly."""
        rows = plan.rows if len(plan.rows) > 1 else plan.rows.repeat(2, axis=0)
        number = self.executor.commit(
            rows, plan.start_s, plan.row_period_s, tracker or self._smooth
        )
        if not number:
            raise Fault("the executor is not taking plans")
        return number

    def brake(self) -> None:
        """Void the plan, and return once the arms are at rest."""
        self.executor.hold()
        self.poll()
        while self.tick["plan"] or not self.at_rest:
            self.sleep(POLL_S)

    def clear_faults(self, excusing_motors: bool = False) -> None:
        """Those whose cause is still there are raised again."""
        self.executor.clear_faults()
        cleared_s = self.clock.now() + self.executor.period_s
        while self.tick["time_s"] <= cleared_s:
            self.clock.sleep(self.executor.period_s)
            self.drain()
        self._unraised = self._faults
        self.poll(excusing_motors)

    def _explain(self, faults: NDArray[np.uint8]) -> Iterator[str]:
        for index in np.flatnonzero(faults).tolist():
            if faults[index] & (JointFault.SILENT | JointFault.MOTOR_STATUS):
                yield self.robot.explain(index, silent=bool(faults[index] & JointFault.SILENT))
            else:
                name, error = self.robot.joints[index].name, (self.command - self.measured)[index]
                yield f"{name} is blocked {abs(error):.2f} rad from its target; clear its way"
