"""How `rtcore ctl` reaches a daemon: a line each way, over a socket that only its owner can use.

An order is a word, which a space and a JSON argument may follow. The answer is a JSON object.
`ctl` imports this, so it must stay quick to import.
"""

import json
import os
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from threading import Thread

from rtcore.decode_limits import check_json_limits
from rtcore.errors import ConfigError, Refused

Answer = dict[str, object]
LONGEST_ORDER = 2**16


def folder() -> Path:
    """Not under XDG_RUNTIME_DIR, which a service and a login shell do not share."""
    path = Path(os.environ.get("RTCORE_SOCKET_DIR", f"/tmp/rtcore-{os.geteuid()}"))
    path.mkdir(0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Refused(f"{path} must be a folder that only this user can open")
    return path


class _Server(ThreadingUnixStreamServer):
    daemon_threads, request_queue_size = True, socket.SOMAXCONN


@contextmanager
def serving(obey: Callable[[str, object], Answer]) -> Iterator[None]:
    class Handler(StreamRequestHandler):
        def handle(self) -> None:
            if line := self.rfile.readline(LONGEST_ORDER).decode(errors="replace").strip():
                with suppress(ConnectionError):
                    self.wfile.write(json.dumps(_answer(line, obey)).encode() + b"\n")

    path = folder() / f"{os.getpid()}.sock"
    path.unlink(missing_ok=True)
    with _Server(str(path), Handler) as server:
        path.chmod(0o600)
        Thread(target=server.serve_forever, args=[0.1], name="ctl", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink()


def _answer(line: str, obey: Callable[[str, object], Answer]) -> Answer:
    order, _, text = line.partition(" ")
    try:
        check_json_limits(text)
        argument = json.loads(text or "null")
    except ValueError as error:
        return {"error": f"an argument is JSON of under {LONGEST_ORDER} bytes: {error}"}
    return obey(order, argument)


def ask(order: str, argument: object = None, pid: int | None = None) -> Answer:
    """The answer has "error" if the order failed. Without `pid`, a stop goes to every daemon."""
    with ExitStack() as stack:
        found = daemons(pid)
        if not (chosen := [stack.enter_context(link) for link in found.values()]):
            which = "of this user" if pid is None else f"with process id {pid}"
            raise Refused(f"no daemon {which} is running; `rtcore run CONFIG --daemon` starts one")
        if len(chosen) > 1 and order != "stop":
            raise ConfigError(f"several daemons are running; give --pid one of {sorted(found)}")
        for link in chosen:
            send(link, order, argument)
        answers = [receive(link) for link in chosen]
    return next((answer for answer in answers if "error" in answer), answers[0])


def daemons(pid: int | None = None) -> dict[int, socket.socket]:
    """A connection to each of this user's daemons, or only to that one, by process id."""
    found = {}
    for path in sorted(folder().glob(f"{'*' if pid is None else pid}.sock")):
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)  # one that is frozen must not keep a stop from the rest
            connection.connect(str(path))
            connection.setblocking(True)
            found[int(path.stem)] = connection
        except OSError:
            connection.close()  # left by one that was killed, or frozen with its queue full
    return found


def send(connection: socket.socket, order: str, argument: object = None) -> None:
    line = order if argument is None else f"{order} {json.dumps(argument)}"
    with suppress(ConnectionError):  # `receive` says so
        connection.sendall(line.encode() + b"\n")


def receive(connection: socket.socket) -> Answer:
    with suppress(ConnectionError), connection.makefile("rb") as lines:
        for line in lines:
            return dict(json.loads(line))
    raise Refused("the daemon ended without an answer")
