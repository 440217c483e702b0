"""Runs a command so that neither it nor anything that it starts outlives this process."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os.path import expanduser
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired

from rtcore.exit_status import describe_exit

# Its input closes however we end. A parent-death signal would miss a wrapper's own children.
WATCHDOG = "/bin/sh", "-c", "read _; kill -KILL 0"
TAIL_BYTES = 2000


def split_command(command: str) -> list[str]:
    """Accepts a program's path, which may contain spaces, or a command line in shell syntax."""
    words = [command] if Path(expanduser(command)).is_file() else shlex.split(command)  # noqa: PTH111
    if not words:
        raise ValueError("the command is empty")
    return [expanduser(words[0]), *words[1:]]  # noqa: PTH111 (pathlib would drop a leading "./")


@contextmanager
def start_child(
    command: Sequence[str],
    log: Path,
    stdin: int = DEVNULL,
    environ: Mapping[str, str] | None = None,
) -> Iterator[Popen[bytes]]:
    """Kills the child's process group on exit. Raises `OSError` if it cannot start."""
    with log.open("wb") as output, Popen(WATCHDOG, stdin=PIPE, process_group=0) as watchdog:
        group = watchdog.pid
        child = Popen(
            command, stdin=stdin, stdout=output, stderr=STDOUT, env=environ, process_group=group
        )
        try:
            yield child
        finally:
            child.kill()
            child.wait()


def run_child(command: Sequence[str], log: Path, timeout_s: float) -> str:
    """Returns how it ended, in words. Raises `OSError` if it cannot start."""
    with start_child(command, log) as child:
        try:
            return describe_exit(child.wait(timeout_s))
        except TimeoutExpired:
            return f"was stopped after {timeout_s:g} s"


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return file.read().decode(errors="replace").strip()
