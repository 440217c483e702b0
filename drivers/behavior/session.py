"""One environment's episode, on the evaluator's step clock."""

import math

import numpy as np
from msgspec.structs import replace

from drivers.behavior import r1pro
from drivers.behavior.corrections import correct
from drivers.behavior.journal import Report, StepJournal
from drivers.behavior.observation import Observation
from drivers.behavior.tasks import prompt_for
from drivers.behavior.timeline import Timeline
from rtcore import records, wire
from rtcore.arrays import Flags, Floats
from rtcore.config import Config
from rtcore.episode.video import H264
from rtcore.errors import BadChunk, Fault
from rtcore.exchange import Exchange
from rtcore.robot import Picture
from rtcore.strategy import saved, stages
from rtcore.strategy.composition import Strategy
from rtcore.strategy.rules import snap
from rtcore.strategy.schedules import Sync

ROUNDING_S = 1e-9


class Session:
    def __init__(
        self, config: Config, offer: wire.Offer, row: int, task: int, state: Floats
    ) -> None:
        self.task, self.step = task, 0
        self._config, self._offer, self._row = config, offer, row
        self._prompt = prompt_for(task, config, offer)
        self._command = self._measured = state
        self._timeline = Timeline(config, state)
        self.journal = StepJournal(config, offer, self.now_s)
        self._video = H264(r1pro.RATE_HZ)
        # The simulator waits, so a reply can be played in the step that asked for it.
        strategy = Strategy(config, r1pro.JOINTS, hand_poses=None, tick_s=0)
        play, record = self._timeline.play, self.journal.add
        self.exchange = Exchange(
            config,
            strategy,
            offer,
            play,
            record,
            task,
            stages.RULES[config.behavior.vote],
            checks_chunks=config.behavior.limiter,
        )
        self._in_flight: wire.Reply | None = None
        self._due_s = 0.0
        record(records.Event(self.now_s, "running", f"task {task} in row {row}"))

    @property
    def now_s(self) -> float:
        return self.step / r1pro.RATE_HZ

    @property
    def blind_steps(self) -> float:
        """How many steps it can take before it needs another observation."""
        schedule = self.exchange.schedule
        if not isinstance(schedule, Sync) or math.isinf(wake_s := schedule.wake_s(self.now_s)):
            return 0
        return round((wake_s - self.now_s) * r1pro.RATE_HZ)

    def ask(self, observation: Observation) -> wire.Request | None:
        self._measured = observation.states[self._row]
        self._deliver()
        self.exchange.check_deadlines(self.now_s)
        if not (query := self.exchange.due(self.now_s, at_rest=True)):
            return None
        return self.exchange.request(
            query,
            self._measured,
            observation.pictures(self._row),
            prompt=self._prompt,
            timeout_s=self._config.run.wait_seconds,
        )

    def hear(self, answer: wire.Reply | wire.Error) -> None:
        if isinstance(answer, wire.Error):
            raise (BadChunk if answer.bad_chunk else Fault)(f"the policy failed: {answer.reason}")
        self._in_flight, self._due_s = answer, self.now_s + self._config.policy.extra_delay_ms / 1e3
        self._deliver()

    def withdraw(self) -> None:
        """Drops a query that has had no answer, so that the same step can be tried again."""
        if self.exchange.schedule.query and not self._in_flight:
            self.exchange.schedule.abandon()
            self.exchange.schedule.asked -= 1

    def film(self, observation: Observation) -> None:
        for camera, pixels in observation.pictures(self._row).items():
            self.journal.add(self._video.encode(Picture(camera, self.now_s, pixels)))

    def act(self) -> Floats:
        ticks = self._timeline.step(self.now_s, self._measured)
        self._command = ticks["command"][0, : len(r1pro.JOINTS)]
        snapped = self._snap_command() if self._config.strategy.gripper_snap else False
        self.journal.add_step(ticks, snapped)
        self.step += 1
        return self._command

    def save(self) -> saved.Saved:
        return self.exchange.save(self.step, self._command, self._in_flight, self._due_s)

    def restore(self, state: saved.Saved) -> None:
        """Into a new session, which began at the saved command."""
        self.step, self._in_flight, self._due_s = state.step, state.in_flight, state.due_s
        self.exchange.restore(state)
        if state.memory.course:
            self._timeline.play(state.memory.course.played)

    def close(self, evaluator: str) -> Report:
        stage = self.exchange.belief.stage
        return self.journal.report(self._row, self.task, evaluator, self.step, stage)

    def _snap_command(self) -> Flags:
        """In place. Returns which joints a snap has raised, be it here or in the chunk's row.

        The rows are snapped already, but smoothing or the limiter only nears 1, which holds on.
        """
        final = snap(self._command, r1pro.JOINTS, self._config.strategy.snap_above)
        raised = final > self._command + 1e-9
        self._command[:] = final
        course = self.exchange.schedule.course
        if course and (row := course.played.row_at(self.now_s)) < len(course.snapped):
            raised |= course.snapped[row]
        return raised

    def _deliver(self) -> None:
        if not (reply := self._in_flight) or self.now_s < self._due_s - ROUNDING_S:
            return
        self._in_flight = None
        if self._offer.stage_counts and self._config.behavior.corrections:
            reply = self._corrected(reply)
        self.exchange.on_reply(reply, self.now_s)

    def _corrected(self, reply: wire.Reply) -> wire.Reply:
        hold, strategy = self._measured.copy(), self._config.strategy
        self.exchange.belief, to_open = correct(self.task, self.exchange.belief, hold)
        if not to_open:
            return reply
        if strategy.gripper_snap:  # it would make a hand that holds something wide let go
            grasping = [j for j in r1pro.GRIPPERS if self._command[j] < 1 - 1e-6]
            hold[grasping] = np.minimum(hold[grasping], strategy.snap_above - 1e-6)
        hold[to_open] = 1
        self.journal.add(records.Chunk(self.now_s, reply.number, "corrected", reply))
        self.exchange.state = self._measured  # the hold continues this state, not the request's
        chunk = [hold.tolist()] * self._config.policy.horizon
        return replace(reply, candidates=[chunk] * len(reply.candidates))
