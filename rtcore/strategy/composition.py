"""A strategy: one schedule, sampler and selector, and the chunk rules in their order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcore import wire
from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.plan import Plan, rows_spent
from rtcore.robot import HandPoses, Joint
from rtcore.strategy import lengths, rules
from rtcore.strategy.lengths import Length
from rtcore.strategy.sampling import attached_rows, pinned_rows
from rtcore.strategy.schedules import Async, Course, Handover, Query, make_schedule
from rtcore.strategy.selectors import SELECTORS
from rtcore.strategy.weights import row_weights


class WrongShape(ValueError):
    """A reply that is not what was asked for."""


class Verdict(NamedTuple):
    refusal: str | None
    handover_s: float
    trimmed_rows: int
    conditioned: bool
    choice: int  # among the candidates
    rows: Floats  # that candidate, as it came
    course: Course | None = None  # unless it was refused
    length_cause: str | None = None


class Strategy:
    def __init__(
        self,
        config: Config,
        joints: Sequence[Joint],
        hand_poses: HandPoses | None,
        tick_s: float | None = None,
    ) -> None:
        self.schedule = make_schedule(config, tick_s)
        self._config, self._recipe, self.joints = config.strategy, config.strategy.recipe, joints
        self._shape = config.policy.horizon, len(joints)
        self._row_period_s = 1 / config.policy.row_rate_hz
        if hand_poses:
            self._entropy = lengths.Entropy(config.strategy.aac, joints, hand_poses)
        elif self._recipe.length == "entropy":
            raise ConfigError(
                "strategy.name: aac needs kinematics, which this robot's driver lacks"
            )
        self.variance = lengths.Variance()
        self.ensemble = rules.Ensemble(config.strategy.act.decay, self._shape)
        self._playback = rules.Playback(config.strategy, joints)

    def answer(self, reply: wire.Reply, state: Floats, now_s: float) -> Verdict:
        """Judge the reply to the open query, which observed `state`.

        `WrongShape` leaves the query open.
        """
        told = self._told(reply)
        candidates, notes = self._unpack(reply, with_notes=not told)
        query = self.schedule.abandon()
        handover = self.schedule.handover(query, now_s)
        trimmed = rows_spent(handover.rows, 1)
        delay = max(query.delay_rows, trimmed)
        choice = SELECTORS[self._recipe.selector](candidates, query.previous, delay)
        rows = candidates[choice]
        conditioned = attached_rows(self._config, query) is not None
        refusal = self._refusal(query, trimmed, conditioned)
        verdict = Verdict(refusal, handover.time_s, trimmed, conditioned, choice, rows)
        if refusal:
            return verdict

        if self._config.blend and (previous := query.previous) is not None:
            weights = row_weights(self._config.weights, delay, len(previous))
            rows = rules.blend(rows, previous, weights)
        length = told or self._length(candidates, choice, notes[choice], state)
        self.schedule.course = course = self._course(query, rows, length.rows, handover)
        return verdict._replace(course=course, length_cause=length.cause or None)

    def _unpack(self, reply: wire.Reply, with_notes: bool) -> tuple[Floats, Floats]:
        count, (horizon, joints) = self._recipe.candidates, self._shape
        sizes = {"attention": horizon**2, "variance": horizon} if with_notes else {}
        noted = sizes.get(self._recipe.length, 0)
        try:
            candidates = np.array(reply.candidates)
            notes = np.reshape(reply.notes.get(self._recipe.length, ()), (count, noted))
        except ValueError:
            candidates = np.empty((0, 0, 0))
        if candidates.shape != (count, horizon, joints):
            extra = f", and {noted} numbers of {self._recipe.length} for each" if noted else ""
            raise WrongShape(f"a reply must be {count} x {horizon} rows of {joints}{extra}")
        return candidates, notes

    def _refusal(self, query: Query, trimmed: int, conditioned: bool) -> str | None:
        if conditioned and trimmed > pinned_rows(self._config, query):
            return "past_prefix"
        # The arms have stopped by then, and have not played the rows that would be dropped.
        return "plan_ran_dry" if query.executed_rows + trimmed > self._shape[0] else None

    def _told(self, reply: wire.Reply) -> Length | None:
        """XPolicyLab's servers apply AutoHorizon's rule themselves, and keep the attention."""
        if self._recipe.length != "attention" or (rows := reply.extras.get("length")) is None:
            return None
        if not 1 <= rows <= self._shape[0]:
            raise WrongShape(f"a length is 1 to {self._shape[0]} rows, not {rows:g}")
        return Length(int(rows), "attention" if rows < self._shape[0] else "horizon")

    def _length(self, candidates: Floats, choice: int, note: Floats, state: Floats) -> Length:
        match self._recipe.length:
            case "entropy":
                return self._entropy(candidates, choice, state)
            case "attention":
                return lengths.by_attention(note.reshape(self._shape[0], -1))
            case "variance":
                return self.variance(note)
        return Length(self._config.execute_rows, "")

    def _course(self, query: Query, rows: Floats, length: int, handover: Handover) -> Course:
        config, period_s = self._config, self._row_period_s
        played = self.ensemble.add(rows, query.first_row) if self._recipe.ensemble else rows
        if isinstance(self.schedule, Async):
            played, speed = self._playback.stream(
                played, self.schedule.rows_in_use(handover.time_s)
            )
            length = len(rows)
        else:
            played, length = self._playback.squeeze(played[:length])
            speed = length / len(played)
        # At one speed this is the observation's time. At another, the rows still meet at handover.
        start_s = handover.time_s - handover.rows * period_s / speed
        if query.old and self._recipe.join_rows:
            new = Plan(played, start_s, period_s)
            played = rules.join(new, query.old.played, handover.time_s, self._recipe.join_rows)
        final = (
            rules.snap(played, self.joints, config.snap_above) if config.gripper_snap else played
        )
        policy = Plan(rows, start_s, period_s / speed)
        return Course(
            policy, Plan(final, start_s, period_s), length, query.first_row, final > played
        )
