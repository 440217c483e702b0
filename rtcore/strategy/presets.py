"""A strategy's name stands for a choice of parts."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """The `strategy.*` keys of the same names override these."""

    schedule: str = "async"
    sampler: str = "plain"
    candidates: int = 1
    selector: str = "consensus"
    length: str = "fixed"  # how a stop-and-go schedule decides how many rows to play
    ensemble: bool = False
    carry_noise: bool = False
    keep_rows: int = 0
    join_rows: int = 0


PRESETS = {
    "sync": Recipe("sync"),
    "async": Recipe(),
    "rtc": Recipe(sampler="rtc"),
    "paint": Recipe(sampler="paint"),
    "carry": Recipe(carry_noise=True),
    "inpaint": Recipe(sampler="inpaint", keep_rows=4),
    "rolling": Recipe("sync", sampler="inpaint", keep_rows=4),
    "act": Recipe("continuous", ensemble=True),
    "aac": Recipe("sync", candidates=20, selector="first", length="entropy"),
    "autohorizon": Recipe("sync", sampler="attention", length="attention"),
    "dvac": Recipe("sync", sampler="variance", length="variance"),
    "bid": Recipe(candidates=16, selector="backward"),
}

UNCONDITIONED = ("plain", "attention", "variance")  # samplers that take no earlier rows
JOIN_ROWS = 9  # at 30 Hz, enough that a wrist which lags by 0.17 s never turns back


def resolve(name: str, given: dict[str, Any], blended: bool) -> Recipe:
    recipe = PRESETS[name]._replace(**given)
    # A chunk that knows nothing of the last begins at the measured pose, behind the command.
    # Unless it is joined to the old plan, each would tug the arm back.
    unaware = recipe.sampler in UNCONDITIONED and not (blended or recipe.ensemble)
    if unaware and "join_rows" not in given:
        return recipe._replace(join_rows=JOIN_ROWS)
    return recipe
