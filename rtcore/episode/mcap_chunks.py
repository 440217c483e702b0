"""Reads the chunks of an MCAP file, verifies each, and resynchronizes after corrupt data.

The `mcap` library's readers stop at the first error and allocate whatever a length field declares.
They are also too slow for an episode of an hour, which has 700,000 messages.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, NamedTuple

from lz4.frame import LZ4FrameDecompressor
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Statistics
from mcap.writer import MCAP0_MAGIC as MAGIC
from zstandard import ZstdDecompressor, ZstdError

from rtcore.decode_limits import MAX_ELEMENTS, TOO_MANY_ELEMENTS

MAX_CHUNK_BYTES = 64 * 2**20  # the recorder ends a chunk at 1 MiB; a request adds up to 43 MiB
MAX_CHUNK_RECORDS = 2**18
SEARCH_WINDOW_BYTES = 2**16

FRAME = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<BQH4xQ8x")  # frame, channel id, log time
CHUNK_HEADER = struct.Struct("<25xQII")  # uncompressed size, CRC, length of the compression's name
FOOTER = struct.Struct("<BQQ8xI8s")  # frame, start of the summary, its CRC, magic
# What follows the CRC in a chunk's header: the compression, the data's length and its magic.
# The signature of lz4 has one more byte, so that both have `SIGNATURE_BYTES`.
CHUNK_SIGNATURE = re.compile(
    rb"\x04\0\0\0zstd.{8}\x28\xb5\x2f\xfd|\x03\0\0\0lz4.{8}\x04\x22\x4d\x18.", re.DOTALL
)
SIGNATURE_OFFSET, SIGNATURE_BYTES = 37, 20

PARSE_ERRORS = ValueError, OverflowError, struct.error, McapError, ZstdError

Topics = dict[int, str]  # by channel id


class Chunk(NamedTuple):
    offset: int
    end_offset: int
    first_s: float
    last_s: float
    messages: list[tuple[str, memoryview]]  # topic and data


class Corruption(NamedTuple):
    """The bytes between two intact chunks, or after the last, if they fail verification."""

    offset: int
    end_offset: int
    reason: str


class Index(NamedTuple):
    """The summary section, which the writer adds when it closes the file."""

    offset: int
    topics: Topics
    message_counts: dict[int, int]  # by channel id


def read_index(file: BinaryIO) -> Index | None:
    """Return None if the footer is missing or the summary section fails its CRC."""
    if (footer_offset := file.seek(0, os.SEEK_END) - FOOTER.size) < 0:
        return None
    footer = _read_range(file, footer_offset, FOOTER.size)
    opcode, _, offset, crc, magic = FOOTER.unpack(footer)
    offset = offset or footer_offset  # 0 means that the summary section is empty
    if (opcode, magic) != (Opcode.FOOTER, MAGIC):
        return None
    with suppress(*PARSE_ERRORS):
        data = _read_range(file, offset, footer_offset - offset)
        _check_crc(data + footer[: -4 - len(MAGIC)], crc)
        topics, counts, stream = Topics(), {}, BytesIO(data)
        while frame := stream.read(FRAME.size):
            opcode, length = FRAME.unpack(frame)
            body = stream.read(length)
            if opcode == Opcode.CHANNEL:
                _add_channel(body, topics)
            elif opcode == Opcode.STATISTICS:
                counts = Statistics.read(ReadDataStream(BytesIO(body))).channel_message_counts
        return Index(offset, topics, counts)
    return None


def read_chunks(file: BinaryIO, end_offset: int, topics: Topics) -> Iterator[Chunk | Corruption]:
    """Yield every intact chunk before `end_offset`, and each corrupt range, in file order.

    The channels that the chunks define are added to `topics`.
    """
    offset = 0
    while True:
        try:
            chunk = _read_next_chunk(file, offset, end_offset, topics)
        except PARSE_ERRORS as error:
            chunk = _recover_next_chunk(file, offset, end_offset, topics)
            yield Corruption(offset, chunk.offset if chunk else end_offset, str(error))
        if not chunk:
            return
        yield chunk
        offset = chunk.end_offset


def read_chunk(file: BinaryIO, offset: int, topics: Topics) -> Chunk:
    """Raise one of `PARSE_ERRORS` unless the chunk at `offset` matches its size and CRC.

    The header's opcode, record length and times have no checksum, so they are not used.
    """
    size, crc, name_length = CHUNK_HEADER.unpack(_read_range(file, offset, CHUNK_HEADER.size))
    compression = _read_range(file, file.tell(), name_length)
    length = int.from_bytes(_read_range(file, file.tell(), 8), "little")
    data = _read_range(file, file.tell(), length)
    _check_size(size)
    if compression == b"zstd":
        data = ZstdDecompressor().stream_reader(data).read(size + 1)
    elif compression == b"lz4":  # as other MCAP tools may recompress an episode
        try:
            data = LZ4FrameDecompressor().decompress(data, size + 1)
        except RuntimeError as error:
            raise ValueError(f"a chunk has invalid lz4 data: {error}") from error
    elif compression:
        raise ValueError(f"a chunk has the unsupported compression {compression[:16]!r}")
    if len(data) != size:
        raise ValueError(f"a chunk does not have its declared size of {size} bytes")
    _check_crc(data, crc)
    messages, times_ns = _split_messages(data, topics)
    # Two bytes are the least that a JSON element takes, so most chunks need no count.
    if size > 2 * MAX_ELEMENTS and data.count(b",") > MAX_ELEMENTS:
        raise ValueError(TOO_MANY_ELEMENTS)
    first_s, last_s = min(times_ns, default=0) / 1e9, max(times_ns, default=0) / 1e9
    return Chunk(offset, file.tell(), first_s, last_s, messages)


def _read_next_chunk(file: BinaryIO, offset: int, end_offset: int, topics: Topics) -> Chunk | None:
    """Follow the record lengths from `offset` to the next chunk, or to `end_offset`."""
    if not offset and _read_range(file, 0, len(MAGIC)) != MAGIC:
        raise ValueError("the MCAP magic is missing")
    start_offset = offset = offset or len(MAGIC)
    while offset < end_offset:
        opcode, length = FRAME.unpack(_read_range(file, offset, FRAME.size))
        if opcode == Opcode.CHUNK:
            break
        if opcode in (0, Opcode.MESSAGE):
            raise ValueError(f"a record outside a chunk has opcode {opcode}")
        offset += FRAME.size + length
    if offset > end_offset or any(_find_signatures(file, start_offset, offset)):
        raise ValueError("a record has a wrong length or opcode")
    if offset == end_offset:
        return None
    chunk = read_chunk(file, offset, topics)
    if chunk.end_offset != offset + FRAME.size + length:
        raise ValueError("a chunk's record length does not match its content")
    return chunk


def _recover_next_chunk(
    file: BinaryIO, offset: int, end_offset: int, topics: Topics
) -> Chunk | None:
    for signature_offset in _find_signatures(file, offset + SIGNATURE_OFFSET, end_offset):
        with suppress(*PARSE_ERRORS):
            return read_chunk(file, signature_offset - SIGNATURE_OFFSET, topics)
    return None


def _find_signatures(file: BinaryIO, offset: int, end_offset: int) -> Iterator[int]:
    """Yield the offset of each chunk signature that begins in the range."""
    for window_offset in range(offset, end_offset, SEARCH_WINDOW_BYTES):
        file.seek(window_offset)
        length = min(SEARCH_WINDOW_BYTES, end_offset - window_offset) + SIGNATURE_BYTES - 1
        for match in CHUNK_SIGNATURE.finditer(file.read(length)):
            yield window_offset + match.start()


def _split_messages(data: bytes, topics: Topics) -> tuple[list[tuple[str, memoryview]], list[int]]:
    """Return a chunk's messages and their log times."""
    messages: list[tuple[str, memoryview]] = []
    times_ns: list[int] = []
    view, offset, size = memoryview(data), 0, len(data)
    unpack, header_size, frame_size = MESSAGE_HEADER.unpack_from, MESSAGE_HEADER.size, FRAME.size
    message_opcode = Opcode.MESSAGE.value
    for _ in range(MAX_CHUNK_RECORDS):
        if offset >= size:
            break
        if data[offset] == message_opcode:
            _, length, channel_id, time_ns = unpack(data, offset)
            end_offset = offset + frame_size + length
            if channel_id not in topics:
                raise ValueError(f"a message has the undefined channel id {channel_id}")
            messages.append((topics[channel_id], view[offset + header_size : end_offset]))
            times_ns.append(time_ns)
        else:
            opcode, length = FRAME.unpack_from(data, offset)
            end_offset = offset + frame_size + length
            if opcode == Opcode.CHANNEL:
                _add_channel(data[offset + frame_size : end_offset], topics)
        offset = end_offset
    if offset < size:
        raise ValueError(f"a chunk's record count exceeds the limit of {MAX_CHUNK_RECORDS}")
    if offset > size:
        raise ValueError("a record extends past the end of its chunk")
    return messages, times_ns


def _add_channel(body: bytes, topics: Topics) -> None:
    channel = Channel.read(ReadDataStream(BytesIO(body)))
    topics[channel.id] = channel.topic


def _read_range(file: BinaryIO, offset: int, length: int) -> bytes:
    _check_size(length)
    file.seek(offset)
    if len(data := file.read(length)) != length:
        raise ValueError("a record extends past the end of the file")
    return data


def _check_size(size: int) -> None:
    if not 0 <= size <= MAX_CHUNK_BYTES:
        raise ValueError(f"a record's size of {size} exceeds the limit of {MAX_CHUNK_BYTES} bytes")


def _check_crc(data: bytes, expected: int) -> None:
    """In MCAP, a CRC of 0 means that the writer computed none."""
    if expected and zlib.crc32(data) != expected:
        raise ValueError("a chunk fails its CRC")
