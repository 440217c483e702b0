"""Study files, and schedules that bring a rollout down."""

import os

from rtcore.strategy.schedules import Async

SMALL = """
[panel]
tasks = ["ball_in_box", "relay"]
instances = [1, 2]
time_limit = 0.3

[variants.async]
strategy.name = "async"
"""


class Fragile(Async):
    """It raises in instance 1, and takes its process down in instance 2."""

    def __init__(self, config, tick_s=None):
        if config.run.seed == 1:
            raise ZeroDivisionError("oops")
        if config.run.seed == 2:
            os._exit(9)
        super().__init__(config, tick_s)
