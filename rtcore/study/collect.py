"""Collects rollouts to train on. After a failure, a planner chooses a restart or a fresh start."""

from collections.abc import Iterator
from statistics import fmean

import msgspec
from msgspec.structs import replace

from rtcore.errors import ConfigError
from rtcore.stored import write_whole
from rtcore.study.analysis import analyse, crashes_in
from rtcore.study.estimates import Decision, estimate
from rtcore.study.file import Planner, Point
from rtcore.study.plan import FIRST_ATTEMPT, Study, Trial
from rtcore.study.result import Result
from rtcore.study.runner import Findings, describe, open_runner

POINT: Point = "before_first_drop"
DECISIONS = "decisions.jsonl"


def decide(attempts: list[Result], promising: float) -> Iterator[Decision]:
    """A restart saves steps, but keeps whatever went wrong. So it is for hopeful cases."""
    for failed in (result for result in attempts if result.failed):
        rate = fmean(other.metrics["success"] for other in attempts if other.task == failed.task)
        q, restart = failed.metrics["q"], False
        reason = f"it earned a Q of {q:.2f}, and {rate:.0%} of the task's first attempts succeeded"
        if POINT in failed.points:
            restart = max(q, rate) >= promising
        else:
            reason = "it has no snapshot from before a drop in predicted progress"
        yield Decision(failed.task, failed.instance, restart, reason)


def collect(
    study: Study, randomised: bool = False, workers: int | None = None, ray: str | None = None
) -> Findings:
    if not study.source.has_snapshots:
        raise ConfigError("collecting needs snapshots, and so the source sim or in_process")
    if study.variants or study.baseline.restart:
        raise ConfigError("a collection has a baseline without a restart, and no variants")
    options = study.file.collect or Planner()
    study = study._replace(file=replace(study.file, collect=options, record=True))
    ways = {"fresh": study.baseline, "restart": replace(study.baseline, restart=POINT)}
    planned = [setting.again(f"planned {way}", 0) for way, setting in ways.items()]
    both = [setting.again(way) for way, setting in ways.items() if randomised or options.randomised]

    with open_runner(study, workers, ray) as runner:
        first, attempts = runner.first_attempts()
        decisions = list(decide(attempts, options.promising))
        write_whole(study.folder / DECISIONS, msgspec.json.Encoder().encode_lines(decisions))
        failures = [result for result in attempts if result.failed]
        trials: list[Trial] = []
        for decision, failed in zip(decisions, failures, strict=True):
            for setting in planned[decision.restart], *both * (POINT in failed.points):
                trials += runner.second_attempts(setting, first, [failed])
        runner.run([*planned, *both], trials)
        results = {s.name: runner.store.results(s, trials) for s in (*planned, *both)}
        return _conclude(study, decisions, attempts, results, runner.store.problems)


def _conclude(
    study: Study,
    decisions: list[Decision],
    attempts: list[Result],
    later: dict[str, list[Result]],
    problems: list[str],
) -> Findings:
    """Both estimates are of the failures in which the planner had a choice."""
    choices = {result.key for result in attempts if POINT in result.points}
    chosen = [r for way in ("fresh", "restart") for r in later[f"planned {way}"]]
    collection = estimate(
        [decision for decision in decisions if decision.key in choices],
        [result for result in chosen if result.key in choices],
        later.get("restart", []),
        later.get("fresh", []),
    )
    results = {FIRST_ATTEMPT: attempts} | later
    successes = sum(result.metrics["success"] for found in results.values() for result in found)
    notes = [
        describe(attempts),
        f"the estimates are of the {len(choices)} failures that could be restarted",
        f"{successes:.0f} successes are recorded in {study.folder}",
    ]
    names = ["fresh", "restart"] if "fresh" in later else [FIRST_ATTEMPT]
    paired = {name: results[name] for name in names}
    report = analyse(study.name, paired, names[0], None, problems, notes)
    return Findings(replace(report, collection=collection, crashes=crashes_in(results)), results)
