"""A strategy's work on the robot PC, from a decoded reply to a plan and its record."""

import numpy as np
import pytest

from rtcore import wire
from rtcore.config_file import load_config
from rtcore.strategy import selectors
from rtcore.strategy.presets import PRESETS
from rtcore.strategy.seams import chunk_record
from tests.support.strategies import Desk

VARIANTS = [*PRESETS, "paint candidates=4", "paint blend=true speed=1.3 gripper_snap=true"]


def chunks(count):
    return np.random.default_rng(0).normal(0, 0.002, (count, 50, 14)).cumsum(axis=1)


def test_choosing_among_4(benchmark):
    benchmark(selectors.consensus, chunks(4), None, 0)
    assert benchmark.stats["median"] < 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_work_for_a_chunk(benchmark, variant):
    config = load_config("configs/sim.toml", [f"strategy.{s}" for s in f"name={variant}".split()])
    desk, state, rng = Desk(config), np.array(config.robot.start_pose), np.random.default_rng(0)
    notes = {"attention": rng.random((1, 2500)).tolist(), "variance": rng.random((1, 50)).tolist()}
    reply = wire.Reply(0, (state + chunks(config.strategy.recipe.candidates)).tolist(), {}, notes)
    now_s = 0.0

    def ask_and_answer():
        nonlocal now_s
        while not (query := desk.ask(now_s, at_rest=True)):
            now_s = desk.schedule.wake_s(now_s)
        desk.sampling()
        now_s += 0.1
        verdict = desk.strategy.answer(reply, state, now_s)
        return chunk_record(config.strategy, query, reply, verdict, now_s, 1)

    assert benchmark(ask_and_answer).refusal is None
    assert benchmark.stats["median"] < 2e-3
