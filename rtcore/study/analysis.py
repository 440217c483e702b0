"""From each setting's results to paired differences. The report is a stored format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from msgspec import Struct

from rtcore.study import intervals
from rtcore.study.estimates import Collection
from rtcore.study.intervals import Method, Rate
from rtcore.study.result import Key, Metrics, Result

FORMAT_VERSION = 1
RATE = "successes_per_1000_steps"
SCORES = ("q", "success", "q_earned")
MAIN_METRICS = (*SCORES, RATE, "steps", "evaluations")

Pair = tuple[Metrics, Metrics]  # the setting's, and the baseline's


class Comparison(Struct, frozen=True):
    """A setting less the baseline, over the pairs in which both have the metric."""

    setting: str
    task: str | None  # None for all of them
    metric: str
    pairs: int
    mean: float
    baseline_mean: float
    difference: float
    low: float | None
    high: float | None
    method: Method | None

    @property
    def excludes_zero(self) -> bool:
        if self.low is None or self.high is None:
            return False
        return self.low > intervals.ROUNDING or self.high < -intervals.ROUNDING


class Totals(Struct, frozen=True):
    """Of all a setting's rollouts, paired or not."""

    setting: str
    rollouts: int
    crashes: int
    means: dict[str, float]
    models: list[str]  # their fingerprints


class Crash(Struct, frozen=True):
    setting: str
    task: str
    instance: int
    reason: str


class Report(Struct, frozen=True):
    name: str
    baseline: str
    repeated: str | None
    settings: list[Totals]
    comparisons: list[Comparison]
    noise_floor: list[Comparison]
    per_task: list[Comparison]  # the repeated baseline's too
    crashes: list[Crash]
    problems: list[str]
    notes: list[str]
    collection: Collection | None = None
    format_version: int = FORMAT_VERSION

    @property
    def metrics(self) -> list[str]:
        return in_order(metric for totals in self.settings for metric in totals.means)

    @property
    def variants(self) -> list[str]:
        names = (totals.setting for totals in self.settings)
        return [name for name in names if name not in (self.baseline, self.repeated)]


def crashes_in(results: dict[str, list[Result]]) -> list[Crash]:
    return [
        Crash(setting, result.task, result.instance, result.crash)
        for setting, found in results.items()
        for result in found
        if result.crash is not None
    ]


def analyse(
    name: str,
    results: dict[str, list[Result]],
    baseline: str,
    repeated: str | None,
    problems: list[str],
    notes: Sequence[str],
) -> Report:
    rollouts = {setting: _by_instance(setting, found) for setting, found in results.items()}
    rows = [
        row
        for setting, own in rollouts.items()
        if setting != baseline
        for row in _compare(setting, own, rollouts[baseline])
    ]
    overall = [row for row in rows if row.task is None]
    return Report(
        name,
        baseline,
        repeated,
        settings=[_totals(setting, list(own.values())) for setting, own in rollouts.items()],
        comparisons=[row for row in overall if row.setting != repeated],
        noise_floor=[row for row in overall if row.setting == repeated],
        per_task=[row for row in rows if row.task is not None],
        crashes=crashes_in(results),
        # They name files, whose names need not be UTF-8 as JSON's strings must.
        problems=[problem.encode(errors="backslashreplace").decode() for problem in problems],
        notes=list(notes),
    )


def _by_instance(setting: str, results: list[Result]) -> dict[Key, Result]:
    """Sorted, so that the bootstrap draws the same tasks whatever order they came in."""
    found = {result.key: result for result in results}
    if len(found) < len(results):
        raise ValueError(f"{setting} has two results for one instance")
    return dict(sorted(found.items()))


def _compare(setting: str, own: dict[Key, Result], base: dict[Key, Result]) -> Iterator[Comparison]:
    for metric in _metrics([result.metrics for result in own.values()]):
        tasks: dict[str, list[Pair]] = defaultdict(list)
        for key, result in own.items():
            if key in base and _has(result.metrics, metric) and _has(base[key].metrics, metric):
                tasks[result.task].append((result.metrics, base[key].metrics))
        if tasks:
            yield from _comparison(setting, None, metric, list(tasks.values()))
        for task, pairs in tasks.items():
            yield from _comparison(setting, task, metric, [pairs])


def _comparison(
    setting: str, task: str | None, metric: str, tasks: list[list[Pair]]
) -> Iterator[Comparison]:
    """Yields nothing for a rate if a side took no steps."""
    own, base = zip(*(pair for pairs in tasks for pair in pairs), strict=True)
    mean, baseline_mean = _mean(own, metric), _mean(base, metric)
    if mean is None or baseline_mean is None:
        return
    if metric == RATE:
        interval = intervals.of_rate([[(_rate(a), _rate(b)) for a, b in pairs] for pairs in tasks])
    else:
        method = intervals.of_score if metric in SCORES else intervals.of_mean
        interval = method([[a[metric] - b[metric] for a, b in pairs] for pairs in tasks])
    yield Comparison(setting, task, metric, len(own), mean, baseline_mean, *interval)


def _totals(setting: str, results: list[Result]) -> Totals:
    rollouts = [result.metrics for result in results]
    means = {m: _mean([one for one in rollouts if _has(one, m)], m) for m in _metrics(rollouts)}
    return Totals(
        setting,
        rollouts=len(results),
        crashes=sum(result.crash is not None for result in results),
        means={metric: mean for metric, mean in means.items() if mean is not None},
        models=sorted({result.model for result in results if result.model}),
    )


def _metrics(rollouts: Sequence[Metrics]) -> list[str]:
    derived = [RATE] if any(_has(one, RATE) for one in rollouts) else []
    return in_order([*derived, *(metric for one in rollouts for metric in one)])


def in_order(metrics: Iterable[str]) -> list[str]:
    """Each once, and the main ones first."""
    found = dict.fromkeys(metrics)
    return list(dict.fromkeys([*(metric for metric in MAIN_METRICS if metric in found), *found]))


def _has(rollout: Metrics, metric: str) -> bool:
    return "q_earned" in rollout and "steps" in rollout if metric == RATE else metric in rollout


def _mean(rollouts: Sequence[Metrics], metric: str) -> float | None:
    if metric != RATE:
        return fmean([one[metric] for one in rollouts])
    steps = fmean([one["steps"] for one in rollouts])
    return 1000 * fmean([one["success"] for one in rollouts]) / steps if steps else None


def _rate(rollout: Metrics) -> Rate:
    return Rate(rollout["success"], rollout["steps"] / 1000)
