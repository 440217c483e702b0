"""What a request attaches for its sampler, which runs on the server."""

import msgspec
import numpy as np

from rtcore import wire
from rtcore.arrays import Floats
from rtcore.config import Config, StrategyConfig
from rtcore.plan import Plan
from rtcore.strategy.presets import UNCONDITIONED
from rtcore.strategy.schedules import Course, Query


def pinned_rows(config: StrategyConfig, query: Query) -> int:
    """How many rows the new chunk is to share with the old one."""
    overlap = 0 if query.previous is None else len(query.previous)
    return min(max(query.delay_rows, config.recipe.keep_rows), overlap)


def attached_rows(config: StrategyConfig, query: Query) -> Floats | None:
    """PAINT and inpainting get the pinned rows, and other samplers all of `A_old[s:]`."""
    sampler, previous = config.recipe.sampler, query.previous
    if previous is None or sampler in UNCONDITIONED:
        return None
    rows = previous[: pinned_rows(config, query)] if sampler in ("paint", "inpaint") else previous
    return rows if len(rows) else None


def sampling(config: StrategyConfig, query: Query) -> wire.Sampling:
    """With no earlier rows to go on from, a sampler that needs them gives way to the plain one."""
    recipe, rows = config.recipe, attached_rows(config, query)
    noise_row = query.first_row if recipe.carry_noise else None
    if rows is None:
        name = recipe.sampler if recipe.sampler in UNCONDITIONED else "plain"
        return wire.Sampling(name, None, {}, recipe.candidates, noise_row, config.guidance)
    delay = {"delay": pinned_rows(config, query)}
    options = {
        "paint": msgspec.to_builtins(config.paint),
        "inpaint": msgspec.to_builtins(config.inpaint),
        "rtc": msgspec.to_builtins(config.rtc) | {"weights": config.weights} | delay,
    }.get(recipe.sampler, config.options | delay)
    return wire.Sampling(
        recipe.sampler, rows.tolist(), options, recipe.candidates, noise_row, config.guidance
    )


def examples(config: Config) -> list[wire.Sampling]:
    """Each kind of request that the strategy sends, for compiling and timing. The usual is last."""
    strategy, horizon = config.strategy, config.policy.horizon
    still = Plan(np.tile(config.robot.start_pose, (horizon, 1)), 0, 1)
    d = 0 if strategy.recipe.schedule == "sync" else strategy.initial_delay_rows
    s = min(strategy.execute_rows, horizon - max(d, 1))
    going_on = Query(0, 0, 0, Course(still, still, horizon, 0, np.zeros(0, bool)), s, d)
    first, usual = sampling(strategy, Query(0, 0, 0)), sampling(strategy, going_on)
    return [usual] if first == usual else [first, usual]
