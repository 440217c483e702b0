"""Mistakes that are easily made, each with the change that would undo it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rtcore.arrays import Flags, Floats
from rtcore.lerobot.reader import Moment
from rtcore.robot import Joint


class Suspect(NamedTuple):
    """What the policy is shown instead, and what is done to its rows, given the true state."""

    cause: str
    shown: Callable[[Moment], Moment] | None = None
    rows: Callable[[Floats, Floats], Floats] = lambda rows, _: rows
    row_rate_hz: float | None = None


NOTHING = Suspect("")


def suspects(
    joints: Sequence[Joint], cameras: Sequence[str], fps: float, row_rate_hz: float
) -> Iterator[Suspect]:
    yield from _offsets(joints)
    if fps != row_rate_hz:
        yield Suspect(f"a row is a frame: policy.row_rate_hz should be {fps:g}", row_rate_hz=fps)
    for one, other in combinations(cameras, 2):
        yield Suspect(f"cameras {one} and {other} are swapped", partial(_swapped, one, other))
    yield Suspect("red and blue are swapped in the pictures", _recoloured)
    grippers = [joint.name for joint in joints if joint.is_gripper]
    for names in dict.fromkeys([*zip(grippers), tuple(grippers)]) if grippers else ():
        yield from _inversions(joints, names)


def _offsets(joints: Sequence[Joint]) -> Iterator[Suspect]:
    arms = np.array([not (joint.is_gripper or joint.is_velocity) for joint in joints])
    if not arms.any():
        return
    yield Suspect(
        "the rows are offsets, and the state is not added: policy.delta_actions should be true",
        rows=lambda rows, state: rows + state * arms,
    )
    yield Suspect(
        "the rows are positions, and the state is added: policy.delta_actions should be false",
        rows=lambda rows, state: rows - state * arms,
    )


def _swapped(one: str, other: str, moment: Moment) -> Moment:
    seen = moment.pictures
    return moment._replace(pictures=seen | {one: seen[other], other: seen[one]})


def _recoloured(moment: Moment) -> Moment:
    return moment._replace(pictures={k: pixels[..., ::-1] for k, pixels in moment.pictures.items()})


def _inversions(joints: Sequence[Joint], names: Sequence[str]) -> Iterator[Suspect]:
    chosen: Flags = np.array([joint.name in names for joint in joints])
    ends = np.array([joint.lower + joint.upper for joint in joints])

    def flip(values: Floats, _: object = None) -> Floats:
        return np.where(chosen, ends - values, values)

    cause = f"open and closed are inverted for {' and '.join(names)}"
    yield Suspect(cause, lambda moment: moment._replace(state=flip(moment.state)), flip)
    yield Suspect(f"{cause}, in the actions only", rows=flip)
