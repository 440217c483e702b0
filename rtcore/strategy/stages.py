"""The policy's belief of how far a task has got, from a vote among its last three predictions."""

from collections.abc import Callable
from typing import NamedTuple

VOTES = 3


class Belief(NamedTuple):
    stage: int = 0
    votes: tuple[int, ...] = ()  # oldest first


Vote = Callable[[Belief, int, int], Belief]


def winners_vote(belief: Belief, predicted: int, stages: int) -> Belief:
    """Waits for three votes, forgets them at each change, and never leaves the last stage."""
    stage, votes = belief.stage, (*belief.votes, min(predicted, stages - 1))[-VOTES:]
    if len(votes) == VOTES and stage < stages - 1:
        if votes.count(stage + 1) >= 2 or votes.count(stage + 2) == VOTES:
            return Belief(stage + 1)
        if votes.count(stage - 1) == VOTES:
            return Belief(stage - 1)
    return Belief(stage, votes)


def studys_vote(belief: Belief, predicted: int, stages: int) -> Belief:
    """Advances when two agree on the next stage, and falls back when all agree on the last."""
    stage, votes = belief.stage, (*belief.votes, min(predicted, stages - 1))[-VOTES:]
    return Belief(stage + (votes.count(stage + 1) >= 2) - (votes.count(stage - 1) == VOTES), votes)


RULES = {"winner": winners_vote, "study": studys_vote}
