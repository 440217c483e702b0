"""`rtcore behavior`: the server that the BEHAVIOR-1K evaluator drives, until it is signalled."""

import logging
from argparse import Namespace
from contextlib import closing
from threading import Event, Thread

from drivers.behavior.server import Server
from rtcore.behavior import open_pilot
from rtcore.config import Config
from rtcore.terminal import on_signals
from rtcore.websocket.key import key_to_listen

log = logging.getLogger(__name__)


def main(config: Config, args: Namespace) -> int:
    host = config.behavior.host
    api_key = key_to_listen(host)
    with (
        open_pilot(config, args.random_weights) as pilot,
        closing(Server(pilot, api_key)) as server,
    ):
        stop = Event()
        on_signals(lambda _: stop.set())
        Thread(target=server.serve, name="accept", daemon=True).start()
        log.info("ready at ws://%s:%d: %s", host, server.port, pilot.offer.runtime)
        stop.wait()
    return 0
