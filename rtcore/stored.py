"""Files that users keep: written whole or not at all, and read only if their version is known."""

import os
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec import Struct, json, msgpack

from rtcore.atomic import stage_output
from rtcore.decode_limits import check_json_limits, check_msgpack_limits

T = TypeVar("T")


class _Versions(Struct):
    format_version: int = 0
    version: int = 0  # as a snapshot names it


def printable(path: Path | str) -> str:
    """A file's name need not be valid text, and JSON's must be."""
    return os.fsencode(path).decode(errors="replace")


def write_whole(path: Path, data: bytes) -> None:
    """Write atomically: after an error or a crash, `path` is the old file or the new one."""
    with stage_output(path) as staged_path:
        staged_path.write_bytes(data)


def decode_json(data: bytes | str, kind: type[T], newest: int) -> T:
    """Raises `ValueError` with the reason."""
    check_json_limits(data)
    _require_version(json.decode(data, type=_Versions), newest)
    return json.decode(data, type=kind)


def pack(value: Struct) -> bytes:
    return msgpack.encode(value, enc_hook=np.ndarray.tolist)


def unpack(data: bytes, kind: type[T], newest: int) -> T:
    """Raises `ValueError` with the reason."""
    check_msgpack_limits(data)
    _require_version(msgpack.decode(data, type=_Versions), newest)
    return msgpack.decode(data, type=kind, dec_hook=_decode_array)


def _decode_array(_: type, values: object) -> object:
    """NumPy would pad every string to the longest, so the element types are checked first."""
    if {str, bytes} & set(map(type, np.array(values, object).ravel())):
        raise ValueError("expected an array of numbers, but it contains a string")
    return np.array(values)


def _require_version(found: _Versions, newest: int) -> None:
    if (version := found.format_version or found.version) > newest:
        raise ValueError(f"it has format version {version}; upgrade rtcore")
