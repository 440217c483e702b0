"""The operator's terminal: signals, the go, and a key press that stops the arms."""

import ctypes
import logging
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from rtcore.errors import Refused

log = logging.getLogger(__name__)

STDIN = 0
POLL_S = 0.02
MAX_UNCONFIRMED_WAIT_S = 15.0  # with --yes; cameras open and a ready server answers in this time
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PR_SET_PDEATHSIG = 1

_prctl = ctypes.CDLL(None).prctl  # found now, as it is called between fork and exec


def on_signals(handle: Callable[[int], object]) -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda received, _: handle(received))


def end_with_parent(number: signal.Signals) -> None:
    _prctl(PR_SET_PDEATHSIG, number)


def keep_running() -> None:
    """Ctrl-Z, or touching the terminal from the background, would stop the tick."""
    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)


class Keyboard:
    def __init__(self, stop: Callable[[], object]) -> None:
        self._stop = stop
        self._settings: list[int | list[bytes | int]] | None = None

    def read_confirmation(self, poll_callback: Callable[[], None]) -> None:
        """Return once the operator types go, and raise `Refused` at any other line."""
        while self._settings:  # every key is a stop by now, so only `ctl start` can confirm
            time.sleep(POLL_S)
            poll_callback()
        with suppress(termios.error):  # what was typed before the question is no answer
            termios.tcflush(STDIN, termios.TCIFLUSH)
        log.warning("the arms will move. Clear the workspace, empty the grippers, and type go")
        while not select.select([STDIN], [], [], POLL_S)[0]:
            poll_callback()
        if _typed().strip().lower() != b"go":
            raise Refused(
                "the operator did not say go (--yes skips the question, "
                f"unless the start waits for more than {MAX_UNCONFIRMED_WAIT_S:g} s)"
            )

    def enable_stop_keys(self) -> None:
        """From now on any key stops the arms, if this is a terminal's foreground job."""
        if self._settings is None and os.isatty(STDIN) and os.tcgetpgrp(STDIN) == os.getpgrp():
            self._settings = termios.tcgetattr(STDIN)
            tty.setcbreak(STDIN)
            Thread(target=self._stop_on_keys, name="keys", daemon=True).start()
            log.info("any key stops the arms")

    def close(self) -> None:
        if self._settings:
            with suppress(termios.error):
                termios.tcsetattr(STDIN, termios.TCSAFLUSH, self._settings)

    def _stop_on_keys(self) -> None:
        while _typed():
            self._stop()


def _typed() -> bytes:
    try:
        return os.read(STDIN, 64)
    except OSError:  # the terminal has gone, or this is a background job
        return b""
