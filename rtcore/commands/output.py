"""Where a command's result goes: to the terminal, or to a file."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from rtcore.errors import ConfigError


def show(result: msgspec.Struct | dict[str, object], as_json: bool) -> None:
    if as_json:
        print(msgspec.json.encode(result).decode())
        return
    for name, value in msgspec.to_builtins(result).items():
        for label, item in _lines(name, value):
            print(f"{label:20} {_words(item)}")


def check_output_path(option: str, path: Path, suffix: str, episode_paths: list[Path]) -> None:
    """Reject a `path` that could overwrite an episode: by its suffix, or as a link to one."""
    if path.suffix.lower() != suffix:
        raise ConfigError(f"{option} must end in {suffix}, and {path} does not")
    if path.exists() and any(map(path.samefile, episode_paths)):
        raise ConfigError(f"{option}: writing {path} would overwrite the episode")


def _lines(label: str, value: object) -> Iterator[tuple[str, object]]:
    """Of the seams it keeps the arm joints' means. The JSON has the rest."""
    if label != "seams" or not isinstance(value, dict):
        yield label, value
        return
    for stage, parts in value.items():
        yield f"{stage} seams", {name: x["mean"] for name, x in parts.get("joints", {}).items()}


def _words(value: object) -> str:
    match value:
        case None:
            return "unknown"
        case bool():
            return "yes" if value else "no"
        case dict():
            return ", ".join(f"{key} {_words(item)}" for key, item in value.items()) or "none"
        case list() | tuple():
            return "; ".join(map(_words, value)) or "none"
    return str(value)
