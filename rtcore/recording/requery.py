"""Asks a policy an episode's queries again, as they were or with some settings changed."""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from rtcore import records, wire
from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.episode.summary import Spread
from rtcore.exchange import noise_seed
from rtcore.link.abilities import UNKNOWN
from rtcore.link.client import PATIENCE_S, Ask, reply_to
from rtcore.plan import Plan
from rtcore.recording import Recording
from rtcore.strategy.sampling import sampling
from rtcore.strategy.schedules import Course, Query
from rtcore.strategy.selectors import SELECTORS


class Difference(Struct, frozen=True):
    """Between a recorded chunk and the new answer to its query, in the joint's unit."""

    number: int
    time_s: float  # from the episode's start
    largest: float
    joint: str
    row: int
    rms: float


class Comparison(Struct, frozen=True):
    strategy: str
    same_model: bool
    identical: bool
    largest: Spread
    differences: list[Difference]


def ask_again(
    recording: Recording, config: Config, model: wire.Model, ask: Ask
) -> dict[int, Floats]:
    """The new rows, by query number. Each query goes on from the recorded chunk before it.

    What `config` leaves as it was recorded is sent as it was recorded.
    """
    recorded = msgspec.convert(recording.config, Config)
    run, was = config.run, recorded.run
    answers = {}
    for request, query, row in _answered(recording):
        request = replace(request, model=model.fingerprint, timeout_s=PATIENCE_S)
        if run.prompt != was.prompt:
            request = replace(request, prompt=run.prompt)
        if (run.seed, run.repeat) != (was.seed, was.repeat):
            request = replace(request, seed=noise_seed(run, request.task))
        if restyled := config.strategy != recorded.strategy:
            if query.executed_rows and query.previous is None:
                continue  # the chunk before it came from a snapshot, or was lost in a gap
            request = replace(request, sampler=sampling(config.strategy, query))
        candidates = np.array(reply_to(request, ask).candidates)
        select = SELECTORS[config.strategy.recipe.selector]
        delay = max(query.delay_rows, row["trimmed_rows"])
        choice = select(candidates, query.previous, delay) if restyled else row["choice"]
        answers[request.number] = candidates[choice]
    return answers


def compare(
    recording: Recording, answers: dict[int, Floats], config: Config, model: wire.Model
) -> Comparison:
    differences = []
    for query in recording.queries:
        if (number := int(query["number"])) in answers:
            errors = np.abs(answers[number] - query["rows"])
            row, joint = divmod(int(errors.argmax()), errors.shape[1])
            time_s = round(float(query["time_s"]) - recording.start_s, 3)
            largest, rms = float(errors.max()), float(np.sqrt(np.mean(errors**2)))
            differences.append(
                Difference(number, time_s, largest, recording.joints[joint], row, rms)
            )
    sizes = [difference.largest for difference in differences]
    same_model = model.fingerprint == recording.header.policy.model.fingerprint
    same_model &= model.weights != UNKNOWN
    return Comparison(
        config.strategy.name, same_model, not any(sizes), Spread.of(sizes), differences
    )


def _answered(recording: Recording) -> Iterator[tuple[wire.Request, Query, np.void]]:
    """Each request that got a chunk, with the query that a schedule would have made of it.

    Not those whose chunk a correction rule replaced: their rows are the rule's.
    """
    rows = {int(row["number"]): row for row in recording.queries}
    playing: Course | None = None
    fresh_row, previous_s = 0, recording.start_s
    asked: records.Request
    for asked in recording.seen.reel.records():
        request, s, d = asked.request, asked.executed_rows, asked.delay_rows
        if any(previous_s <= gap.last_s <= asked.time_s for gap in recording.gaps):
            playing = None  # a newer chunk may be missing
        previous_s = asked.time_s
        row, old = rows[request.number], playing if s else None
        first_row = old.first_row + s if old else fresh_row
        fresh_row = first_row + len(row["rows"])
        if row["refusal"] != "corrected" and not np.isnan(row["rows"]).any():
            yield request, Query(request.number, asked.time_s, first_row, old, s, d), row
        if row["accepted"]:
            plan = Plan(row["rows"], row["start_s"], recording.row_period_s)
            playing = Course(plan, plan, len(plan.rows), first_row, np.zeros(0, bool))
