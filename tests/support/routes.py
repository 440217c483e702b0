"""A route with two sharp corners, and the distance from it by sampling."""

import numpy as np

START = np.tile([0, 1.45, 1.45, -1.25, 0, 0, 1], 2)
WAYPOINTS = np.array(
    [
        [0.5, 0.5, 0.6, -0.3, 0, 0, 1, -0.5, 0.5, 0.6, -0.3, 0, 0, 1],
        [0.5, 0.9, 1.3, -0.9, 0.5, 0, 1, -0.5, 0.9, 1.3, -0.9, -0.5, 0, 1],
    ]
)
POSES = np.vstack([np.zeros(14), WAYPOINTS, START])
SAMPLES = np.linspace(POSES[:-1], POSES[1:], 200, axis=1).reshape(-1, 14)


def configure_route(configure, *overrides):
    return configure(f"robot.waypoints={WAYPOINTS.tolist()}", *overrides)


def compute_route_distance(positions, first_joint=0):
    """Return the distance of one arm's six joint positions from the route."""
    samples = SAMPLES[:, first_joint : first_joint + 6]
    return np.linalg.norm(samples - positions, axis=1).min()
