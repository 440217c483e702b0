import threading
import time
from contextlib import closing

import msgspec
import pytest
import zmq
from msgspec.structs import replace

from rtcore import wire
from rtcore.link.client import ZmqLink
from rtcore.link.handshake import handshake
from rtcore.link.worker import MAX_PENDING, Worker
from rtcore.robot import make_robot
from tests.support.links import REQUEST, answer_to, connected, serving
from tests.support.scripted import ramp


def spoilt(**fields):
    return [msgspec.msgpack.encode(msgspec.to_builtins(REQUEST, builtin_types=[bytes]) | fields)]


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        ([b""], "malformed"),
        ([b"\xc1 not msgpack"], "malformed"),
        ([b"\x81\xa1x" * 100_000], "malformed"),
        ([wire.encode(REQUEST)[:-9]], "malformed"),
        ([b"", wire.encode(REQUEST)], "one frame"),
        ([bytes(wire.MAX_MESSAGE_BYTES + 1)], "over the limit"),
        (spoilt(state=[float("nan")] * 14), "state[0]"),
        (spoilt(sampler={"type": "paint", "prefix": [[float("inf")]]}), "prefix[0][0]"),
        (spoilt(sampler={"candidates": 65}), "candidates"),
        (spoilt(images={"base": {"height": 9, "width": 9, "rgb": b"x"}}), "9x9"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_gets_a_clear_error_and_the_server_lives_on(configure, frames, reason):
    config = configure()
    with serving(ramp(), config), zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.rcvtimeo = 10_000
        socket.connect(config.policy.endpoint)
        socket.send_multipart(frames)
        assert reason in wire.decode(socket.recv(), wire.to_client).reason
        socket.send(wire.encode(REQUEST))
        assert isinstance(wire.decode(socket.recv(), wire.to_client), wire.Reply)


def test_a_non_finite_reply_or_a_crash_is_an_error_and_the_client_lives_on(configure):
    def answer(message):
        match getattr(message, "number", None):
            case 0:
                return wire.Reply(0, [[[float("nan")]]], {})
            case 1:
                raise MemoryError
        return ramp()(message)

    with connected(answer, configure()) as (link, _):
        for number in range(3):
            link.send(replace(REQUEST, number=number))
        assert "non-finite" in answer_to(link).reason
        assert "MemoryError" in answer_to(link).reason
        assert answer_to(link).number == 2


def test_the_client_reconnects_to_a_restarted_server(configure):
    config = configure("run.wait_seconds=10")
    with closing(ZmqLink(config.policy)) as link:
        for _ in range(2):
            link.send(REQUEST)  # lost: nobody is there
            with serving(ramp(), config):
                handshake(config, make_robot(config), link)
                link.send(replace(REQUEST, number=9))
                assert answer_to(link).number == 9
            time.sleep(0.1)


def test_the_queue_is_bounded_for_clients_that_need_not_wait():
    finish = threading.Event()
    with closing(Worker(lambda request: finish.wait(30) and ramp()(request), 0)) as worker:
        *taken, (refusal,) = (worker.submit(REQUEST, list) for _ in range(MAX_PENDING + 1))
        finish.set()
    assert (any(taken), refusal.reason) == (False, f"busy: {MAX_PENDING} requests are waiting")
