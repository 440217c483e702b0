"""What an episode teaches. A success is good throughout, and a failure up to its last goal."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from rtcore import records
from rtcore.episode.damage import Damage
from rtcore.episode.mark import OUTCOMES, Outcome


def find_recorded_outcome(events: Sequence[records.Event]) -> Outcome | None:
    """Return the simulator's outcome. A success counts even if the episode did not finish."""
    outcomes = {event.detail for event in events if event.name in ("outcome", "finished")}
    return next((outcome for outcome in OUTCOMES if outcome in outcomes), None)


class Labels(NamedTuple):
    outcome: Outcome | None  # None if nobody has said
    good_until_s: float

    @classmethod
    def of(
        cls, mark: Outcome | None, events: Sequence[records.Event], damage: Damage | None
    ) -> Self:
        """The operator's mark overrules the simulator. If it is lost, the outcome is unknown."""
        outcome = None if damage and damage.is_mark_lost else mark or find_recorded_outcome(events)
        goals_s = [event.time_s for event in events if event.name == "goal"]
        return cls(outcome, math.inf if outcome == "success" else max(goals_s, default=-math.inf))
