"""Output files and directories that appear complete or not at all."""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from threading import current_thread, main_thread

from rtcore.errors import ConfigError

# Its standard input closes when the parent is done or dies, by whatever signal.
CLEANUP_COMMAND = ("/bin/sh", "-c", 'read line; rm -rf -- "$0"')


@contextmanager
def stage_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or directory, and rename it to `path`.

    After an exception, `path` is unchanged. A symbolic link at `path` is followed.
    """
    path = Path(os.path.realpath(path))
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise OSError(f"{path} is not a regular file or a directory")
    with TemporaryDirectory(".partial", f".{path.name[:32]}.", path.parent) as directory:
        yield (staged_path := Path(directory, "output"))
        for entry in Path(directory).rglob("*"):
            _sync_to_disk(entry)  # or a power loss could leave `path` empty
        if path.exists():
            shutil.copymode(path, staged_path)
        staged_path.replace(path)


@contextmanager
def stage_command_output(option: str, path: Path) -> Iterator[Path]:
    """As `stage_output`, for the `path` that a command's `option` names.

    The temporary files are also removed if a signal ends the process, SIGKILL included.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _exit_on_signals(), ExitStack() as cleanup, stage_output(path) as staged_path:
            command = [*CLEANUP_COMMAND, str(staged_path.parent)]
            cleanup.enter_context(Popen(command, stdin=PIPE, start_new_session=True))
            yield staged_path
    except OSError as error:
        raise ConfigError(f"{option}: cannot write {path}: {error}") from error


@contextmanager
def stage_command_directory(option: str, path: Path) -> Iterator[Path]:
    """As `stage_command_output`, but yield an empty directory. `path` must be new or empty."""
    with stage_command_output(option, path) as directory:
        if path.exists() and any(path.iterdir()):
            raise ConfigError(f"{option}: {path} already holds files; name a new directory")
        if path.resolve().is_mount():  # the rename would fail, after all the work is done
            raise ConfigError(f"{option}: {path} is a mount point; name a directory inside it")
        directory.mkdir()
        yield directory


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, unless they are handled or ignored already."""
    with ExitStack() as handlers:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if current_thread() is main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
