"""What a dataset's folder holds, in versions 2 and 3 of the format."""

import re
from pathlib import Path, PurePath
from typing import Annotated, Any

from msgspec import Meta, Struct

from rtcore.errors import ConfigError

STATE, ACTION, CAMERA = "observation.state", "action", "observation.images.{}"
INFO, STATISTICS = "meta/info.json", "meta/stats.json"
TASKS_V2, EPISODES_V2 = "meta/tasks.jsonl", "meta/episodes.jsonl"
TASKS_V3, EPISODES_V3 = "meta/tasks.parquet", "meta/episodes"
FILE_V3 = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_V3, VIDEO_V3 = "data/" + FILE_V3 + ".parquet", "videos/{video_key}/" + FILE_V3 + ".mp4"
FIELD = re.compile(r"\{\w+(:0?\d?d)?\}")


class Feature(Struct, frozen=True, omit_defaults=True):
    dtype: str
    shape: tuple[int, ...]
    names: Any = ()  # None, or lists and tables that are nested in any way
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # older datasets' name for `info`

    @property
    def is_depth_map(self) -> bool:
        flags = (self.info or {}) | (self.video_info or {})
        return bool(flags.get("is_depth_map") or flags.get("video.is_depth_map"))


class Info(Struct, frozen=True):
    """The part of `meta/info.json` that says how to read the rest."""

    codebase_version: str
    fps: Annotated[float, Meta(gt=0, le=1e4)]
    features: dict[str, Feature]
    data_path: str = DATA_V3
    video_path: str | None = VIDEO_V3
    chunks_size: Annotated[int, Meta(ge=1)] = 1000
    storage_format: str | None = None

    @property
    def is_v2(self) -> bool:
        return self.major_version == "2"

    @property
    def major_version(self) -> str:
        return self.codebase_version.removeprefix("v").partition(".")[0]


def filled(template: str, **fields: object) -> str:
    if "{" in FIELD.sub("", template):
        raise ConfigError(f"{template!r} is not a template of a path")
    return template.format(**fields)


def inside(folder: Path, path: str) -> Path:
    """Links are followed, as a download from the Hub is made of them."""
    if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
        raise ConfigError(f"{path} leads outside the dataset's folder")
    return folder / path
