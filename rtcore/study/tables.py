"""A report as text for the terminal."""

from collections.abc import Iterator
from textwrap import wrap

from rtcore.study.analysis import MAIN_METRICS, Comparison, Report
from rtcore.study.display import TITLES, number_format, printable
from rtcore.study.estimates import Collection

WIDTH = 100
GAP = "  "
ABSENT = "-"

Column = list[str]  # its heading, then its cells


def table(report: Report) -> str:
    crashes = [f"{c.setting}, {c.task}, instance {c.instance}: {c.reason}" for c in report.crashes]
    sections = (
        _differences(report),
        _means(report),
        _other_measures(report),
        _collection(report.collection) if report.collection else [],
        _listed("Models", _models(report)),
        _listed("Crashes, each scored 0", crashes),
        _listed("Problems", report.problems),
        _listed("Notes", report.notes),
    )
    texts = ["\n".join(line.rstrip() for line in section) for section in sections]
    return "\n\n".join([f"Study {printable(report.name)}", *filter(None, texts)])


def _differences(report: Report) -> Iterator[str]:
    rows = {(row.setting, row.metric): row for row in (*report.comparisons, *report.noise_floor)}
    if not rows:
        return
    names = {name: name for name in report.variants}
    if report.repeated:
        names[report.repeated] = "(noise floor)"
    columns = [["pairs", *(str(rows[n, "q"].pairs) if (n, "q") in rows else "0" for n in names)]]
    for metric in MAIN_METRICS:
        if any(cells := [rows.get((name, metric)) for name in names]):
            columns.append([f"{TITLES[metric]}  ", *_intervals(metric, cells)])
    methods = dict.fromkeys(r.method for r in rows.values() if r.metric in MAIN_METRICS)
    yield f"Paired differences from {printable(report.baseline)} [95% interval]; * excludes 0"
    yield from _grid(list(names.values()), columns)
    if any(methods):
        yield f"{GAP}Intervals: {', '.join(filter(None, methods))}."


def _intervals(metric: str, rows: list[Comparison | None]) -> list[str]:
    values = [v for row in rows if row for v in (row.difference, row.low, row.high) if v]
    form = number_format(metric, values)
    width = max((len(f"{value:+{form}}") for value in values), default=0)

    def shown(value: float | None) -> str:
        return f"{'?':>{width}}" if value is None else f"{value:+z{width or ''}{form}}"

    return [
        f"{shown(row.difference)} [{shown(row.low)}, {shown(row.high)}] {_mark(row)}"
        if row
        else f"{ABSENT}  "
        for row in rows
    ]


def _mark(row: Comparison | None) -> str:
    return "*" if row and row.excludes_zero else " "


def _means(report: Report) -> Iterator[str]:
    columns = [
        ["rollouts", *(str(totals.rollouts) for totals in report.settings)],
        ["crashes", *(str(totals.crashes) for totals in report.settings)],
        *([TITLES[m], *_own(report, m)] for m in report.metrics if m in MAIN_METRICS),
    ]
    yield "Each setting's own means"
    yield from _grid([totals.setting for totals in report.settings], columns)


def _other_measures(report: Report) -> Iterator[str]:
    names = [totals.setting for totals in report.settings]
    rows = {(row.setting, row.metric): row for row in (*report.comparisons, *report.noise_floor)}
    columns = []
    for metric in report.metrics:
        if metric not in MAIN_METRICS:
            cells = zip(names, _own(report, metric), strict=True)
            marked = (mean + _mark(rows.get((name, metric))) for name, mean in cells)
            columns.append([f"{printable(metric)} ", *marked])
    if columns:
        yield "Other means (seams in rad, jerk in rad/s^3); * the paired difference excludes 0"
        yield from _grid(names, columns)


def _own(report: Report, metric: str) -> list[str]:
    means = [totals.means.get(metric) for totals in report.settings]
    form = number_format(metric, [mean for mean in means if mean])
    return [ABSENT if mean is None else f"{mean:{form}}" for mean in means]


def _collection(found: Collection) -> Iterator[str]:
    yield f"Success rate of restarts less fresh starts, ± a standard error (by {found.jackknife})"
    chosen = f"{found.restarts} restarts, {found.fresh_starts} fresh starts"
    for name, estimate, counts in (
        ("planner's choice", found.observational, chosen),
        ("randomised", found.randomised, f"{found.pairs} episodes continued both ways"),
        ("their difference", found.difference, ""),
    ):
        error = f"{estimate.standard_error:.3f}" if estimate and estimate.standard_error else "?"
        shown = f"{estimate.value:+z.3f} ± {error}" if estimate else ABSENT
        yield f"{GAP}{name:18}{shown:17}{counts}"


def _models(report: Report) -> list[str]:
    users: dict[str, list[str]] = {}
    for totals in report.settings:
        for model in totals.models:
            users.setdefault(model, []).append(totals.setting)
    return list(users) if len(users) == 1 else [f"{m}: {', '.join(s)}" for m, s in users.items()]


def _listed(heading: str, items: list[str]) -> Iterator[str]:
    if items:
        yield heading
    for item in items:
        yield from wrap(
            printable(item),
            WIDTH,
            initial_indent=GAP,
            subsequent_indent=2 * GAP,
            break_long_words=False,  # a path stays whole, to be copied
            break_on_hyphens=False,
        )


def _grid(names: list[str], columns: list[Column]) -> Iterator[str]:
    """Columns that do not fit go on below, beside the names again."""
    labels = ["", *map(printable, names)]
    margin = [GAP + label.ljust(max(map(len, labels))) for label in labels]
    lines = margin
    for column in columns:
        cells = [GAP + cell.rjust(max(map(len, column))) for cell in column]
        if lines is not margin and len(lines[0] + cells[0]) > WIDTH:
            yield from (*lines, "")
            lines = margin
        lines = [line + cell for line, cell in zip(lines, cells, strict=True)]
    yield from lines
