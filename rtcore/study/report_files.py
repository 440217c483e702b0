"""A report as files: JSON, CSV and the forest plot."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from rtcore.atomic import stage_command_output
from rtcore.study.analysis import Comparison, Report, in_order
from rtcore.study.display import printable
from rtcore.study.forest import forest
from rtcore.study.result import Result

# What a spreadsheet may take for a formula, a number, a date or a truth value, even in quotes.
MISREAD = re.compile(
    r"[\W\d]|(true|false)\Z|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d+\Z",
    re.IGNORECASE,
)

Row = Sequence[object]


def write(report: Report, results: dict[str, list[Result]], stem: Path) -> list[Path]:
    contents = {
        ".json": msgspec.json.format(msgspec.json.encode(report)) + b"\n",
        ".csv": _csv(_comparisons(report)),
        ".rollouts.csv": _csv(_rollouts(results)),
        ".svg": forest(report),
    }
    files = {stem.with_name(stem.name + suffix): data for suffix, data in contents.items()}
    with ExitStack() as staged_files:  # none is replaced until all are written
        for path, data in files.items():
            staged_files.enter_context(stage_command_output("--output", path)).write_bytes(data)
    return list(files)


def _comparisons(report: Report) -> Iterator[Row]:
    yield "kind", *Comparison.__struct_fields__
    for kind, rows in (
        ("overall", report.comparisons),
        ("noise_floor", report.noise_floor),
        ("per_task", report.per_task),
    ):
        yield from ((kind, *astuple(row)) for row in rows)


def _rollouts(results: dict[str, list[Result]]) -> Iterator[Row]:
    rollouts = [
        (setting, result)
        for setting, own in results.items()
        for result in sorted(own, key=lambda result: result.key)
    ]
    metrics = in_order(metric for _, result in rollouts for metric in result.metrics)
    yield "setting", "task", "instance", *metrics, "model", "episode", "crash"
    for setting, r in rollouts:
        yield setting, r.task, r.instance, *map(r.metrics.get, metrics), r.model, r.episode, r.crash


def _csv(rows: Iterable[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode()


def _as_text(cell: str) -> str:
    return "'" * bool(MISREAD.match(cell)) + printable(cell)
