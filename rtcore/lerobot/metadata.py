"""Reads a dataset's `meta/`, and finds each episode's files where LeRobot's loader does."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rtcore.errors import ConfigError
from rtcore.lerobot import layout


class Episode(NamedTuple):
    episode_index: int
    frame_count: int
    data_paths: list[Path]
    metadata: dict[str, Any]  # its entry in `meta/`

    def locate_video(self, root: Path, info: layout.Info, key: str) -> tuple[Path, float]:
        """Return the video of the camera `key`, and the time at which the episode starts in it."""
        if not info.video_path:
            raise ConfigError(f"{key} is a video, but video_path is null in {root / layout.INFO}")
        if info.is_v2:
            return _get_path_v2(root, info, info.video_path, self.episode_index, key), 0
        chunk_index, file_index, start_s = (
            self.metadata[f"videos/{key}/{name}"]
            for name in ("chunk_index", "file_index", "from_timestamp")
        )
        name = layout.filled(
            info.video_path, video_key=key, chunk_index=chunk_index, file_index=file_index
        )
        return layout.inside(root, name), start_s


def read_info(root: Path) -> layout.Info:
    if not (path := root / layout.INFO).is_file():
        raise ConfigError(f"{root} is not a LeRobot dataset: it has no {layout.INFO}")
    with reading(path):  # only the standard library's parser accepts the NaN that LeRobot may write
        info = msgspec.convert(json.loads(path.read_bytes()), layout.Info)
    if info.major_version not in ("2", "3"):
        raise ConfigError(f"{root} is {info.codebase_version}; v2 and v3 can be read")
    if info.storage_format not in (None, "lerobot"):
        raise ConfigError(
            f"{root} has storage_format = {info.storage_format!r}; "
            "only LeRobot's default, Parquet with videos, can be read"
        )
    return info


def read_episodes(root: Path, info: layout.Info) -> list[Episode]:
    if info.is_v2:
        return [
            Episode(
                entry["episode_index"],
                int(entry["length"]),
                [_get_path_v2(root, info, info.data_path, entry["episode_index"])],
                entry,
            )
            for entry in _read_json_lines(root / layout.EPISODES_V2)
        ]
    frame_counts, episodes = _count_frames_v3(root, info), []
    for path in sorted((root / layout.EPISODES_V3).glob("*/*.parquet")):
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            entries = file.read(columns).to_pylist()
        for entry in entries:
            if not (counts := frame_counts[entry["episode_index"]]):
                raise ConfigError(f"{root}: no data file has episode {entry['episode_index']}")
            episodes.append(Episode(entry["episode_index"], counts.total(), [*counts], entry))
    return episodes


def read_prompts(root: Path, info: layout.Info) -> dict[int, str]:
    """Return the prompt for each `task_index`."""
    if info.is_v2:
        return {row["task_index"]: row["task"] for row in _read_json_lines(root / layout.TASKS_V2)}
    with pq.ParquetFile(root / layout.TASKS_V3) as file:
        table = file.read()
    # The prompts are pandas' index, which may have any name or none.
    index_columns = (table.schema.pandas_metadata or {}).get("index_columns", [])
    known = (*index_columns, "__index_level_0__")
    column = next((name for name in known if name in table.column_names), "task")
    prompts = list(map(str, table[column].to_pylist()))
    indices = table.to_pydict().get("task_index", [])
    if all(index < len(prompts) for index in indices):  # LeRobot's loader goes by row number
        return dict(enumerate(prompts))
    return dict(zip(indices, prompts, strict=True))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Convert the errors of a malformed file to a `ConfigError` that names `path`."""
    try:
        yield
    except ConfigError:
        raise
    except KeyError as error:
        raise ConfigError(f"cannot read {path}: {error} is missing") from error
    except (OSError, ValueError, TypeError, IndexError, av.FFmpegError, pa.ArrowException) as error:
        raise ConfigError(f"cannot read {path}: {error}") from error


def _count_frames_v3(root: Path, info: layout.Info) -> dict[int, Counter[Path]]:
    """Return each episode's frame count in each data file.

    LeRobot's loader reads all data files, and neither `data/file_index` nor `length`, so datasets
    in which those are stale are in use.
    """
    pattern = layout.FIELD.sub("*", info.data_path)
    layout.inside(root, layout.filled(pattern))  # rejects a bad template
    frame_counts: dict[int, Counter[Path]] = defaultdict(Counter)
    for path in sorted({*root.glob("data/*/*.parquet"), *root.glob(pattern)}):
        with reading(path), pq.ParquetFile(path) as file:
            episode_indices = file.read(["episode_index"])["episode_index"]
        for entry in episode_indices.value_counts().to_pylist():
            frame_counts[entry["values"]][path] = entry["counts"]
    return frame_counts


def _get_path_v2(
    root: Path, info: layout.Info, template: str, episode_index: int, video_key: str = ""
) -> Path:
    fields = {"episode_index": episode_index, "episode_chunk": episode_index // info.chunks_size}
    return layout.inside(root, layout.filled(template, video_key=video_key, **fields))


def _read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
