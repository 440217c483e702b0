"""Runs what a study still lacks, and has it analysed."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, Protocol

from msgspec.structs import replace
from tqdm import tqdm

from rtcore.errors import ConfigError
from rtcore.study.analysis import Crash, Report, analyse, crashes_in
from rtcore.study.plan import FIRST_ATTEMPT, Setting, Study, Trial
from rtcore.study.result import Aborted, Result
from rtcore.study.store import Store, open_store
from rtcore.study.workers import Cluster, Local, Outcomes

log = logging.getLogger(__name__)

# Added to run.repeat in a first attempt: with its noise a restart would fail alike.
OTHER_NOISE = 100


class Hands(Protocol):
    """Whoever runs the trials: workers, or an operator with real arms."""

    def run(self, trials: Sequence[Trial]) -> Outcomes: ...

    def close(self) -> None: ...


class Findings(NamedTuple):
    report: Report
    results: dict[str, list[Result]]


class Unfinished(Exception):
    """A blind study has been paused. A report would tell the operator what is still to come."""

    def __init__(self, done: int, trials: int) -> None:
        self.done, self.trials = done, trials


class Runner:
    def __init__(self, study: Study, store: Store, hands: Hands) -> None:
        self.study, self.store, self._hands = study, store, hands

    def run(self, settings: Sequence[Setting], trials: Iterable[Trial]) -> None:
        """Those of the trials that have no result yet."""
        for setting in settings:
            self.store.claim(setting)
        wanted = list(trials)
        to_do = sorted(self.store.to_do(wanted), key=self.study.scene)
        error_counts: Counter[str] = Counter()
        if to_do:
            self.store.require_current_simulator()
        for setting in settings:
            if self.study.loads_model(setting):
                self.store.require_current_model(setting, to_do)
        hidden = self.study.source.has_operator or not to_do  # an operator is told instead
        done = len(wanted) - len(to_do)
        name, total = self.study.name, len(wanted)
        if done:
            log.info("%d of %d rollouts are kept from an earlier run", done, total)
        with tqdm(
            None, name, total, initial=done, unit="rollout", disable=hidden, mininterval=1
        ) as bar:
            for trial, outcome in self._hands.run(to_do) if to_do else ():
                if outcome is None:
                    self.store.remove(trial)
                    continue
                if isinstance(outcome, Aborted):
                    self.store.note_aborted(trial, outcome)
                    error_counts["aborted"] += 1
                else:
                    self.store.add(trial, outcome)
                    error_counts["crashed"] += bool(outcome.result.crash)
                bar.set_postfix(+error_counts, refresh=False)
                bar.update()

    def first_attempts(self) -> tuple[Setting, list[Result]]:
        """The baseline's experiment from each instance's start, with snapshots of its failures."""
        fresh = replace(self.study.baseline, restart=None, forget_stage=False, offset=None)
        first = fresh.again(FIRST_ATTEMPT, OTHER_NOISE)
        trials = [Trial(first, *key, keeps_snapshots=True) for key in self.study.panel]
        self.run([first], trials)
        return first, self.store.results(first, trials)

    def second_attempts(
        self, setting: Setting, first: Setting, failures: Iterable[Result]
    ) -> Iterator[Trial]:
        """For each failure that has the setting's restart point, if it names one."""
        for failed in failures:
            trial = Trial(setting, *failed.key)
            if (point := setting.restart) is None:
                yield trial
            elif point in failed.points:
                if self.store.to_do([trial]):
                    trial = trial._replace(snapshot=self.store.snapshot(first, failed, point))
                yield trial


@contextmanager
def open_runner(study: Study, workers: int | None, ray: str | None) -> Iterator[Runner]:
    study.source.module.check(study)
    with open_store(study) as store, closing(_hands(study, workers, ray)) as hands:
        yield Runner(study, store, hands)


def _hands(study: Study, workers: int | None, ray: str | None) -> Hands:
    if study.source.has_operator:
        operator: Hands = study.source.module.Operator(study)
        return operator
    if not ray:
        return Local(study, workers)
    if workers or study.file.evaluator.gpus:
        raise ConfigError("--workers and evaluator.gpus have no effect with --ray")
    return Cluster(study, ray)


def evaluate(study: Study, workers: int | None = None, ray: str | None = None) -> Findings:
    settings, source = study.settings, study.source
    if (workers or ray) and (source.is_finished or source.has_operator):
        raise ConfigError(f"--workers and --ray have no effect with source = {source.name}")
    if source.is_finished:
        results, problems = source.module.read(study)
        return _conclude(study, results, problems)
    notes: list[str] = []
    crashes: list[Crash] = []
    with open_runner(study, workers, ray) as runner:
        if study.restarts:
            first, attempts = runner.first_attempts()
            failures = [result for result in attempts if result.failed]
            notes.append(describe(attempts))
            crashes = crashes_in({first.name: attempts})
            trials = [t for s in settings for t in runner.second_attempts(s, first, failures)]
        else:
            trials = [Trial(setting, *key) for setting in settings for key in study.panel]
        runner.run(settings, trials)
        if source.has_operator:
            if left := runner.store.to_do(trials):
                raise Unfinished(len(trials) - len(left), len(trials))
            notes += source.module.voided(study)
        results = {setting.name: runner.store.results(setting, trials) for setting in settings}
        return _conclude(study, results, runner.store.problems, notes, crashes)


def _conclude(
    study: Study,
    results: dict[str, list[Result]],
    problems: list[str],
    notes: Sequence[str] = (),
    earlier_crashes: Sequence[Crash] = (),
) -> Findings:
    again = study.repeated.name if study.repeated else None
    report = analyse(study.name, results, study.baseline.name, again, problems, notes)
    return Findings(replace(report, crashes=[*earlier_crashes, *report.crashes]), results)


def describe(attempts: list[Result]) -> str:
    failed = sum(result.failed for result in attempts)
    return f"{failed} of {len(attempts)} first attempts failed, and only those were tried again"
