"""The panel: where each task's things lie, and what is to become of them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from rtcore.errors import ConfigError

Layout = dict[str, complex]  # by thing: x + y * 1j on the table, with y to the left

BALLS_APART_M = 0.1  # room for open fingers


class Goal(NamedTuple):
    """A predicate. Once a ball has been lifted, that stays true."""

    kind: Literal["lifted", "in", "not in"]
    ball: str
    what: str = ""  # the box or the mat, or the arm that is to lift it

    def __str__(self) -> str:
        return f"({' '.join(filter(None, self))})"


class Task(NamedTuple):
    lay_out: Callable[[np.random.Generator, int], Layout]  # given a side: 1 is left, -1 right
    goals: tuple[Goal, ...]
    script_s: float  # about the mean length of a demonstration
    rolls: bool = False  # the red ball, until it is lifted

    def layout(self, seed: int) -> Layout:
        rng = np.random.default_rng(seed)
        return self.lay_out(rng, int(rng.choice((-1, 1))))


def _balls(rng: np.random.Generator, **sides: int) -> Layout:
    while True:
        spots = [
            complex(rng.uniform(0.24, 0.4), s * rng.uniform(0.19, 0.36)) for s in sides.values()
        ]
        if all(abs(a - b) > BALLS_APART_M for i, a in enumerate(spots) for b in spots[:i]):
            return dict(zip(sides, spots, strict=True))


def _middle(rng: np.random.Generator, near: float = 0.27, far: float = 0.35) -> complex:
    return complex(rng.uniform(near, far), rng.uniform(-0.04, 0.04))


def _one_ball(rng: np.random.Generator, side: int) -> Layout:
    return _balls(rng, red=side) | {"box": _middle(rng)}


def _ball_and_mat(rng: np.random.Generator, side: int) -> Layout:
    return _balls(rng, red=side) | {"mat": _middle(rng)}


def _two_balls(rng: np.random.Generator, side: int) -> Layout:
    return _balls(rng, red=side, yellow=side * rng.choice((-1, 1))) | {"box": _middle(rng)}


def _three_balls(rng: np.random.Generator, side: int) -> Layout:
    return _balls(rng, red=side, yellow=side, cyan=-side) | {"box": _middle(rng)}


def _two_places(rng: np.random.Generator, side: int) -> Layout:
    places = {"box": _middle(rng, 0.22, 0.25), "mat": _middle(rng, 0.39, 0.42)}
    return _balls(rng, red=side, yellow=-side) | places


def _across(rng: np.random.Generator, side: int) -> Layout:
    box = complex(rng.uniform(0.29, 0.35), -side * rng.uniform(0.33, 0.37))
    return _balls(rng, red=side) | {"mat": _middle(rng), "box": box}


def _room_to_roll(rng: np.random.Generator, side: int) -> Layout:
    ball = complex(rng.uniform(0.29, 0.35), side * rng.uniform(0.25, 0.3))
    return {"red": ball, "box": _middle(rng)}


def _put(**places: str) -> tuple[Goal, ...]:
    pairs = ((Goal("lifted", ball), Goal("in", ball, place)) for ball, place in places.items())
    return tuple(goal for pair in pairs for goal in pair)


_BY_BOTH = Goal("lifted", "red", "left"), Goal("lifted", "red", "right")
TASKS = {
    "ball_in_box": Task(_one_ball, _put(red="box"), 3.8),
    "ball_on_mat": Task(_ball_and_mat, _put(red="mat"), 3.6),
    "yellow_ball": Task(_two_balls, (*_put(yellow="box"), Goal("not in", "red", "box")), 3.7),
    "two_balls": Task(_two_balls, _put(red="box", yellow="box"), 7.2),
    "three_balls": Task(_three_balls, _put(red="box", yellow="box", cyan="box"), 10.5),
    "sort_balls": Task(_two_places, _put(red="box", yellow="mat"), 6.7),
    "relay": Task(_across, (*_BY_BOTH, Goal("in", "red", "box")), 10.0),
    "rolling_ball": Task(_room_to_roll, _put(red="box"), 4.5, rolls=True),
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise ConfigError(f"run.task: the simulator has no {name!r}; there are {', '.join(TASKS)}")
    return TASKS[name]
