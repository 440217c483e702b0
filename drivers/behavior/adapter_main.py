"""The script that OmniGibson's interpreter runs: it serves calls to one `Adapter`.

Its standard input is a socket. A request is `(method, arguments)`, and a response is
`(status, value)`. Standard output and error are a log, so the simulator may print anything.
"""

import os
import socket
import sys
import traceback
from io import BufferedIOBase
from pathlib import Path
from types import ModuleType


def register_packages() -> None:
    """Makes rtcore's modules importable without adding their parent directory to `sys.path`.

    That directory may be a site-packages with NumPy 2, built for another version of Python.
    """
    script_directory = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != script_directory]
    for name in "drivers", "rtcore":
        package = sys.modules[name] = ModuleType(name)
        package.__path__ = [str(script_directory.parents[1] / name)]


def open_connection() -> BufferedIOBase:
    """Moves the socket off standard input, where a prompt of the simulator would read it."""
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection.makefile("rwb")


def serve_requests(stream: BufferedIOBase) -> None:
    """Returns when rtcore closes the connection. The first request constructs the adapter."""
    from drivers.behavior.adapter import Adapter
    from drivers.behavior.protocol import read_message, write_message
    from rtcore.errors import ConfigError

    adapter = None
    write_message(stream, ("ok", None))
    while True:
        try:
            method, arguments = read_message(stream)
        except EOFError:
            break
        try:
            if adapter is None:
                adapter, value = Adapter(*arguments), None
            else:
                value = getattr(adapter, method)(*arguments)
            write_message(stream, ("ok", value))
        except ConfigError as error:
            write_message(stream, ("config_error", str(error)))
        except Exception:
            write_message(stream, ("exception", traceback.format_exc()))
    if adapter is not None:
        adapter.__exit__(None, None, None)


if __name__ == "__main__":
    register_packages()
    serve_requests(open_connection())
