"""A sampler and a schedule from outside the package. docs/strategies.md says how to run them."""

from dataclasses import dataclass

import numpy as np

import policy
from rtcore.strategy.schedules import Async


@dataclass(frozen=True)
class Nudge(policy.Sampler):
    """Steers the first rows towards the old chunk, harder as the noise clears."""

    previous: list[list[float]]  # A_old[s:], in robot units
    delay: int  # d
    strength: float = 5.0  # from strategy.options

    def condition(self, to_model):
        target = to_model(self.previous)
        return target, self.strength * (np.arange(len(target)) < self.delay)[:, None]

    @staticmethod
    def sample(flow, noise, condition):
        target, pull = condition

        def velocity(x, t):
            v = flow.velocity(x, t)
            return v + (1 - t) * pull * (x - t * v - target)

        return policy.euler(velocity, flow.steps, noise)


class Eager(Async):
    """Asks as early as the delay allows, so that a faster server gives a quicker robot."""

    def due_row(self, d):
        return d + 2
