"""`rtcore sim`: the simulator, until it is signalled."""

from argparse import Namespace
from threading import Event

from drivers.sim.server import serve
from rtcore.config import Config
from rtcore.terminal import on_signals


def main(config: Config, args: Namespace) -> int:
    stop = Event()
    on_signals(lambda _: stop.set())
    serve(config, stop)
    return 0
