"""Each start of an episode lays out the configured task and seed."""

import time
from contextlib import closing
from itertools import product

import numpy as np
import pytest

from drivers.cameras.reader import CameraReader
from drivers.sim.tasks import TASKS
from drivers.sim.world import World
from rtcore.clock import WallClock
from rtcore.daemon.policy_task import Setup
from rtcore.daemon.preflight import await_cameras
from rtcore.errors import Fault
from tests.support.operator import Bench
from tests.support.scripted import play


def get_layout(world):
    return {name: world.spot(name) for name in world.things}


def fake_success(world):
    world.things["red"][:] = world.things["box"] + (0, 0, 0.025)
    world.notes.lifted.add(("red", "left"))
    world.notes.astray_s["red"] = -1.0


def count_yellow_pixels(view):
    red, green, blue = view.pictures()["base"].astype(int).T
    return np.count_nonzero((red - blue > 100) & (green - blue > 100))


@pytest.mark.parametrize(("task", "seed"), [("ball_in_box", 0), ("sort_balls", 5)])
def test_a_second_start_lays_out_its_scene_and_a_resume_does_not(configure, task, seed):
    def script(run):
        yield "start"
        yield lambda: run.daemon.state == "running"
        fake_success(run.world)
        yield lambda: run.daemon.state == "holding"
        assert run.task.summary().success
        run.task.prepare(Setup(configure(f"run.task={task}", f"run.seed={seed}")))
        yield "start"
        yield lambda: run.daemon.state == "running"
        yield 0.3
        assert (run.daemon.state, run.task.success) == ("running", False)
        assert get_layout(run.world) == pytest.approx(TASKS[task].layout(seed), abs=1e-3)
        assert bool(count_yellow_pixels(run.sim.view())) == (task == "sort_balls")
        yield "pause"
        run.world.things["red"][0] = 0.5
        yield "start"
        yield 0.1
        assert run.world.spot("red").real == pytest.approx(0.5, abs=1e-3)
        assert not run.daemon.faults

    play(configure(), script)


def test_a_reset_releases_a_held_ball_and_leaves_the_arms_as_they_are(configure):
    world, undisturbed = (
        World("ball_in_box", 0, configure("sim.sticky_grasp=true").sim) for _ in range(2)
    )
    for each, motor in product((world, undisturbed), range(14)):
        each.drive(motor, 40 if motor == 2 else 0, 80, 5)  # raises the left elbow
    world.advance_to(0.05)
    world.data.eq_active[world.model.equality("left_red").id] = True
    world.reset_scene("ball_in_box", 1)
    assert world.holder("red") is None
    world.reset_scene("three_balls", 2)
    for each in world, undisturbed:
        each.advance_to(0.1)
    assert world.angles[2] > 0.1
    assert world.angles == pytest.approx(undisturbed.angles, abs=1e-4)


def test_the_simulators_process_lays_out_a_scene_and_no_stale_view_follows(configure):
    config = configure()
    with closing(Bench(config)) as bench, closing(CameraReader(config, False)) as cameras:
        view = await_cameras(cameras, WallClock(config.control), 10, lambda: None)
        with pytest.raises(Fault, match=r"run\.task: the simulator has no 'juggle'"):
            view.reset_scene("juggle", 0, time.sleep)
        bench.at_the_table(fake_success)
        while not cameras.view().success:
            time.sleep(0.01)
        view.reset_scene("two_balls", 7, time.sleep)
        view = cameras.view()
        assert view.success is False and count_yellow_pixels(view)
        expected = TASKS["two_balls"].layout(7)
        assert bench.at_the_table(get_layout) == pytest.approx(expected, abs=1e-3)
