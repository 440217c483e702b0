"""The executors. Each is constant gains for the one native tracker (native/tracker.hpp)."""

import math

import numpy as np

from rtcore._native import Tracker
from rtcore.config import ControlConfig, MpcConfig

DIRECT = Tracker([1.0], 0, 0)
EFFORT_WEIGHT = 1e-6


def policy_tracker(control: ControlConfig) -> Tracker:
    period_s = 1 / control.rate_hz
    match control.executor:
        case "smooth":
            return smooth(control.smooth_hz, period_s)
        case "mpc":
            return mpc(control.mpc, period_s)
    return DIRECT


def smooth(cutoff_hz: float, period_s: float) -> Tracker:
    """A first-order low-pass filter, which trails the plan by 1 / (2 pi cutoff)."""
    gain = period_s / (period_s + 1 / (2 * math.pi * cutoff_hz))
    return Tracker([gain], 1 - gain, 0)


def mpc(config: MpcConfig, period_s: float) -> Tracker:
    """The first of the targets u that minimise, for a joint x[k+1] = a x[k] + (1 - a) u[k],

        tracking_weight * sum (x[k+1] - r[k])^2 + sum (u[k] - u[k-1])^2 + EFFORT_WEIGHT * sum u[k]^2

    With no constraints that is linear in r, u[-1] and x[0], so it is solved here once.
    """
    a, k = math.exp(-period_s / config.lag_s), np.arange(config.ticks)
    free, forced = a ** (k + 1), (1 - a) * np.tril(a ** np.abs(k[:, None] - k))
    change = np.eye(len(k)) - np.eye(len(k), k=-1)
    hessian = config.tracking_weight * forced.T @ forced + change.T @ change
    first = np.linalg.inv(hessian + EFFORT_WEIGHT * np.eye(len(k)))[0]
    preview = config.tracking_weight * forced @ first
    return Tracker(preview.tolist(), first[0], -preview @ free)
