"""The native executor, stepped once for each of the evaluator's steps."""

import numpy as np

from drivers.behavior.r1pro import JOINTS, RATE_HZ
from rtcore._native import Executor, Mailbox, Workspace
from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.motion.controller import Ticks
from rtcore.motion.limits import joint_limits
from rtcore.motion.tracking import policy_tracker
from rtcore.plan import Plan
from rtcore.strategy.refusals import MAX_PLAYED_ROWS

IS_POSITION = np.array([not joint.is_velocity for joint in JOINTS])


class Timeline:
    def __init__(self, config: Config, state: Floats) -> None:
        self._limited, self._tracker = config.behavior.limiter, policy_tracker(config.control)
        self._mailbox = Mailbox((state * IS_POSITION).tolist())
        limits = joint_limits(config, JOINTS, collisions=False)
        drivers = (self._mailbox.capsule(),)
        self._executor = Executor(drivers, limits, 1 / RATE_HZ, 1, Workspace(0, 0, []))
        self._executor.step(0)  # takes up the joints, with the base at rest
        self._executor.drain()

    def play(self, plan: Plan) -> int:
        """One more row stops the base, should the plan run out."""
        rows = plan.rows[: MAX_PLAYED_ROWS - 1]
        rows = np.vstack([rows, rows[-1] * IS_POSITION])
        return self._executor.commit(rows, plan.start_s, plan.row_period_s, self._tracker)

    def step(self, now_s: float, state: Floats) -> Ticks:
        """One tick, whose `command` is what the robot gets."""
        self._mailbox.measure(state.tolist())
        self._executor.step(now_s)
        ticks = self._executor.drain()
        if not self._limited:
            ticks["command"], ticks["limited"] = ticks["reference"], False
        return ticks
