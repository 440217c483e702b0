"""Episodes as a dataset, which appears whole or not at all."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from tqdm import tqdm

from rtcore.atomic import stage_command_directory
from rtcore.episode.aborted import find_aborted_episodes
from rtcore.episode.labels import Labels
from rtcore.episode.reader import read_header
from rtcore.errors import ConfigError
from rtcore.lerobot import layout
from rtcore.lerobot.writer import Writer
from rtcore.recording import Recording, load_episode
from rtcore.recording.clips import Clip, Unfit, clips
from rtcore.records import Header
from rtcore.stored import printable

UNUSED = ("velocity", "torque", "reference", "temperature_c")


class Exported(Struct, frozen=True):
    dataset: str
    format: str
    fps: int
    episodes: int
    frames: int
    outcomes: dict[str, int]
    repeated_pictures: int  # where a camera had no new one for a frame
    left_out: list[str]
    damaged: list[str]  # episodes of which only the intact parts were exported


def export(sources: Sequence[Path], output: Path, version: str, fps: int | None = None) -> Exported:
    """An episode that cannot be used is an error if it was named, and left out if it was found."""
    named = {path.resolve() for path in sources}
    left_out: list[str] = []
    damaged: list[str] = []

    def leave_out(path: Path, reason: str) -> None:
        if path in named:
            raise ConfigError(reason)
        left_out.append(reason)

    headers: dict[Path, Header] = {}
    paths = _episodes_in(sources)
    aborted = find_aborted_episodes(paths)
    left_out += [f"{path}: its rollout has no result in its study" for path in aborted]
    for path in (path for path in paths if path not in aborted):
        try:
            headers[path] = read_header(path)
        except ConfigError as error:
            leave_out(path, str(error))
    _require_some(headers, left_out)
    first, vague, repeated = next(iter(headers.values())), _vague_prompts(headers), 0
    rate = fps or round(first.config["policy"]["row_rate_hz"])

    with stage_command_directory("--output", output) as directory:
        writer = Writer(directory, version, rate, first.config["policy"]["robot"], first.joints)
        _require_alike(headers, compare_rates=not fps)
        for path in tqdm(headers, unit="episode", disable=None, leave=False):
            try:
                recording = load_episode(path, UNUSED)
            except ConfigError as error:
                leave_out(path, str(error))
                continue
            if recording.mark == "void":
                left_out.append(f"{path}: it is marked void")
                continue
            try:
                for clip in clips(recording, rate):
                    _add(writer, recording, clip, recording.prompt in vague)
                    repeated += clip.repeated_pictures
            except Unfit as reason:
                leave_out(path, f"{path}: {reason}")
                continue
            except ConfigError as error:
                raise ConfigError(f"{path}: {error}") from error
            if recording.damage:
                damaged.append(f"{path}: {recording.damage.describe(recording.start_s)}")
        _require_some(writer.episodes, left_out)
        writer.finish()
    outcomes = dict(Counter(episode["outcome"] for episode in writer.episodes))
    return Exported(
        printable(output), version, rate, len(writer.episodes), writer.frames, outcomes, repeated,
        list(map(printable, left_out)), list(map(printable, damaged)),
    )  # fmt: skip


def _add(writer: Writer, recording: Recording, clip: Clip, name_task: bool) -> None:
    outcome, good_until_s = Labels.of(recording.mark, recording.events, recording.damage)
    columns = {
        layout.STATE: clip.measured.astype(np.float32),
        layout.ACTION: clip.command.astype(np.float32),
        "advantage": np.where(clip.times_s < good_until_s - 1e-6, 1, -1) * bool(outcome),
        "outcome": np.full(len(clip.times_s), outcome or "unknown"),
    }
    task, text = _task_of(recording.header), recording.prompt
    notes = {
        "outcome": outcome or "unknown",
        "source": printable(recording.path.name),
        "run_task": task,
    }
    if name_task and task:
        text += f": {task.replace('_', ' ')}"
    writer.add(text, columns, clip.pictures(), notes)


def _episodes_in(sources: Sequence[Path]) -> list[Path]:
    """Each once, however many ways lead to it."""
    found = (sorted(path.rglob("*.mcap")) if path.is_dir() else [path] for path in sources)
    return list(dict.fromkeys(path.resolve() for paths in found for path in paths))


def _require_some(found: Sequence[object] | dict[Path, Header], left_out: list[str]) -> None:
    if not found:
        raise ConfigError(f"nothing to export: {'; '.join(left_out) or 'there is no .mcap file'}")


def _require_alike(headers: dict[Path, Header], compare_rates: bool) -> None:
    def traits(header: Header) -> dict[str, object]:
        return {
            "list of joints": header.joints,
            "cameras.names": sorted(header.config["cameras"]["names"]),
            "policy.row_rate_hz, and no --fps": compare_rates
            and header.config["policy"]["row_rate_hz"],
        }

    first, *others = headers
    for path in others:
        for name, value in traits(headers[path]).items():
            if value != traits(headers[first])[name]:
                raise ConfigError(f"{path} cannot join {first}: it has another {name}")


def _task_of(header: Header) -> str:
    """Empty unless the model read that."""
    return header.config["run"]["task"] if header.policy.tasks else ""


def _vague_prompts(headers: dict[Path, Header]) -> set[str]:
    """Those that stood for several tasks, which a model that reads text could not tell apart."""
    tasks = defaultdict(set)
    for header in filter(_task_of, headers.values()):
        tasks[header.config["run"]["prompt"]].add(_task_of(header))
    return {prompt for prompt, names in tasks.items() if len(names) > 1}
