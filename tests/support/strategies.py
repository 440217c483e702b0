"""A strategy on its own, with no robot and no clock."""

import numpy as np

from rtcore import wire
from rtcore.robot import make_robot
from rtcore.strategy.composition import Strategy
from rtcore.strategy.sampling import sampling


class Desk:
    def __init__(self, config, joints=None):
        robot = make_robot(config)
        self.config, self.strategy = (
            config,
            Strategy(config, joints or robot.joints, robot.hand_poses),
        )
        self.schedule = self.strategy.schedule

    def ask(self, now, at_rest=False):
        return self.schedule.ask(now, at_rest)

    def sampling(self):
        return sampling(self.config.strategy, self.schedule.query)

    def answer(self, rows, now, **notes):
        """`rows` is one chunk or a stack of them."""
        candidates = np.reshape(rows, (-1, *np.shape(rows)[-2:])).tolist()
        reply = wire.Reply(self.schedule.query.number, candidates, {}, notes)
        return self.strategy.answer(reply, np.array(self.config.robot.start_pose), now)

    def start(self, rows, **notes):
        self.ask(0.0, at_rest=True)
        return self.answer(rows, 0.1, **notes).course
