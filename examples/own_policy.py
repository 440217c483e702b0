"""A function as a policy. docs/servers.md says how to run it."""

import sys

import numpy as np

from rtcore.function import serve


def turn_the_left_wrist(observation):
    rows = np.tile(observation.state, (50, 1))  # policy.horizon rows of joint targets
    rows[:, 5] = np.linspace(observation.state[5], 0.5, 50)
    return rows


serve(turn_the_left_wrist, "configs/sim.toml", *sys.argv[1:])
