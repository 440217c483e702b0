"""Reads moments of a dataset's demonstrations, and nothing else of it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rtcore.arrays import Floats, Pixels
from rtcore.errors import ConfigError
from rtcore.joint_names import flatten_names
from rtcore.lerobot import layout, video
from rtcore.lerobot.metadata import Episode, read_episodes, read_info, read_prompts, reading


class Moment(NamedTuple):
    pictures: dict[str, Pixels]
    state: Floats
    actions: Floats  # from this frame on
    prompt: str
    task: str | None  # its `run.task`, if rtcore exported it


class Dataset:
    """Whatever is wrong with the files is a `ConfigError`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.info = folder, read_info(folder)
        self.state_key = self._key(layout.STATE, "state")
        self.action_key = self._key(layout.ACTION, "actions")
        with reading(folder / "meta"):
            self._episodes = read_episodes(folder, self.info)
            self._prompts = read_prompts(folder, self.info)
        self._ends = np.cumsum([0, *(episode.frame_count for episode in self._episodes)])
        if self._ends[-1] < 1:
            raise ConfigError(f"{folder} has no frames")

    @property
    def cameras(self) -> list[str]:
        """Return the keys of the colour cameras."""
        return [
            key
            for key, feature in self.info.features.items()
            if feature.dtype in ("video", "image") and not feature.is_depth_map
        ]

    def names(self, key: str) -> list[str]:
        """Return the names of a feature's values, or an empty list."""
        return flatten_names(self.info.features[key].names)

    def moments(self, count: int, cameras: Mapping[str, str], frames: int) -> Iterator[Moment]:
        """Spread over it all, alike each time, with up to that many frames of actions each.

        `cameras` gives the key of each picture that is wanted.
        """
        count = min(count, total := int(self._ends[-1]))
        places = (np.arange(count) + np.random.default_rng(0).random(count)) * total // count
        owners = np.searchsorted(self._ends, places, "right") - 1
        for owner in np.unique(owners):
            chosen = (places[owners == owner] - self._ends[owner]).astype(int).tolist()
            with reading(self._folder):
                yield from self._moments_of(self._episodes[owner], chosen, cameras, frames)

    def _moments_of(
        self, episode: Episode, chosen: list[int], cameras: Mapping[str, str], frames: int
    ) -> Iterator[Moment]:
        keys = [self.state_key, self.action_key]
        table = self._read_rows(episode, [*keys, "timestamp", "task_index"])
        if len(table) != episode.frame_count:
            raise ValueError(
                f"episode {episode.episode_index} has {len(table)} frames, "
                f"not {episode.frame_count}"
            )
        if len(table["frame_index"].unique()) < len(table):
            paths = ", ".join(map(str, episode.data_paths))
            raise ValueError(f"episode {episode.episode_index} repeats a frame_index in {paths}")
        states, actions = (self._matrix(table, key) for key in keys)
        samples = table.take(chosen)
        images = {name: self._read_images(episode, key, samples) for name, key in cameras.items()}
        for frame in chosen:
            yield Moment(
                {name: next(sequence) for name, sequence in images.items()},
                states[frame],
                actions[frame : frame + frames].copy(),
                self._prompts[table["task_index"][frame].as_py()],
                episode.metadata.get("run_task") or None,
            )

    def _matrix(self, table: Any, key: str) -> Floats:
        values = np.asarray(table[key].combine_chunks().flatten(), np.float64)
        if not (np.abs(values) < 1e6).all():
            raise ValueError(f"{key} has values that are not finite")
        return values.reshape(len(table), self.info.features[key].shape[-1])

    def _read_images(self, episode: Episode, key: str, samples: Any) -> Iterator[Pixels]:
        """Yield the image of the camera `key` for each row of `samples`."""
        if self.info.features[key].dtype == "video":
            path, start_s = episode.locate_video(self._folder, self.info, key)
            times_s = (start_s + time_s for time_s in samples["timestamp"].to_pylist())
            with reading(path):
                yield from video.read_frames(path, times_s, self.info.fps)
            return
        indices = samples["frame_index"].to_pylist()
        rows = self._read_rows(episode, [key], [("frame_index", "in", indices)])
        images = dict(zip(rows["frame_index"].to_pylist(), rows[key].to_pylist(), strict=True))
        for image in map(images.__getitem__, indices):
            data = image["bytes"] or layout.inside(self._folder, image["path"]).read_bytes()
            yield video.decode_image(data)

    def _read_rows(
        self, episode: Episode, columns: list[str], filters: Sequence[tuple[str, str, object]] = ()
    ) -> Any:
        filters = [("episode_index", "=", episode.episode_index), *filters]
        tables = []
        for path in episode.data_paths:
            with reading(path), path.open("rb") as file:
                tables.append(
                    pq.read_table(file, columns=["frame_index", *columns], filters=filters)
                )
        return pa.concat_tables(tables, promote_options="permissive").sort_by("frame_index")

    def _key(self, *keys: str) -> str:
        if found := [key for key in keys if key in self.info.features]:
            return found[0]
        raise ConfigError(f"{self._folder} has no {keys[0]}, only {', '.join(self.info.features)}")
