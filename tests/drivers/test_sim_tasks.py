"""The panel, its referee, the script that demonstrates it, and the two options of the studies."""

from contextlib import closing

import numpy as np
import pytest

from drivers.sim.demonstrations import demonstrations
from drivers.sim.expert import stage_count
from drivers.sim.render import Renderer
from drivers.sim.tasks import TASKS, Goal
from drivers.sim.world import World
from rtcore.config import SimConfig
from rtcore.errors import ConfigError
from rtcore.study.sources.sim import SimEpisode


def test_a_seed_is_an_instance_and_no_goal_is_met_at_its_start():
    assert len(TASKS) == 8
    for name, task in TASKS.items():
        assert task.layout(0) == task.layout(0)
        reds = [task.layout(seed)["red"] for seed in range(9)]
        assert (len(set(reds)), min(np.imag(reds)) < 0 < max(np.imag(reds))) == (9, True)
        (world := World(name, 0, SimConfig())).advance_to(0.5)
        assert len(task.goals) >= 2
        assert {goal.kind for goal in task.goals if world.holds(goal)} <= {"not in"}
    with pytest.raises(ConfigError, match=r"run\.task: .* 'juggle'; there are ball_in_box"):
        World("juggle", 0, SimConfig())


@pytest.mark.parametrize(("offset", "inside"), [(0, True), (0.11, False)])
def test_a_ball_is_in_the_box_once_it_has_lain_there_a_while(offset, inside):
    world, goal = World("ball_in_box", 0, SimConfig()), Goal("in", "red", "box")
    world.things["red"][:] = world.things["box"] + np.array([offset, 0, 0.2])
    for step in range(1, 101):
        world.advance_to(step / 100)
        assert step > 40 or not world.holds(goal)
    assert (world.holds(goal), world.success) == (inside, False)  # no hand has lifted it


def test_the_rolling_ball_keeps_to_a_small_circle_however_time_is_cut():
    def path(step_s):
        world = World("rolling_ball", 3, SimConfig())
        times = np.arange(1, round(7 / step_s) + 1) * step_s
        return [world.advance_to(time) or world.spot("red") for time in times]

    coarse, fine = path(0.5), path(0.025)
    assert coarse == fine[19::20]
    assert 0.02 < np.abs(np.diff(fine)).sum() / 7 < 0.04
    assert 0.04 < np.ptp(np.real(fine)) < 0.08


@pytest.mark.parametrize("task", TASKS)
def test_the_script_does_each_task_by_contact_through_all_its_stages(configure, task):
    shown = list(demonstrations(configure(f"run.task={task}"), range(2)))
    for one in shown:
        assert one.success_s
        assert {sample.stage for sample in one.samples} == set(range(stage_count(TASKS[task])))
        assert one.samples[0].progress < 0.4 < one.samples[-1].progress == 1
    assert np.ptp([one.samples[0].actions[20] for one in shown], axis=0).max() > 0.05


def test_a_picture_is_the_mean_of_a_larger_one():
    world = World("sort_balls", 0, SimConfig())

    def drawn(size, oversample):
        renderer = Renderer(world, SimConfig(image_size=size, oversample=oversample))
        renderer.capture(world)
        return renderer.draw()["base"].astype(float)

    shrunk = drawn(96, 1).reshape(32, 3, 32, 3, 3).mean(axis=(1, 3))
    assert drawn(32, 3) == pytest.approx(shrunk, abs=1)
    assert np.abs(drawn(32, 1) - shrunk).max() > 40


@pytest.mark.parametrize(
    ("sticky", "snap", "lets_go"), [(False, False, True), (True, False, False), (True, True, True)]
)
def test_a_sticky_grasp_lets_go_only_at_exactly_1(configure, shipped, sticky, snap, lets_go):
    options = f"sim.sticky_grasp={sticky} strategy.gripper_snap={snap} strategy.snap_above=0.7"
    config = configure(*options.lower().split(), "run.seed=4")  # unsnapped, it opens to 0.98
    with closing(SimEpisode(config, shipped.answer, 6, record=False)) as episode:
        episode.reset()
        while not episode.score.done:
            episode.step()
    assert (episode.score.q, episode.world.holder("red") is None) == (0.5 + lets_go / 2, lets_go)
