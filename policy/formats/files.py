"""Opens a checkpoint's files, so that a damaged one is named."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import msgspec
from safetensors import SafetensorError, safe_open
from zstandard import ZstdError

from rtcore.errors import ConfigError


@contextmanager
def reading(what: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError, ZstdError, BadZipFile) as error:
        reason = str(error).partition(" [")[0]  # TensorStore goes on with its own source lines
        raise ConfigError(f"policy.checkpoint: cannot read {what}: {reason}") from error


def read_json[T](path: Path, kind: type[T]) -> T:
    with reading(path):
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)


def open_tensors(path: Path) -> Any:
    """Not mapped, or every page that has been read would stay resident beside the model."""
    with reading(path):
        return safe_open(path, "numpy", backend="pread")


def convert_fields[T](path: Path, fields: dict[str, Any], kind: type[T], unused: Set[str]) -> T:
    """Validate the `fields` of the file at `path`, except the `unused` ones."""
    with reading(path):
        return msgspec.convert({key: fields[key] for key in fields if key not in unused}, kind)
