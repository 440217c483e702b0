"""A BEHAVIOR policy behind a server."""

from contextlib import closing
from threading import Event

import pytest
from msgspec.structs import replace

from rtcore import wire
from rtcore.behavior import RemotePolicy
from rtcore.errors import Fault
from tests.support.links import REQUEST, serving
from tests.support.scripted import OFFER


def test_one_handshake_serves_every_query_and_a_late_answer_is_never_taken(configure):
    hellos, released = [], Event()

    def answer(message):
        if isinstance(message, wire.Hello):
            return hellos.append(message) or OFFER
        assert message.seed or released.wait(60)
        return wire.Reply(message.number, [[[message.seed]]], {})

    def ask(seed):
        return remote.ask_all([replace(REQUEST, seed=seed)])[0].candidates[0][0][0]

    with (
        serving(answer, configure("run.wait_seconds=2")) as config,
        closing(RemotePolicy(config)) as remote,
    ):
        assert (remote.await_offer(), ask(1)) == (OFFER, 1)
        hellos.clear()
        assert (ask(2), ask(3), hellos) == (2, 3, [])
        with pytest.raises(Fault, match="no reply"):
            ask(0)
        released.set()
        assert ask(4) == 4
