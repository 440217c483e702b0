"""Runs the script through the real executor and driver, and records what it saw and planned.

What is played is often spoilt on purpose. That takes the arms to the places where a learned policy
ends up, and shows the way back. Spoilt rows are recorded only now and then, labelled as bad.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from drivers.sim import scene
from drivers.sim.expert import Style, demonstrate
from drivers.sim.lockstep import Lockstep
from drivers.sim.rig import Rig
from drivers.sim.tasks import TASKS
from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.motion.controller import Controller
from rtcore.plan import Plan
from rtcore.samples import Sample

ROWS_PER_SAMPLE = 5
PATIENCE = 2.5  # times the task's usual length
SAMPLES_AFTER_SUCCESS = (1, 1, 16)  # the longest shows the way back, and that nothing is left to do
DRIFT_RAD = np.tile((0.022, 0.018, 0.018, 0.022, 0.022, 0.022, 0.02), 2)  # in one sample's time
SLIP_CHANCE = 0.03  # that the hand opens or shuts at the wrong moment
NUDGE_CHANCE = 0.03  # that a ball is moved
BAD_SHARE = 0.04  # of the samples
LONGEST_LAG = 14  # samples by which a vote may trail the stage
LOST_CHANCE = 0.05  # that the vote is at any earlier stage


class Demonstration(NamedTuple):
    samples: list[Sample]
    success_s: float | None


def demonstrations(config: Config, seeds: Iterable[int]) -> Iterator[Demonstration]:
    """Of `run.task`."""
    if scene.stands(config) != scene.USUAL:
        raise ConfigError("robot: the demonstrations need two arms: yam, with linear_4310 grippers")
    with closing(Rig(config)) as rig:
        rig.start()
        for seed in seeds:
            _return_to_start(config, rig.controller)
            rig.sim.world.place(seed)
            yield _demonstration(rig.sim, rig.controller, np.random.default_rng([seed, 1]))


def _return_to_start(config: Config, controller: Controller) -> None:
    pose = np.array(config.robot.start_pose)
    _play(controller, Plan(np.stack([pose, pose]), 0.0, 1.0))  # the limiter makes a move of it
    for _ in range(100):
        controller.clock.sleep(0.1)
        controller.drain()
        if np.abs(controller.measured - pose).max() < 0.02:
            return


def _demonstration(
    sim: Lockstep, controller: Controller, rng: np.random.Generator
) -> Demonstration:
    config, world, began_s = sim.config, sim.world, sim.now()
    horizon, period_s = config.policy.horizon, 1 / config.policy.row_rate_hz
    start, task = np.array(config.robot.start_pose), list(TASKS).index(config.run.task)
    recent, style = np.stack([start, start]), Style.draw(rng)
    clumsiness, to_go = rng.uniform(0, 1.3), rng.choice(SAMPLES_AFTER_SUCCESS)
    samples: list[Sample] = []
    success_s = None
    while to_go and sim.now() - began_s < PATIENCE * world.task.script_s:
        rows, stage, progress = demonstrate(world, recent, start, style, horizon, period_s)
        images = sim.view().pictures()
        pixels = np.stack([images[name] for name in config.cameras.names])
        belief, good = _belief(samples, stage, rng), rng.random() > BAD_SHARE
        shown = rows if good else _spoilt(rows, 4, rng)
        samples.append(
            Sample(pixels, controller.measured, task, belief, shown, stage, progress, good)
        )

        played = _spoilt(rows, clumsiness, rng)
        _play(controller, Plan(played, sim.now(), period_s))
        if rng.random() < NUDGE_CHANCE:
            _nudge(sim, rng)
        sim.sleep(ROWS_PER_SAMPLE * period_s)
        controller.drain()
        recent = played[ROWS_PER_SAMPLE - 1 : ROWS_PER_SAMPLE + 1]
        if world.success:
            to_go, success_s = to_go - 1, success_s or sim.now() - began_s
    return Demonstration(samples, success_s)


def _belief(earlier: list[Sample], stage: int, rng: np.random.Generator) -> int:
    if rng.random() < LOST_CHANCE:
        return int(rng.integers(stage + 1))
    lag = int(rng.integers(1, LONGEST_LAG + 1))
    return earlier[-lag].stage if lag <= len(earlier) else 0


def _nudge(sim: Lockstep, rng: np.random.Generator) -> None:
    world = sim.world
    ball = str(rng.choice(world.balls))
    if not world.holder(ball) and not ("box" in world.things and world.is_over(ball, "box")):
        world.things[ball][:2] += rng.normal(0, 0.015, 2)


def _play(controller: Controller, plan: Plan) -> None:
    controller.executor.resume()  # bumping into the box is part of the lesson, not a fault
    controller.play(plan)


def _spoilt(rows: Floats, clumsiness: float, rng: np.random.Generator) -> Floats:
    error = clumsiness * DRIFT_RAD * rng.standard_normal(len(DRIFT_RAD))
    if rng.random() < SLIP_CHANCE * clumsiness:
        error[6::7] = rng.choice((-0.8, 0.5))
    # The error is made early, so that the next chunk does not inherit it as a velocity.
    onset = np.clip(np.arange(len(rows)) / (ROWS_PER_SAMPLE - 1), 0, 1)
    played: Floats = rows + np.outer(onset, error)
    played[:, 6::7] = played[:, 6::7].clip(0, 1)
    return played
