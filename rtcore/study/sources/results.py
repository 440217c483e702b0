"""Folders that BEHAVIOR's evaluator has filled, in 2025 or in 2026."""

import json
import re
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from rtcore.errors import ConfigError
from rtcore.study.plan import Setting, Study
from rtcore.study.result import Key, Metrics, Result

Count = Annotated[float, Meta(ge=0, le=1e9)]


class Rollout(NamedTuple):
    task: str
    instance: int
    number: int

    @classmethod
    def named_by(cls, path: Path) -> "Rollout":
        if not (parts := re.fullmatch(r"(.+)_([0-9]+)_([0-9]+)", path.stem)):
            raise ValueError("its name is not TASK_INSTANCE_ROLLOUT.json")
        return cls(parts[1], int(parts[2]), int(parts[3]))


class _Q(Struct):
    final: Annotated[float, Meta(ge=0, le=1)]


class _Time(Struct, frozen=True):
    simulator_steps: Count | None = None


class _File(Struct):
    q_score: _Q
    time: _Time = _Time()
    task: str | None = None  # from here on, only in 2026
    instance_id: int | None = None
    steps: Count | None = None
    success: bool | None = None


def read_rollout(path: Path) -> Metrics:
    """Raises `ValueError` with the reason."""
    try:  # only Python's own parser takes the evaluator's `Infinity`
        file = msgspec.convert(json.loads(path.read_bytes()), _File)
    except (OSError, RecursionError) as error:
        raise ValueError(str(error)) from error
    task, instance, _ = Rollout.named_by(path)
    if file.task not in (None, task) or file.instance_id not in (None, instance):
        raise ValueError(f"it holds {file.task} {file.instance_id}, which is not its name")
    q, steps = file.q_score.final, file.steps or file.time.simulator_steps
    metrics = {"q": q, "success": float(q == 1 if file.success is None else file.success)}
    return metrics if steps is None else metrics | {"steps": steps}


def read(study: Study) -> tuple[dict[str, list[Result]], list[str]]:
    """Each setting's results on the panel, by its name, and the problems with the files."""
    problems: list[str] = []
    files = {setting.name: _files(setting, problems) for setting in study.settings}
    panel = _panel(study, {key for found in files.values() for key in found})
    absent = sorted(set(study.file.panel.tasks) - {task for task, _ in panel})
    problems += [f"missing: no setting has any result for {task}" for task in absent]
    results: dict[str, list[Result]] = {name: [] for name in files}
    for name, found in files.items():
        for key in panel:
            if key not in found:
                problems.append(f"missing: {name} has no {key[0]}_{key[1]}_*.json")
            elif metrics := _first_rollout(found[key], problems):
                results[name].append(Result(*key, metrics))
    return results, problems


def _files(setting: Setting, problems: list[str]) -> dict[Key, list[tuple[int, Path]]]:
    """Each instance's files, with their rollout numbers."""
    folder = Path(setting.results or "")
    if not (paths := sorted(folder.rglob("*.json"), key=str)):
        raise ConfigError(f"{setting.name}: there are no result files in {folder}")
    found: dict[Key, list[tuple[int, Path]]] = {}
    for path in paths:
        try:
            task, instance, number = Rollout.named_by(path)
            found.setdefault((task, instance), []).append((number, path))
        except ValueError as error:
            problems.append(f"malformed: {path}: {error}")
    return found


def _panel(study: Study, found: set[Key]) -> list[Key]:
    """What the study does not list is all that any setting has."""
    tasks = study.file.panel.tasks or sorted({task for task, _ in found})
    if study.instances:
        return [(task, instance) for task in tasks for instance in study.instances]
    return sorted(key for key in found if key[0] in tasks)


def _first_rollout(files: list[tuple[int, Path]], problems: list[str]) -> Metrics | None:
    """One counts for each instance, as in the challenge."""
    readable: dict[int, tuple[Path, Metrics]] = {}
    for number, path in sorted(files):
        try:
            first, _ = readable.setdefault(number, (path, read_rollout(path)))
        except ValueError as error:
            problems.append(f"malformed: {path}: {error}")
            continue
        if first != path:
            problems.append(f"duplicate: {path} is the same rollout as {first}, and is left out")
    if not readable:
        return None
    (first, metrics), *later = readable.values()
    problems += [
        f"unused: {path}: only the first rollout, {first.name}, counts" for path, _ in later
    ]
    return metrics
