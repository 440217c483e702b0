"""Recorded rollouts as training samples."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rtcore import records
from rtcore.config import Config
from rtcore.episode import read_episode
from rtcore.episode.aborted import find_aborted_episodes
from rtcore.episode.damage import Damage
from rtcore.episode.labels import Labels
from rtcore.episode.mark import read_mark
from rtcore.episode.reader import read_header
from rtcore.errors import ConfigError
from rtcore.samples import Sample, Samples, stack


def read_experience(folder: Path, config: Config, tasks: list[str]) -> Samples:
    samples: list[Sample] = []
    paths = {path for path in folder.rglob("*.mcap") if path.stat().st_size}
    for path in sorted(paths.difference(find_aborted_episodes(paths))):
        try:
            samples += _samples(path, config, tasks)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--data: {path}: {error}") from error
    if not samples:
        raise ConfigError(f"--data: {folder} has no finished episode; `rtcore collect` makes them")
    return stack(samples)


def _samples(path: Path, config: Config, tasks: list[str]) -> Iterator[Sample]:
    reports: list[Damage] = []
    found = list(read_episode(path, reports.append))
    damage = reports[0] if reports else None
    events = [record for record in found if isinstance(record, records.Event)]
    outcome, good_until_s = Labels.of(read_mark(path), events, damage)
    if outcome not in ("success", "failure"):
        return  # it is void, or was cut off
    header, policy = read_header(path), config.policy
    gaps = damage.lossy_gaps if damage else []
    if header.policy.tasks != tasks:
        raise ValueError("its policy did not know the panel's tasks")
    asked = {r.request.number: r for r in found if isinstance(r, records.Request)}
    answered = (r for r in found if isinstance(r, records.Chunk) and not r.refusal)
    later: tuple[records.Request, np.ndarray] | None = None
    for chunk in reversed([chunk for chunk in answered if chunk.number in asked]):
        assert chunk.reply, "an accepted chunk has its reply"
        record, extras = asked[chunk.number], chunk.reply.extras
        request, rows = record.request, np.array(chunk.reply.candidates[chunk.choice])
        images = np.stack([request.images[name].pixels() for name in config.cameras.names])
        if (len(rows), images.shape[1]) != (policy.horizon, config.sim.image_size):
            raise ValueError("policy.horizon or sim.image_size was another")
        if later and any(record.time_s <= gap.last_s <= later[0].time_s for gap in gaps):
            later = None  # the chunk that followed may be missing
        # What followed is the lesson, so rows that were never played give way to those that were.
        if later and (executed := later[0].executed_rows):
            rows = np.vstack([rows[:executed], later[1]])[: len(rows)]
        later = record, rows
        # The heads have no truth to learn here, so they are held to what they said.
        heads = round(extras["stage"]), extras["progress"]
        seen = images, np.array(request.state), request.task or 0, request.stage
        yield Sample(*seen, rows, *heads, record.time_s < good_until_s)
