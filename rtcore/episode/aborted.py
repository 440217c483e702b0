"""Finds the recordings in a study's directory whose rollouts did not finish."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rtcore.episode.reader import read_header
from rtcore.errors import ConfigError

# Both are in the directory of a study's setting, beside one JSON file for each result.
SETTING_FILE, EPISODES_DIRECTORY = "setting.json", "episodes"
RECORDER_FILE_NAME = re.compile(r"\d{8}-\d{6}-.+-[0-9a-f]{6}\.mcap")


def find_aborted_episodes(paths: Iterable[Path]) -> list[Path]:
    """Return the `paths` that a study recorded and that none of its results refers to."""
    read_names = cache(_read_episode_names)
    return [
        path
        for path in paths
        if path.parent.name == EPISODES_DIRECTORY
        and (path.parent.parent / SETTING_FILE).exists()
        and path.name not in read_names(path.parent.parent)
        and _is_study_recording(path)
    ]


def _is_study_recording(path: Path) -> bool:
    """Return False for a file that a user renamed, or recorded elsewhere and then added."""
    if path.is_symlink() or not RECORDER_FILE_NAME.fullmatch(path.name):
        return False
    try:
        config = read_header(path).config
    except ConfigError:
        return True  # the rollout was aborted before its header was written
    return Path(config["run"]["output_dir"]).name == EPISODES_DIRECTORY


def _read_episode_names(setting_directory: Path) -> set[str]:
    """Return file names, not paths, as the study may have been moved."""
    results = (path.read_text("utf-8", "replace") for path in setting_directory.glob("*.json"))
    return {name for result in results for name in re.findall(r'/([^/"]+\.mcap)"', result)}
