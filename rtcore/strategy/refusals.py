"""Why a combination of settings cannot work, with the arithmetic."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rtcore.strategy.presets import PRESETS, UNCONDITIONED

if TYPE_CHECKING:
    from rtcore.config import PolicyConfig, StrategyConfig

MAX_PLAYED_ROWS = 128  # what the executor takes
ATTENTION_STEP = 3  # the flow step whose attention AutoHorizon reads
VARIANCE_STEPS = 5  # the last flow steps, whose estimates DVAC compares
LEAST_STEPS = {"attention": ATTENTION_STEP, "variance": VARIANCE_STEPS}  # by sampler


def refusals(strategy: "StrategyConfig", policy: "PolicyConfig") -> Iterator[str]:
    yield from _parts(strategy)
    yield from _rows(strategy, policy)
    if policy.steps < (needed := LEAST_STEPS.get(strategy.recipe.sampler, 1)):
        yield f"{strategy.name} reads {needed} flow steps, but policy.steps is {policy.steps}"


def _parts(strategy: "StrategyConfig") -> Iterator[str]:
    name, recipe, preset = strategy.name, strategy.recipe, PRESETS[strategy.name]
    if preset.sampler not in ("plain", recipe.sampler):
        yield (
            f"strategy.name = {name} and strategy.sampler = {recipe.sampler} are two samplers, "
            "and a request has one"
        )
    if recipe.length == "entropy" and recipe.sampler not in UNCONDITIONED:
        yield (
            f"aac and strategy.sampler = {recipe.sampler} cannot share a request: "
            "aac measures how free rows spread, and that sampler holds them"
        )
    if recipe.length == "entropy" and recipe.candidates < 4:
        yield f"aac's 3 x 3 covariances need 4 strategy.candidates, not {recipe.candidates}"
    if recipe.length != "fixed" and recipe.schedule != "sync":
        yield f"{name} decides when to stop and ask, so strategy.schedule must be sync"
    if recipe.sampler == "paint" and (recipe.join_rows or recipe.ensemble):
        cause = f"strategy.join_rows = {recipe.join_rows}" if recipe.join_rows else name
        yield (
            f"paint refuses a commit-time blend ({cause}): the next prefix would not be what the "
            "arms played. strategy.blend changes the rows themselves, and is allowed"
        )
    if strategy.options and ":" not in recipe.sampler:
        yield f"strategy.options is for a sampler of your own, not {recipe.sampler}"
    if recipe.carry_noise and recipe.candidates > 1:
        yield f"carried noise gives one chunk, not strategy.candidates = {recipe.candidates}"
    if recipe.schedule == "sync" and recipe.sampler == "paint" and not recipe.keep_rows:
        yield "paint needs a prefix, and with the sync schedule d = 0: set strategy.keep_rows"


def _rows(strategy: "StrategyConfig", policy: "PolicyConfig") -> Iterator[str]:
    recipe, horizon = strategy.recipe, policy.horizon
    d, s, kept = strategy.initial_delay_rows, strategy.execute_rows, recipe.keep_rows
    key = "strategy.execute_rows"
    if recipe.schedule == "continuous":
        s, key = max(strategy.act.every_rows, d), "strategy.act.every_rows, or d if that is more"
    if recipe.length == "fixed" and s + kept > horizon:
        yield (
            f"{s} rows executed ({key}) + {kept} kept (strategy.keep_rows) = {s + kept}, "
            f"but policy.horizon is {horizon}"
        )
    elif recipe.schedule != "sync" and not d <= s <= horizon - d:
        row_ms, room = 1e3 / (policy.row_rate_hz * strategy.speed), horizon // 2
        yield (
            f"d <= s <= H - d must hold, but strategy.initial_delay_rows is d = {d} "
            f"({d * row_ms:.0f} ms), {key} is s = {s} and policy.horizon is H = {horizon}, "
            f"which has room for d = {room} ({room * row_ms:.0f} ms) at most"
        )
    rows = s if (recipe.schedule, recipe.length) == ("sync", "fixed") else horizon
    if (played := math.ceil(rows / strategy.speed)) > MAX_PLAYED_ROWS:
        yield (
            f"{rows} rows at strategy.speed = {strategy.speed:g} become {played}, "
            f"and a plan has {MAX_PLAYED_ROWS} at most"
        )
