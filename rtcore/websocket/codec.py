"""MessagePack maps, in which an array is a map with binary keys. It holds numbers or a string."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from rtcore.decode_limits import check_msgpack_limits

Numeric = np.ndarray | np.generic
TEXT_ENCODINGS = {"<U": "utf-32-le", ">U": "utf-32-be", "|S": "utf-8"}  # by dtype prefix


class BadMessage(ValueError):
    """Its text names the field."""


class Message(Mapping[str, Any]):
    """Decodes each field when it is asked for, since many are never looked at."""

    def __init__(self, data: bytes | str) -> None:
        if isinstance(data, str):
            raise BadMessage("a message is a binary frame, not text")
        self.data = data
        try:
            check_msgpack_limits(data)
            self._fields = msgspec.msgpack.decode(data, type=dict[str, msgspec.Raw])
        except ValueError as error:
            raise BadMessage(f"a message is a MessagePack map: {error}") from error

    def __getitem__(self, key: str) -> Any:
        raw = self._fields[key]
        try:
            return _unpack(msgspec.msgpack.decode(raw))
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise BadMessage(f"{key} is no well-formed array or value: {error!r}") from error

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def as_openpi(value: Numeric) -> dict[bytes, object]:
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": value.dtype.str}
    return {
        b"__ndarray__": True,
        b"data": value.tobytes(),
        b"dtype": value.dtype.str,
        b"shape": value.shape,
    }


def as_msgpack_numpy(value: Numeric) -> dict[bytes, object]:
    return {
        b"nd": True,
        b"type": value.dtype.str,
        b"kind": b"",
        b"shape": value.shape,
        b"data": value.tobytes(),
    }


def encode(message: Mapping[str, object], arrays: Callable[[Numeric], object] = as_openpi) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=arrays)


def _unpack_text(array: Mapping[bytes, Any], encoding: str) -> str:
    """Return the element of a NumPy string scalar, or of a string array of size 1."""
    if any(size != 1 for size in array.get(b"shape", ())):
        raise ValueError("an array of strings must have exactly one element")
    data = array[b"data"]
    return data if isinstance(data, str) else str(data, encoding).rstrip("\0")


def _unpack(value: Any) -> Any:
    match value:
        case {b"dtype": str(name)} | {b"type": str(name)} if name[:2] in TEXT_ENCODINGS:
            return _unpack_text(value, TEXT_ENCODINGS[name[:2]])
        case {b"__npgeneric__": _}:
            return _number_type(value[b"dtype"]).type(value[b"data"])
        case {b"__ndarray__": _}:
            dtype, shape = _number_type(value[b"dtype"]), value[b"shape"]
        case {b"nd": is_array}:
            dtype, shape = _number_type(value[b"type"]), value[b"shape"] if is_array else ()
        case dict():
            return {key: _unpack(item) for key, item in value.items()}
        case list():
            return [_unpack(item) for item in value]
        case _:
            return value
    return np.frombuffer(value[b"data"], dtype).reshape(shape)


def _number_type(name: object) -> np.dtype:
    """An array of objects would be a pickle, and NumPy evaluates parts of a compound `name`."""
    if not (
        isinstance(name, str)
        and re.fullmatch(r"[<>=|]?[a-zA-Z?][a-z\d]*", name)
        and (dtype := np.dtype(name)).kind in "biuf"
    ):
        raise ValueError(f"{name!r:.40} is not a type of number")
    return dtype
