"""The workspace guard, judged by MuJoCo's own distances between the simulated shapes."""

from functools import partial

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

from rtcore.config_file import load_config
from rtcore.daemon.preflight import check_robot
from rtcore.robot import make_robot
from tests.support import can_checker
from tests.support.scripted import ALLOW_JUMPS, answering, episode, play, recorded_faults, running

START = np.array([0, 1.45, 1.45, -1.25, 0, 0, 1] * 2)


@pytest.fixture
def configure(configure):
    return partial(configure, ALLOW_JUMPS)


def towards(**changes):
    goal = START.copy()
    for name, value in changes.items():
        goal[7 * name.startswith("right") + int(name[-1]) - 1] = value
    return answering(lambda _: [goal] * 50)


def shapes(world, side):
    model = world.model
    moving = [
        i for i in range(model.ngeom) if model.body(model.geom_bodyid[i]).name.startswith(side)
    ]
    return moving[2:]


def settled(config, answer, distance):
    """Where `distance(world)` ends while the policy pushes. On the way, joints trail unevenly."""
    seen = []

    def script(run):
        yield "start"
        yield lambda: run.daemon.state == "running"
        run.world.things["red"][:2], run.world.things["box"][:2] = (5, 5), (6, 6)
        for _ in range(200):
            seen.append(distance(run.world))
            yield 0.02

    summary = play(config, script, answer).task.summary()
    assert (summary.faults, summary.guarded_ticks > 100) == ([], True)
    assert min(seen) > seen[-1] - 0.03
    return seen[-1]


def between(world, ours, theirs):
    return min(
        mujoco.mj_geomDistance(world.model, world.data, a, b, 1, None) for a in ours for b in theirs
    )


def test_an_arm_driven_at_the_table_stops_on_it(configure, tmp_path):
    config = configure(
        "workspace.table_height=0.05", "workspace.table_give=0", f"sim.can_log={tmp_path}/log"
    )
    height = settled(
        config, towards(left2=2.6, left3=1.2), lambda w: between(w, shapes(w, "left"), [0])
    )
    assert 0.045 < height < 0.07
    assert can_checker.violations(tmp_path / "log") == []


def test_arms_driven_at_each_other_keep_their_clearance(configure):
    gap = settled(
        configure("workspace.clearance=0.05"),
        towards(left1=-1.5, right1=1.5),
        lambda world: between(world, shapes(world, "left"), shapes(world, "right")),
    )
    assert 0.045 < gap < 0.1


def test_an_arm_stays_out_of_a_keep_out_box(configure):
    config = configure("workspace.keep_out=[{lower = [-1, 0.45, 0], upper = [1, 1, 1]}]")
    gap = settled(
        config, towards(left1=1.5), lambda w: 0.45 - w.data.geom_xpos[shapes(w, "left"), 1].max()
    )
    assert 0.02 < gap < 0.07


def test_a_turned_base_turns_the_guard(configure):
    config = configure(
        "workspace.bases={left = [-0.25, 0, 1, 1.5708], right = [0.25, 0, 1, 1.5708]}",
        "workspace.table_height=1",
        "workspace.keep_out=[{lower = [-1, -1, 1], upper = [-0.45, 1, 2]}]",
    )
    gap = settled(
        config, towards(left1=1.5), lambda w: 0.45 - w.data.geom_xpos[shapes(w, "left"), 1].max()
    )
    assert 0.02 < gap < 0.07


def test_picking_something_off_the_table_passes_unchanged(shipped, configure):
    guarded = configure("run.seed=3")
    runs = [episode(c, shipped.answer, None) for c in (guarded, replace(guarded, workspace=None))]
    assert (runs[0].summary.success, runs[0].summary.guarded_ticks) == (True, 0)
    commands = [np.array([tick.command for tick in run.ticks[:250]]) for run in runs]
    assert commands[0] == pytest.approx(commands[1], abs=0.03)  # their start moves differ a little


def test_home_lifts_first_and_follows_the_waypoints(configure):
    waypoint = START.copy()
    waypoint[0] = 0.5
    path = []

    def script(run):
        yield from running(run)
        yield 2
        yield "home"
        while run.daemon.state != "off":
            path.append([*run.world.data.site("left_grasp").xpos, run.world.angles[0]])
            yield 0.02

    play(
        configure(f"robot.waypoints=[{waypoint.tolist()}]"),
        script,
        towards(left1=0.3, left2=1.9, left3=1.35, left4=-0.7),
    )
    path = np.array(path)
    low = path[: np.argmax(path[:, 2] > 0.11)]
    assert path[0, 2] < 0.06
    assert np.ptp(low[:, :2], axis=0).max() < 0.015
    assert path[:, 3].max() == pytest.approx(0.5, abs=0.02)


def test_a_blocked_move_holds_and_says_why(configure):
    def script(run):
        yield "start"
        yield lambda: run.daemon.state == "faulted"
        yield 3
        assert run.world.data.site("left_grasp").xpos[0] < 0.3
        assert all(motor.status == 1 for motor in run.motors)

    config = configure("workspace.keep_out=[{lower = [0.31, 0, 0], upper = [1, 1, 1]}]")
    assert "left arm would hit a keep out box" in recorded_faults(play(config, script))[0]


def test_physical_arms_have_no_default_workspace():
    config = load_config("configs/yam_pi05_paint.toml")
    finding = next(check_robot(config, make_robot(config), clock=None))
    assert (finding.level, finding.subject) == ("failed", "workspace")
