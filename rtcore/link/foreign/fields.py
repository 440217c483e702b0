"""Reading and writing the maps of either protocol. What is wrong is named by its key."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtcore import wire
from rtcore.arrays import Floats, as_rgb
from rtcore.websocket.codec import BadMessage

Widths = Mapping[str, int | None]  # the parts of a vector, in order. A lone one may have any


def field(fields: object, key: str) -> Any:
    if not isinstance(fields, Mapping):
        raise BadMessage(f"{key} must be in a map, not in a {type(fields).__name__}")
    if key not in fields:
        raise BadMessage(f"{key} is missing among {list(fields)!s:.500}")
    return fields[key]


def image(key: str, pixels: ArrayLike) -> wire.Image:
    try:
        return wire.Image.of(as_rgb(pixels).astype(np.uint8, copy=False))
    except ValueError as error:
        raise BadMessage(f"{key}: {error}") from error


def reject_unknown_cameras(keys: Iterable[object], known: Collection[str]) -> None:
    if unknown := [key for key in keys if key not in known]:
        raise BadMessage(f"unknown camera keys {unknown!s:.500}; expected {sorted(known)}")


def joined(fields: object, widths: Widths) -> Floats:
    parts = []
    for key, width in widths.items():
        given = field(fields, key)
        try:
            parts.append(np.asarray(given, np.float64).reshape(width or -1))
        except (ValueError, TypeError) as error:
            raise BadMessage(f"{key} must be {width or 'some'} numbers: {error}") from error
    return np.concatenate(parts)


def split(vector: ArrayLike, widths: Widths) -> dict[str, NDArray[np.float32]]:
    ends = np.cumsum([width or 0 for width in widths.values()])
    return dict(zip(widths, np.split(np.asarray(vector, np.float32), ends[:-1]), strict=True))
