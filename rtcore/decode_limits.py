"""Limits on the element count and nesting depth of MessagePack and JSON, checked before decoding.

A size limit alone is not enough: one byte of MessagePack can decode to a list of 56 bytes.
"""

import re
from itertools import accumulate

MAX_ELEMENTS = 2**21  # a reply has at most 2**19 action values and 2**20 attention weights
MAX_DEPTH = 32
TOO_MANY_ELEMENTS = f"the element count exceeds the limit of {MAX_ELEMENTS}"
TOO_DEEP = f"the nesting depth exceeds the limit of {MAX_DEPTH}"

# MessagePack, by a value's first byte.
_FLOAT64 = b"\xcb"
_FIXED_SIZES = {
    **dict.fromkeys([*range(0x80), 0xC0, 0xC2, 0xC3, *range(0xE0, 0x100)], 1),
    **{0xA0 + length: 1 + length for length in range(32)},  # fixstr
    **dict(zip(range(0xCA, 0xD9), (5, 9, 2, 3, 5, 9, 2, 3, 5, 9, 3, 4, 6, 10, 18), strict=True)),
}
# The width of the length field, and the size of the header that contains it: bin, ext and str.
_BYTE_STRINGS = {
    0xC4: (1, 2), 0xC5: (2, 3), 0xC6: (4, 5),
    0xC7: (1, 3), 0xC8: (2, 4), 0xC9: (4, 6),
    0xD9: (1, 2), 0xDA: (2, 3), 0xDB: (4, 5),
}  # fmt: skip
# The width of the length field, the length if that width is 0, and the elements in each entry.
_CONTAINERS = {
    **{0x80 + length: (0, length, 2) for length in range(16)},
    **{0x90 + length: (0, length, 1) for length in range(16)},
    0xDC: (2, 0, 1), 0xDD: (4, 0, 1), 0xDE: (2, 0, 2), 0xDF: (4, 0, 2),
}  # fmt: skip

_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_NON_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")


def check_msgpack_limits(data: bytes | memoryview) -> None:
    """Raise `ValueError` if `data` declares more elements or deeper nesting than the limits.

    Malformed data is left for the decoder to report.
    """
    offset, element_count, remaining = 0, 0, 1
    remaining_in_parents: list[int] = []
    while offset < len(data):
        while not remaining:
            if not remaining_in_parents:
                return
            remaining = remaining_in_parents.pop()
        remaining -= 1
        if size := _FIXED_SIZES.get(tag := data[offset]):
            offset += size
        elif tag in _BYTE_STRINGS:
            width, header_size = _BYTE_STRINGS[tag]
            offset += header_size + int.from_bytes(data[offset + 1 : offset + 1 + width], "big")
        elif tag in _CONTAINERS:
            width, length, entry_size = _CONTAINERS[tag]
            if width:
                length = int.from_bytes(data[offset + 1 : offset + 1 + width], "big")
            offset, count = offset + 1 + width, length * entry_size
            if (element_count := element_count + count) > MAX_ELEMENTS:
                raise ValueError(TOO_MANY_ELEMENTS)
            if len(remaining_in_parents) == MAX_DEPTH:
                raise ValueError(TOO_DEEP)
            if data[offset : offset + 9 * count : 9] == _FLOAT64 * count:
                offset += 9 * count  # an array of floats is skipped in one step
            else:
                remaining_in_parents.append(remaining)
                remaining = count
        else:
            return


def check_json_limits(data: bytes | str) -> None:
    """Raise `ValueError` if `data` has more elements or deeper nesting than the limits."""
    encoded = data.encode(errors="replace") if isinstance(data, str) else data
    structure = _JSON_STRING.sub(b"", encoded, count=MAX_ELEMENTS)
    brackets = structure.translate(None, _NON_BRACKETS)
    if max(structure.count(b",") + structure.count(b":"), len(brackets) // 2) > MAX_ELEMENTS:
        raise ValueError(TOO_MANY_ELEMENTS)
    if MAX_DEPTH + 1 in accumulate(1 if bracket in b"[{" else -1 for bracket in brackets):
        raise ValueError(TOO_DEEP)
