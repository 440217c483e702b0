"""What open-loop errors say. Each array of them is `[moments, joints]`, in the joints' units."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from msgspec import Struct

from rtcore.arrays import Floats

NEGLIGIBLE = 0.02  # radians or strokes
JOINT_SLACK = 0.1  # for one joint: a still one may be off by as much as a snapped gripper is
CLEAR_FALL = 0.2  # of an error
STANDARD_ERRORS = 2.5  # by which such a fall must also stand out from the moments' scatter
SLIGHT_FALL = 0.05  # names no cause, but rules out a fit

Word = Literal["fits", "does not fit", "inconclusive"]


class Error(Struct, frozen=True):
    """Mean absolute differences from the demonstrated actions."""

    policy: float
    hold_still: float

    @classmethod
    def of(cls, ours: Floats, still: Floats) -> Self:
        return cls(_mean(ours), _mean(still))


class Verdict(Struct, frozen=True):
    verdict: Word
    reason: str
    likely_cause: str | None
    error: Error
    joints: dict[str, Error]
    counter_tests: dict[str, float]  # the error with each suspected cause undone, lowest first


def judge(
    names: Sequence[str], ours: Floats, still: Floats, undone: Mapping[str, Floats]
) -> Verdict:
    joints = {name: Error.of(ours[:, j], still[:, j]) for j, name in enumerate(names)}
    ranked = sorted(undone, key=lambda cause: undone[cause].mean())
    cause = next((cause for cause in ranked if _falls(ours, undone[cause])), None)
    astray = [
        name
        for j, name in enumerate(names)
        if _falls(ours[:, [j]], 2 * still[:, [j]] + JOINT_SLACK)
    ]
    word: Word = "does not fit"
    if ours.mean() > max(still.mean(), NEGLIGIBLE):
        reason = "holding still is closer to the demonstrations than the policy is"
    elif astray:
        reason = f"holding still is far closer for {', '.join(astray)}"
    elif cause:
        reason = "a counter-test is clearly closer to the demonstrations"
    elif ranked and undone[ranked[0]].mean() < (1 - SLIGHT_FALL) * ours.mean():
        word, reason = "inconclusive", f"a counter-test is a little closer ({ranked[0]})"
    elif _falls(still, ours):
        word, reason = "fits", "the policy beats holding still, and no counter-test beats it"
    else:
        word, reason = "inconclusive", "these samples do not tell the policy from holding still"
    tests = {name: _mean(undone[name]) for name in ranked}
    return Verdict(word, reason, cause, Error.of(ours, still), joints, tests)


def _falls(before: Floats, after: Floats) -> bool:
    falls = (before - after).mean(axis=1)
    scatter = falls.std(ddof=1) / math.sqrt(len(falls)) if len(falls) > 1 else math.inf
    return bool(falls.mean() > max(CLEAR_FALL * before.mean(), STANDARD_ERRORS * scatter))


def _mean(errors: Floats) -> float:
    return round(float(errors.mean()), 4)
