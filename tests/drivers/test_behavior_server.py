import re
import subprocess
import sys
import threading
import urllib.request
from contextlib import closing, contextmanager

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from drivers.behavior.server import Server
from rtcore.websocket import codec
from tests.support import DATA
from tests.support.behavior import observation

PROPRIO, HEAD = "robot_r1::proprio", "robot_r1::robot_r1:zed_link:Camera:0::rgb"


@contextmanager
def serving(pilot, api_key=None):
    with closing(Server(pilot, api_key)) as server:
        threading.Thread(target=server.serve, daemon=True).start()
        yield server.port


@contextmanager
def client(port, **options):
    with connect(f"ws://127.0.0.1:{port}", max_size=None, proxy=None, **options) as socket:
        assert "model" in codec.Message(socket.recv(10))
        yield socket


def step(socket, message):
    socket.send(codec.encode(message))
    return codec.Message(socket.recv(60))


def health(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://127.0.0.1:{port}/healthz", timeout=2).read()


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"proprio": np.zeros(256)}, (23,)),
        ({}, (23,)),
        ({"rows": 1}, (1, 23)),
        ({"rows": 3}, (3, 23)),
    ],
)
def test_each_generation_gets_its_shape_and_a_reset_no_reply(pilot_for, options, shape):
    with serving(pilot_for()) as port, client(port) as socket:
        assert health(port) == b"OK\n"
        first, second = (step(socket, observation(**options))["action"] for _ in range(2))
        for _ in range(3):
            socket.send(codec.encode({"reset": True}))
        again = step(socket, observation(**options) | {"__action_chunk_size__": 5})
    assert (first.shape, first.dtype) == (shape, np.float32)
    assert np.array_equal(again["action"], first)
    assert np.array_equal(again["action_chunk"][..., :2, :], np.stack([first, second], axis=-2))


@pytest.mark.parametrize("answered", [True, False])
def test_a_reconnect_keeps_the_episode_and_takes_no_step_twice(pilot_for, answered):
    messages = [observation() | {"step": i} for i in range(30)]
    alone = pilot_for()
    with serving(pilot_for()) as port:
        with client(port) as socket:
            actions = [step(socket, message)["action"] for message in messages[: 20 + answered]][
                :20
            ]
        with client(port) as socket:
            actions += [step(socket, message)["action"] for message in messages[20:]]
    assert np.array_equal(actions, [alone.act(message) for message in messages])


def test_two_evaluators_do_not_share_an_episode(pilot_for):
    with serving(pilot_for()) as port, client(port) as first, client(port) as second:
        step(first, observation())
        step(second, observation(task=2))
        first.send(codec.encode(observation()))
        assert "another evaluator" in first.recv(10)


def spoilt(**changes):
    fields = observation() | {
        {"proprio": PROPRIO, "head": HEAD}.get(k, k): v for k, v in changes.items()
    }
    return codec.encode({key: value for key, value in fields.items() if value is not None})


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("text", "binary frame"),
        (b"\x93\x01", "MessagePack map"),
        (spoilt(proprio=np.zeros(60)), r"robot_r1::proprio has 256 .* \(60,\)"),
        (spoilt(proprio=np.full(61, np.nan)), "robot_r1::proprio must be finite"),
        (spoilt(proprio=[0.0] * 61), "robot_r1::proprio must be an encoded array"),
        (spoilt(proprio={b"__ndarray__": True, b"dtype": "O"}), "robot_r1::proprio is no well"),
        (spoilt(head=None), "zed_link"),
        (spoilt(head=np.zeros((8, 8, 4))), "zed_link.* is uint8"),
        (spoilt(task_id=np.array([50])), "task_id is 50, but the model has 0 to 49"),
        (spoilt(task_id=np.array([-1])), "task_id is -1"),
        (spoilt(task_id=None), "behavior.task"),
        (spoilt(__action_chunk_size__=0), "__action_chunk_size__"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_message_gets_an_error_that_names_the_field(pilot_for, data, reason):
    with serving(pilot_for()) as port:
        with client(port) as socket:
            socket.send(data)
            assert re.search(reason, socket.recv(10))
            with pytest.raises(ConnectionClosedError, match="1011"):
                socket.recv(10)
        with client(port) as socket:
            assert step(socket, observation())["action"].shape == (23,)


def test_a_key_is_checked_and_web_pages_are_refused(pilot_for):
    key = {"Authorization": "Api-Key sesame"}
    with serving(pilot_for(), "sesame") as port:
        assert health(port) == b"OK\n"
        for options in ({}, {"additional_headers": key, "origin": "http://127.0.0.1:1"}):
            with pytest.raises(InvalidStatus, match=r"40[13]"), client(port, **options):
                pass
        with client(port, additional_headers=key) as socket:
            assert "action" in step(socket, observation())


@contextmanager
def command(name, overrides, *more):
    settings = [o for o in overrides if "buses" not in o] + [
        f"policy.checkpoint={DATA}/pi05_behavior_tiny",
    ]
    line = [sys.executable, "-m", "rtcore", name, "configs/behavior.toml", *more]
    line += [f"--set={setting}" for setting in (*settings, "behavior.environments=2")]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_off_loopback_it_needs_a_key(overrides, monkeypatch):
    monkeypatch.delenv("RTCORE_API_KEY", raising=False)
    with command("behavior", overrides, "--set=behavior.host=0.0.0.0") as process:
        assert "RTCORE_API_KEY" in process.communicate(timeout=60)[1]
    assert process.returncode == 2


def test_the_command_gives_the_same_actions_in_process_and_through_a_remote_server(
    overrides, tmp_path
):
    def actions(*options):
        with command("behavior", overrides, "--port=0", *options) as process:
            port = next(
                m[1] for line in process.stderr if (m := re.search(r"ws://.*:(\d+):", line))
            )
            with client(port) as socket:
                return [step(socket, observation(rows=2))["action"] for _ in range(41)]

    local = actions()
    with command("serve", overrides):
        assert np.array_equal(actions("--set=behavior.remote=true"), local)
    reports = [path.read_text() for path in tmp_path.glob("*.json")]
    assert [('"steps":41' in r, '"compilations":0' in r) for r in reports] == [(True, True)] * 4
