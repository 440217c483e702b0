"""The operator's verdict on an episode: a slot in its file, which can be filled in at any time.

The slot is an MCAP metadata record of fixed size at the start of the file. Nothing moves when it
is overwritten, so that works alike while the file is being recorded, is closed or was cut off.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO, Literal, get_args

from mcap.writer import Writer

from rtcore.errors import Refused

Outcome = Literal["success", "failure", "void"]

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
KEY, WIDTH = "outcome", max(map(len, OUTCOMES))
LABEL = KEY.encode() + struct.pack("<I", WIDTH)  # what comes just before the value
SLOT_VALUES = {(outcome or "").ljust(WIDTH).encode(): outcome for outcome in (*OUTCOMES, None)}
HEAD_BYTES = 128
FIRST_VERSION_WITH_MARK = 4


def reserve_mark(writer: Writer) -> None:
    writer.add_metadata("mark", {KEY: " " * WIDTH})


def write_mark(path: str | Path, outcome: Outcome) -> None:
    try:
        with Path(path).open("r+b", buffering=0) as file:
            if not _seek_slot(file):
                raise Refused(
                    f"{path} has no place for a mark: its first bytes are corrupt, "
                    f"or its format version is below {FIRST_VERSION_WITH_MARK}"
                )
            file.write(outcome.ljust(WIDTH).encode())
            os.fsync(file)
    except OSError as error:
        raise Refused(f"cannot mark the episode: {error}") from error


def read_mark(path: str | Path) -> Outcome | None:
    return SLOT_VALUES.get(_read_slot(path))


def has_intact_mark(path: str | Path) -> bool:
    """Return whether the slot is blank or holds an outcome. No checksum covers it."""
    return _read_slot(path) in SLOT_VALUES


def _read_slot(path: str | Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(WIDTH) if _seek_slot(file) else b""


def _seek_slot(file: BinaryIO) -> bool:
    before, found, _ = file.read(HEAD_BYTES).partition(LABEL)
    file.seek(len(before + found))
    return bool(found)
