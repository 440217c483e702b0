"""The conversation with a policy: requests out, plans in, all on record. It does no I/O."""

import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from rtcore import records, wire
from rtcore.arrays import Floats, Pixels
from rtcore.config import Config, RunConfig
from rtcore.errors import BadChunk, Fault
from rtcore.finding import Finding
from rtcore.plan import Plan
from rtcore.strategy import memory, stages
from rtcore.strategy.chunk_check import check_chunk
from rtcore.strategy.composition import Strategy, WrongShape
from rtcore.strategy.sampling import sampling
from rtcore.strategy.saved import FORMAT_VERSION, Saved
from rtcore.strategy.schedules import Query
from rtcore.strategy.seams import chunk_record

log = logging.getLogger(__name__)

SERVER_REMEDY = "To fix: check that the server is running, and read its log"


def noise_seed(run: RunConfig, task: int | None) -> int:
    """From the task and the instance and not from what ran before, so that two runs pair."""
    instance = run.seed if task is None else run.seed * 10_000 + task
    return (instance + run.repeat * 2**48) % 2**63


def make_request(
    config: Config,
    model: wire.Model,
    number: int,
    state: Iterable[float],
    pictures: Mapping[str, Pixels],
    sampler: wire.Sampling,
) -> wire.Request:
    policy = config.policy
    return wire.Request(
        number=number,
        model=model.fingerprint,
        timeout_s=policy.timeout_s,
        seed=config.run.seed,
        prompt=config.run.prompt,
        state=list(map(float, state)),
        images={
            name: wire.Image.of(pixels, policy.jpeg_quality) for name, pixels in pictures.items()
        },
        sampler=sampler,
    )


