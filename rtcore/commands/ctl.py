"""`rtcore ctl`: sends a command to a daemon. It imports little, so that `stop` is quick."""

import json
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from threading import Event, Thread

from rtcore import control_socket
from rtcore.errors import Refused

STATUS_PERIOD_S = 0.5


def main(args: Namespace) -> int:
    if args.order == "start":
        answer = _request_start(args.pid)
    else:
        answer = control_socket.ask(args.order, pid=args.pid)
    if args.json:
        print(json.dumps(answer))
    else:
        for name, value in answer.items():
            words = " | ".join(map(str, value)) or "none" if isinstance(value, list) else value
            print(f"{name:14}{words}", file=sys.stderr if name == "error" else sys.stdout)
    return int("error" in answer)


def _request_start(pid: int | None) -> control_socket.Answer:
    """Say what the start waits for. A signal cancels it, so that it does not outlive this."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    Thread(target=_report_waiting, args=(pid, done := Event()), daemon=True).start()
    try:
        return control_socket.ask("start", pid=pid)
    except KeyboardInterrupt:
        control_socket.ask("stop", pid=pid)
        raise
    finally:
        done.set()


def _report_waiting(pid: int | None, done: Event) -> None:
    reported = None
    with suppress(Refused):  # the start's own response says that the daemon has gone
        while not done.wait(STATUS_PERIOD_S):
            waiting_for = control_socket.ask("status", pid=pid).get("waiting_for")
            if waiting_for not in (reported, None):
                print(f"waiting for {waiting_for}; Ctrl-C cancels", file=sys.stderr, flush=True)
            reported = waiting_for
