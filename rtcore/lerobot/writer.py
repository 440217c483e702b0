"""Writes a dataset. Each episode has files of its own, so the versions differ only in `meta/`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import json

from rtcore.errors import ConfigError
from rtcore.lerobot import layout
from rtcore.lerobot.layout import Feature
from rtcore.lerobot.statistics import Figures, count_levels, describe
from rtcore.recording.mp4 import CODEC, PIXEL_FORMAT, Mp4Writer
from rtcore.robot import Picture

# Training reads frames at random, so none is far from a key frame.
ENCODING = {"preset": "veryfast", "crf": "18", "g": "4", "bf": "0"}
FILES_PER_CHUNK = 1000
FILE_V2 = "episode_{episode_index:06d}"
PATHS = {
    "v3.0": {
        "data_path": layout.DATA_V3,
        "video_path": layout.VIDEO_V3,
    },
    "v2.1": {
        "data_path": "data/chunk-{episode_chunk:03d}/" + FILE_V2 + ".parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/" + FILE_V2 + ".mp4",
    },
}
# LeRobot reads the tasks with pandas, and takes each one's text from the index.
INDEXED_BY_TASK = {
    "index_columns": ["task"],
    "columns": [{"name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": {}}],
}


class Writer:
    def __init__(
        self, folder: Path, version: str, fps: int, robot: str, joints: Sequence[str]
    ) -> None:
        self.frames = 0
        self.episodes: list[dict[str, Any]] = []
        self.tasks: dict[str, int] = {}
        self._folder, self._version, self._fps = folder, version, fps
        self._robot, self._joints = robot, joints
        self._features: dict[str, Feature] = {}
        self._statistics: list[dict[str, Figures]] = []
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)  # for exact quantiles
        self._histograms: dict[str, np.ndarray] = {}

    def add(
        self,
        task: str,
        columns: Mapping[str, np.ndarray],
        pictures: Iterable[Picture],
        notes: Mapping[str, str],
    ) -> None:
        """A column has a value or a row of joints for each frame. `notes` are of the episode."""
        index, frames = len(self.episodes), np.arange(len(columns[layout.ACTION]))
        columns = {
            **columns,
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, index),
            "index": self.frames + frames,
            "task_index": np.full_like(frames, self.tasks.setdefault(task, len(self.tasks))),
        }
        table = pa.table({key: self._column(key, values) for key, values in columns.items()})
        pq.write_table(table, self._file("data_path"))
        histograms = self._write_videos(pictures)

        numbers = {key: values for key, values in columns.items() if values.dtype.kind != "U"}
        self._statistics.append(describe(numbers, histograms))
        for key, values in numbers.items():
            self._columns[key].append(values)
        for key, counts in histograms.items():
            self._histograms[key] = self._histograms.get(key, 0) + counts
        self.episodes.append(
            {"episode_index": index, "tasks": [task], "length": len(frames), **notes}
        )
        self.frames += len(frames)

    def finish(self) -> None:
        info = {
            "codebase_version": self._version,
            "robot_type": self._robot,
            "total_episodes": len(self.episodes),
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_PER_CHUNK,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self.episodes)}"},
            **PATHS[self._version],
            **(self._write_v2() if self._version == "v2.1" else self._write_v3()),
            "features": self._features,
        }
        columns = {key: np.concatenate(parts) for key, parts in self._columns.items()}
        statistics = describe(columns, self._histograms)
        for name, content in ((layout.INFO, info), (layout.STATISTICS, statistics)):
            self._path(name).write_bytes(json.format(json.encode(content)))

    def _column(self, key: str, values: np.ndarray) -> Any:
        dtype = "string" if values.dtype.kind == "U" else values.dtype.name
        if values.ndim == 1:
            self._features[key] = Feature(dtype, (1,), None)
            return pa.array(values)
        self._features[key] = Feature(dtype, values.shape[1:], self._joints)
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    def _write_videos(self, pictures: Iterable[Picture]) -> dict[str, np.ndarray]:
        files: dict[str, Mp4Writer] = {}
        histograms: dict[str, np.ndarray] = {}
        with ExitStack() as closers:
            for camera, _, pixels in pictures:
                if (key := layout.CAMERA.format(camera)) not in files:
                    files[key] = closers.enter_context(closing(self._open(key, *pixels.shape[:2])))
                files[key].add(pixels)
                histograms[key] = histograms.get(key, 0) + count_levels(pixels)
        return dict(sorted(histograms.items()))

    def _open(self, key: str, height: int, width: int) -> Mp4Writer:
        if "/" in key:
            raise ConfigError(f"LeRobot allows no slash in a name, such as {key}")
        facts = {
            "height": height, "width": width, "channels": 3, "fps": self._fps,
            "codec": CODEC, "pix_fmt": PIXEL_FORMAT, "is_depth_map": False,
        }  # fmt: skip
        info = {f"video.{name}": fact for name, fact in facts.items()} | {"has_audio": False}
        ours = Feature("video", (height, width, 3), ("height", "width", "channels"), info)
        if (first := self._features.setdefault(key, ours)) != ours:
            raise ConfigError(f"{key} is {ours.shape} here, and {first.shape} in earlier episodes")
        return Mp4Writer(self._file("video_path", key), self._fps, height, width, ENCODING)

    def _write_v2(self) -> dict[str, int]:
        """Returns what `meta/info.json` has only in this version."""
        lines: dict[str, list[Any]] = {
            layout.TASKS_V2: [{"task_index": i, "task": task} for task, i in self.tasks.items()],
            layout.EPISODES_V2: self.episodes,
            "meta/episodes_stats.jsonl": [
                {"episode_index": i, "stats": found} for i, found in enumerate(self._statistics)
            ],
        }
        for name, items in lines.items():
            self._path(name).write_bytes(json.Encoder().encode_lines(items))
        return {
            "total_videos": len(self.episodes) * len(self._histograms),
            "total_chunks": -(-len(self.episodes) // FILES_PER_CHUNK),
        }

    def _write_v3(self) -> dict[str, int]:
        tasks = {"task_index": list(self.tasks.values()), "task": list(self.tasks)}
        table = pa.table(tasks, metadata={"pandas": json.encode(INDEXED_BY_TASK)})
        pq.write_table(table, self._path(layout.TASKS_V3))
        rows, first = [], 0
        for episode, statistics in zip(self.episodes, self._statistics, strict=True):
            chunk, file = divmod(episode["episode_index"], FILES_PER_CHUNK)
            row = episode | {"data/chunk_index": chunk, "data/file_index": file}
            row |= {
                "dataset_from_index": first,
                "dataset_to_index": (first := first + row["length"]),
            }
            place = {"chunk_index": chunk, "file_index": file}
            times = {"from_timestamp": 0.0, "to_timestamp": row["length"] / self._fps}
            for key in self._histograms:
                row |= {f"videos/{key}/{name}": value for name, value in (place | times).items()}
            for key, figures in statistics.items():
                row |= {f"stats/{key}/{name}": value for name, value in figures.items()}
            rows.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
        name = f"{layout.EPISODES_V3}/{layout.FILE_V3}.parquet".format(chunk_index=0, file_index=0)
        pq.write_table(pa.Table.from_pylist(rows), self._path(name))
        return {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}  # for later additions

    def _file(self, kind: str, key: str = "") -> Path:
        """Of the episode that is being added."""
        chunk, file = divmod(index := len(self.episodes), FILES_PER_CHUNK)
        name = PATHS[self._version][kind].format(
            chunk_index=chunk, file_index=file, episode_chunk=chunk, episode_index=index,
            video_key=key,
        )  # fmt: skip
        return self._path(name)

    def _path(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path
