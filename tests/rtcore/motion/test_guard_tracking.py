"""The guard covers the following error: MuJoCo's geometry of an imperfect arm in fast motion."""

from contextlib import closing

import numpy as np
import pytest

from drivers.sim.rig import Rig
from rtcore.plan import Plan
from tests.rtcore.motion.test_guard import START, between, shapes
from tests.support import can_checker
from tests.support.scripted import IMPERFECT

SAG = (
    "sim.steady_state_error_rad=[0.03, 0.03, -0.029, -0.032, 0.03, 0.03]",
    "robot.sag_compensation=false",
)
SPREAD_RAD = np.array([0.7, 0.5, 0.7, 1.25, 1.4, 1.5, 0] * 2)
WALL_X_M = 0.5


def get_min_distance(config, offsets, get_distance):
    """Command steps to random goals around START + `offsets`, as fast as the limiter allows."""
    rng, distances = np.random.default_rng(5), []
    with closing(Rig(config)) as rig:
        rig.start()
        world = rig.sim.world
        world.things["red"][:2], world.things["box"][:2] = (5, 5), (6, 6)
        for _ in range(8):
            goal = START + offsets + SPREAD_RAD * rng.uniform(-1, 1, 14)
            rig.controller.play(Plan(goal[None], rig.sim.now(), 1))
            for _ in range(35):
                rig.controller.sleep(0.02)
                distances.append(get_distance(world))
    return min(distances)


def get_wall_distance(world):
    """Exact for boxes, and a lower bound for the shapes inside their bounding boxes."""
    geoms = shapes(world, "left") + shapes(world, "right")
    extents = np.abs(world.data.geom_xmat[geoms, :3]) * world.model.geom_aabb[geoms, 3:]
    return WALL_X_M - (world.data.geom_xpos[geoms, 0] + extents.sum(axis=1)).max()


@pytest.mark.parametrize("setting", ["limits.velocity=3.7", "robot.velocity_feedforward=true"])
def test_the_real_arms_stay_out_of_a_keep_out_box(configure, setting):
    wall = f"workspace.keep_out=[{{lower = [{WALL_X_M}, -1, 0], upper = [1, 1, 1]}}]"
    offsets = np.array([0, 0.3, 0.3, 1, 0, 0, 0] * 2)
    config = configure(*IMPERFECT, *SAG, wall, setting)
    assert 0 < get_min_distance(config, offsets, get_wall_distance) < 0.03


def test_the_real_arms_keep_apart(configure, tmp_path):
    def get_distance(world):
        return between(world, shapes(world, "left"), shapes(world, "right"))

    offsets = np.array([-0.7, 0, 0, 1, 0, 0, 0, 0.7, 0, 0, 1, 0, 0, 0])
    config = configure(*IMPERFECT, *SAG, f"sim.can_log={tmp_path}/log")
    assert 0.01 < get_min_distance(config, offsets, get_distance) < 0.05
    assert can_checker.violations(tmp_path / "log") == []
