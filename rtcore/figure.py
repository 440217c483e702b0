"""How a driver describes an arm, so that it can be drawn."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rtcore.arrays import Floats

Vector = tuple[float, float, float]


class Rod(NamedTuple):
    start: Vector
    end: Vector
    radius: float
    dark: bool = False


class Part(NamedTuple):
    """It turns about `axis` by its joint's position or, given `travel`, slides along it."""

    path: str  # of its parents and itself, such as "link1/link2"
    origin: Vector  # in the parent's frame
    rods: tuple[Rod, ...]
    joint: int | None = None  # among its arm's
    axis: Vector = (0, 0, 1)
    travel: float = 0  # in metres, for each unit of the joint


class Figure(NamedTuple):
    parts: tuple[Part, ...]
    grasp_points: Callable[[Floats], Floats]  # from its poses [n, joints] to [n, 3]


# From an experiment's `[robot]`, as any version recorded it, to each arm's figure by its name.
Figures = Callable[[Mapping[str, Any]], dict[str, Figure]]
