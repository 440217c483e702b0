"""The policy as the evaluator sees it: an observation in, one action out, for each of its rows."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers.behavior import r1pro
from drivers.behavior.journal import Report
from drivers.behavior.observation import Observation
from drivers.behavior.session import Session
from drivers.behavior.tasks import prompt_for
from rtcore import records, wire
from rtcore.config import Config
from rtcore.strategy import saved

log = logging.getLogger(__name__)

AskAll = Callable[[list[wire.Request]], Sequence[wire.Reply | wire.Error]]


class Pilot:
    def __init__(self, config: Config, offer: wire.Offer, ask_all: AskAll) -> None:
        self.config, self.offer, self._ask_all = config, offer, ask_all
        self.sessions: dict[int, Session] = {}
        self.reports: list[Report] = []  # of the last reset that ended anything
        self._evaluator = "unknown"

    def begin(self, fields: Mapping[str, Any]) -> None:
        """Takes no step, but gives each row a state that can be saved."""
        self._sessions_for(Observation(fields, self.config.behavior))

    def act(self, fields: Mapping[str, Any]) -> NDArray[np.float32]:
        """`[23]`, or `[rows, 23]` for a batch."""
        return self.act_ahead(fields, 1)[..., 0, :]

    def act_ahead(self, fields: Mapping[str, Any], steps: int) -> NDArray[np.float32]:
        """`[..., steps, 23]`, or one step if the policy needs to look again before their end."""
        observation = Observation(fields, self.config.behavior)
        sessions = self._sessions_for(observation)
        self._query(sessions, observation)
        if steps == 1 and self.config.behavior.record and self.config.behavior.video:
            for session in sessions:  # an evaluator that asks for more shows too few of its steps
                session.film(observation)
        if steps > min(session.blind_steps for session in sessions):
            steps = 1
        actions = [[session.act() for _ in range(steps)] for session in sessions]
        return np.array(actions, np.float32).reshape(*observation.batch_shape, steps, -1)

    def reset(self) -> list[Report]:
        """Ends every row's episode."""
        ended, self.sessions = self.sessions, {}
        reports = [session.close(self._evaluator) for session in ended.values()]
        self.reports = reports or self.reports
        return reports

    def note(self, name: str, detail: str) -> None:
        """Adds an event to every row's recording."""
        for session in self.sessions.values():
            session.journal.add(records.Event(session.now_s, name, detail))

    def save(self, row: int = 0) -> bytes:
        """The stage and its votes, the kept actions, the unplayed commands and the query count."""
        if row not in self.sessions:
            raise ValueError(f"row {row} has taken no step, so it has no state yet")
        return saved.encode(self.sessions[row].save())

    def restore(self, data: bytes, row: int = 0) -> None:
        state = saved.decode(data)
        shape = self.config.policy.horizon, len(r1pro.JOINTS)
        if (course := state.memory.course) and course.policy.rows.shape != shape:
            raise ValueError(f"the saved chunk is {course.policy.rows.shape}, and ours are {shape}")
        self._begin(row, state.task, state.command).restore(state)

    def _sessions_for(self, observation: Observation) -> list[Session]:
        """A row begins an episode when it is first seen, and when its task changes."""
        tasks = dict(enumerate(observation.tasks))
        known = {row: session.task for row, session in self.sessions.items()}
        if new := [row for row, task in tasks.items() if known.get(row) != task]:
            for row in new:  # before any row changes
                prompt_for(tasks[row], self.config, self.offer)
            observation.check_images()
            for row in new:
                self._begin(row, tasks[row], observation.states[row])
        self._note_evaluator(*observation.evaluator)
        return [self.sessions[row] for row in tasks]

    def _begin(self, row: int, task: int, state: NDArray[np.float64]) -> Session:
        old, new = self.sessions.get(row), Session(self.config, self.offer, row, task, state)
        if old:
            old.close(self._evaluator)
        self.sessions[row] = new
        return new

    def _query(self, sessions: list[Session], observation: Observation) -> None:
        try:
            asked = {s: r for s in sessions if (r := s.ask(observation))}
            answers = self._ask_all(list(asked.values())) if asked else []
            for session, answer in zip(asked, answers, strict=True):
                session.hear(answer)
        finally:
            for session in sessions:
                session.withdraw()

    def _note_evaluator(self, version: str, frame: str | None) -> None:
        if version != self._evaluator and frame != (ours := self.config.behavior.base_frame):
            theirs = (
                f"the {frame} frame" if frame else "the fixed frame, or from v3.9.1 the robot's"
            )
            log.warning(
                "the evaluator (%s) reports base velocity in %s; behavior.base_frame says that the "
                "checkpoint was trained on the %s frame", version, theirs, ours,
            )  # fmt: skip
        self._evaluator = version
