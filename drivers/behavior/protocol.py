"""Messages between rtcore and the adapter's process: a line of JSON, then the bytes of its arrays.

It needs only NumPy, so nothing has to be installed in OmniGibson's environment.
"""

import json
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCENE_REFERENCE = object()  # replaces OmniGibson's scene object, by which metrics key their totals


def write_message(stream: BufferedIOBase, message: object) -> None:
    arrays: list[NDArray[Any]] = []

    def encode_value(value: object) -> object:
        if value is SCENE_REFERENCE:
            return {"scene": None}
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": [value.dtype.str, value.shape]}
        if isinstance(value, dict):  # JSON's own objects have only strings as keys
            return {"dict": [[encode_value(k), encode_value(v)] for k, v in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [encode_value(item) for item in value]}
        if isinstance(value, list):
            return [encode_value(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    stream.write(json.dumps(encode_value(message)).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def read_message(stream: BufferedIOBase) -> Any:
    """Raises `EOFError` if the stream ends before the message is complete."""

    def decode_object(tagged: dict[str, Any]) -> object:
        match tagged:
            case {"scene": None}:
                return SCENE_REFERENCE
            case {"array": [dtype, shape]}:
                return _read_array(stream, np.dtype(dtype), shape)
            case {"dict": items}:
                return dict(items)
            case {"tuple": items}:
                return tuple(items)
        raise ValueError(f"a message has an object with the unknown keys {list(tagged)}")

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError("the stream ended before the end of a message's JSON line")
    return json.loads(line, object_hook=decode_object)


def _read_array(stream: BufferedIOBase, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    if dtype.hasobject:
        raise ValueError(f"a message has an array of dtype {dtype}, which would hold pointers")
    array = np.empty(shape, dtype)
    if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise EOFError(f"the stream ended within an array of {array.nbytes} bytes")
    return array
