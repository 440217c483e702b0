"""Our servers on a thread, and links to them."""

import threading
from contextlib import closing, contextmanager

import numpy as np
from msgspec.structs import replace

from rtcore import wire
from rtcore.link.handshake import handshake
from rtcore.link.protocols import connect, listen
from rtcore.robot import make_robot

IMAGE = wire.Image.of(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8))
IMAGES = dict.fromkeys(("base", "left_wrist", "right_wrist"), IMAGE)
REQUEST = wire.Request(3, "", 60, 0, "fold", [0.1] * 14, IMAGES)


def at(endpoint, config):
    return replace(config, policy=replace(config.policy, endpoint=endpoint))


@contextmanager
def serving(answer, config):
    """Yields the configuration, with the port that the server was given."""
    stop = threading.Event()
    with closing(listen(answer, config)) as server:
        thread = threading.Thread(target=server.serve, args=[stop])
        thread.start()
        try:
            yield at(server.endpoint, config)
        finally:
            stop.set()
            thread.join()


@contextmanager
def linked(config):
    with closing(connect(config.policy)) as link:
        yield link, handshake(config, make_robot(config), link)


@contextmanager
def connected(answer, config):
    with serving(answer, config) as served, linked(served) as both:
        yield both


def answer_to(link):
    while isinstance(answer := link.receive(60), wire.Offer):
        pass
    return answer


def ask(link, offer, **fields):
    link.send(replace(REQUEST, model=offer.model.fingerprint, **fields))
    return answer_to(link)


def spying(answer):
    """The same answerer, and lists that fill with its requests and replies."""
    requests, replies = [], []

    def spy(message):
        given = answer(message)
        if isinstance(message, wire.Request):
            requests.append(message)
            replies.append(given)
        return given

    return spy, requests, replies