class Exchange:
    def __init__(
        self,
        config: Config,
        strategy: Strategy,
        offer: wire.Offer,
        play: Callable[[Plan], int],
        record: Callable[[records.Record], None],
        task: int | None,
        vote: stages.Vote = stages.studys_vote,
        is_shadow: bool = False,
        checks_chunks: bool = True,
    ) -> None:
        """`play` commits a plan, and returns the number by which ticks name it."""
        self._is_shadow = is_shadow
        # Random weights give noise, and the handshake rejects them for physical arms.
        self._checks_chunks = checks_chunks and offer.model.origin != "random"
        self.belief = stages.Belief()
        self.progress: float | None = None  # as the policy last predicted it
        self._task, self._vote, self._stage_counts = task, vote, offer.stage_counts
        self.strategy, self.schedule = strategy, strategy.schedule
        self.state: Floats = np.array(config.robot.start_pose)  # as the last request had it
        self._config, self._model, self._play, self._record = config, offer.model, play, record
        self._unanswered_s: float | None = None  # since when requests have brought no chunk
        self._server = f"the policy server at {config.policy.endpoint}"
        self._answered = False
        self._trouble: str | None = None  # why the last request brought none

    def due(self, now_s: float, at_rest: bool, age_s: float = 0) -> Query | None:
        """A query that is to be made into a request now, if there is one."""
        schedule, underruns = self.schedule, self.schedule.underruns
        query = schedule.ask(now_s, at_rest, age_s)
        if schedule.underruns > underruns:
            cause = schedule.infeasibility(schedule.last_latency_s) or "no chunk came in time"
            log.warning("the plan ran out, so the arms brake and go on from rest: %s", cause)
            self._record(records.Event(now_s, "underrun", cause))
        return query

    def request(
        self, query: Query, state: Floats, pictures: Mapping[str, Pixels], **fields: object
    ) -> wire.Request:
        self.state, sampler = state, sampling(self._config.strategy, query)
        request = make_request(self._config, self._model, query.number, state, pictures, sampler)
        task = self._task if self._stage_counts else None
        request = replace(
            request,
            seed=noise_seed(self._config.run, self._task),
            task=task,
            stage=self.belief.stage,
            **fields,
        )
        if self._unanswered_s is None:
            self._unanswered_s = query.time_s
        self._record(records.Request(query.time_s, query.executed_rows, query.delay_rows, request))
        return request

    def on_reply(self, reply: wire.Reply, now_s: float) -> None:
        query = self.schedule.query
        if query is None or reply.number != query.number:
            self._record(records.Chunk(now_s, reply.number, "superseded", reply))
            return
        self._hear_heads(reply, now_s)
        try:
            verdict = self.strategy.answer(reply, self.state, now_s)
        except WrongShape as error:
            self._give_up(now_s, "wrong_shape", str(error), reply)
            return
        if verdict.course and (finding := self._check_actions(verdict.rows, query)):
            self.schedule.void()
            self._record(records.Chunk(now_s, query.number, "implausible", reply))
            raise BadChunk(f"{self._server} sent an implausible {finding}")
        plan = self._play(verdict.course.played) if verdict.course else 0
        self._answered, self._unanswered_s, self._trouble = True, None, None
        self._record(chunk_record(self._config.strategy, query, reply, verdict, now_s, plan))

    def on_error(self, error: wire.Error, now_s: float) -> None:
        if error.bad_chunk:
            raise BadChunk(f"{self._server} sent a bad chunk: {error.reason}. {SERVER_REMEDY}")
        if self.schedule.query and error.number in (None, self.schedule.query.number):
            self._give_up(now_s, "error", error.reason)

    def check_deadlines(self, now_s: float) -> None:
        policy = self._config.policy
        if self.schedule.query and now_s - self.schedule.query.time_s > policy.timeout_s:
            self._give_up(
                now_s, "timeout", f"no reply in policy.timeout_s = {policy.timeout_s:g} s"
            )
        if self._unanswered_s is not None and now_s - self._unanswered_s > policy.silence_s:
            trouble = self._trouble or "no reply"
            raise Fault(
                f"no usable chunk for {policy.silence_s:g} s from {self._server}: {trouble}. "
                f"{SERVER_REMEDY}"
            )

    def check_answered(self) -> None:
        """At the end: a run too short for `policy.silence_s` must not pass without one chunk."""
        if self._trouble and not self._answered:
            raise Fault(f"no usable chunk from {self._server}: {self._trouble}. {SERVER_REMEDY}")

    def pause(self, now_s: float) -> None:
        """Voids the plan and any reply in flight. The next query goes on from rest."""
        if query := self.schedule.query:
            self._record(records.Chunk(now_s, query.number, "voided"))
        self.schedule.void()
        self._unanswered_s = None

    def save(self, step: int, command: Floats, in_flight: wire.Reply | None, due_s: float) -> Saved:
        remembered = self.belief, memory.remember(self.strategy), self.state
        return Saved(FORMAT_VERSION, self._task or 0, step, *remembered, command, in_flight, due_s)

    def restore(self, saved: Saved) -> None:
        """Into an exchange that has not been used. The caller plays the saved course."""
        self.belief, self.state = saved.belief, saved.asked_state
        memory.recall(self.strategy, saved.memory)

    def _check_actions(self, actions: Floats, query: Query) -> Finding | None:
        if not self._checks_chunks:
            return None
        planned = self.state
        if query.old:  # A_old[s], or the last action if all have been executed
            planned = query.old.policy.rows[: query.executed_rows + 1][-1]
        if self._is_shadow and actions.any():  # the arms never go where the policy expects them
            planned = actions[0]
        max_jump = self._config.limits.max_action_jump
        return check_chunk(actions, planned, self.state, self.strategy.joints, max_jump)

    def _hear_heads(self, reply: wire.Reply, now_s: float) -> None:
        self.progress = reply.extras.get("progress")
        if self._task is not None and self._stage_counts and "stage" in reply.extras:
            before, predicted = self.belief.stage, round(reply.extras["stage"])
            self.belief = self._vote(self.belief, max(predicted, 0), self._stage_counts[self._task])
            if self.belief.stage != before:
                self._record(records.Event(now_s, "stage", str(self.belief.stage)))

    def _give_up(
        self, now_s: float, refusal: str, trouble: str, reply: wire.Reply | None = None
    ) -> None:
        query = self.schedule.abandon()
        if trouble != self._trouble:
            log.warning("request %d: %s", query.number, trouble)
            self._record(records.Event(now_s, "policy_trouble", trouble))
        self._trouble = trouble
        self._record(records.Chunk(now_s, query.number, refusal, reply))
