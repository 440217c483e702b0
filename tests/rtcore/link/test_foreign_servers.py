"""Our server, as the clients of openpi and XPolicyLab meet it."""

import pickle
import re
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import simplejpeg
from msgspec.msgpack import decode, encode
from msgspec.structs import replace
from websockets.exceptions import ConnectionClosed, ConnectionClosedError, InvalidStatus

from rtcore import wire
from rtcore.cli import main
from rtcore.errors import ConfigError
from rtcore.link.worker import MAX_PENDING
from tests.support import foreign
from tests.support.foreign import PICTURES, STATE, call, dial, infer, nd, ndarray, observation
from tests.support.links import serving, spying
from tests.support.scripted import OFFER, ramp

BASE, LEFT, RIGHT = map(ndarray, PICTURES)
YAM = {
    "observation/image": BASE,
    "observation/left_wrist": LEFT,
    "observation/right_wrist": RIGHT,
    "observation/state": ndarray(STATE),
    "prompt": "fold",
}
CHANNELS_FIRST = [ndarray(picture.transpose(2, 0, 1)) for picture in PICTURES]
ALOHA = dict(zip(("cam_high", "cam_left_wrist", "cam_right_wrist"), CHANNELS_FIRST, strict=True))
DROID = {
    "observation/exterior_image_1_left": BASE,
    "observation/wrist_image_left": ndarray((PICTURES[1] + 0.5).clip(0, 255) / 255),
    "observation/joint_position": ndarray(STATE[:7]),
    "observation/gripper_position": {b"__npgeneric__": True, b"data": 7 / 16, b"dtype": "<f4"},
}
LIBERO = {
    "observation/image": BASE,
    "observation/wrist_image": LEFT,
    "observation/state": ndarray(STATE[:8]),
}
PICKLED = {b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"data": pickle.dumps([0.0] * 6)}


@pytest.fixture
def client(configure):
    @contextmanager
    def open_client(protocol, answer, *overrides):
        config = configure(f"policy.endpoint={protocol}://127.0.0.1:0", *overrides)
        with serving(answer, config) as served, dial(served) as socket:
            socket.served = served
            if protocol == "openpi":
                assert isinstance(decode(socket.recv(10)), dict)
            yield socket

    return open_client


def offering(**changes):
    return lambda m: replace(OFFER, **changes) if isinstance(m, wire.Hello) else ramp()(m)


@pytest.mark.parametrize(
    ("robot", "message", "offered", "sent", "width"),
    [
        ("yam", YAM, 3, 3, 14),
        ("aloha", {"images": ALOHA, "state": ndarray(STATE)}, 3, 3, 14),
        ("aloha", {"images": {"cam_high": ALOHA["cam_high"]}, "state": ndarray(STATE)}, 3, 1, 14),
        ("droid", DROID, 2, 2, 8),
        ("libero", LIBERO, 2, 2, 8),
    ],
    ids=["yam", "aloha", "aloha without wrists", "droid", "libero"],
)
def test_each_robots_observation_reaches_the_policy(client, robot, message, offered, sent, width):
    answer, requests, replies = spying(offering(cameras=OFFER.cameras[:offered]))
    with client("openpi", answer, f"policy.robot={robot}", "run.prompt=usual") as socket:
        for _ in range(2):
            socket.send(encode(message))
            reply = decode(socket.recv(10))
    assert [request.number for request in requests] == [0, 1]
    assert requests[1].prompt == message.get("prompt", "usual")
    assert requests[1].state == list(STATE[:width])
    assert tuple(requests[1].images) == OFFER.cameras[:sent]
    assert np.array_equal(
        [image.pixels() for image in requests[1].images.values()], PICTURES[:sent]
    )
    assert reply.keys() == {"actions", "policy_timing", "server_timing"}
    assert foreign.from_ndarray(reply["actions"]).tolist() == replies[1].candidates[0]


def test_an_aloha_client_may_send_only_known_cameras(client):
    with client("openpi", ramp(), "policy.robot=aloha") as socket:
        socket.send(encode({"images": ALOHA | {"cam_low": BASE}, "state": ndarray(STATE)}))
        assert "actions" in decode(socket.recv(10))
        images = {"cam_high": BASE, "cam_wrist_left": LEFT}
        socket.send(encode({"images": images, "state": ndarray(STATE)}))
        assert "unknown camera keys ['cam_wrist_left']" in socket.recv(10)


def test_a_numpy_string_is_a_prompt(client):
    text, (answer, requests, _) = "öffne die Tür", spying(ramp())
    arrays = np.array(text), np.array([text], ">U40"), np.array(text.encode())
    scalar = {b"__npgeneric__": True, b"data": text, b"dtype": "<U13"}
    with client("openpi", answer) as socket:
        for prompt in (*map(ndarray, arrays), nd(text), scalar):
            socket.send(encode(YAM | {"prompt": prompt}))
            socket.recv(10)
    assert [request.prompt for request in requests] == [text] * 5


def test_xpolicylab_reads_either_prompt_key_and_rejects_an_unknown_camera(client):
    answer, requests, _ = spying(ramp())
    seen = observation(instructions="lift")
    del seen["instruction"]
    with client("xpolicylab", answer) as socket:
        seen["vision"]["cam_third_view"] = {}
        assert call(socket, "infer", observation=seen)[0] == "infer_result"
        seen["vision"]["cam_side"] = {}
        assert "keys ['cam_side']" in call(socket, "infer", observation=seen)[1]["message"]
    assert [request.prompt for request in requests] == ["lift"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("text", "binary frame"),
        (encode(LIBERO), "observation/left_wrist is missing"),
        (encode(YAM | {"observation/state": ndarray(STATE * np.nan)}), "non-finite.*state"),
        (encode(YAM | {"observation/state": ndarray(STATE) | {b"dtype": "|O"}}), "type of number"),
        (
            encode(YAM | {"observation/image": ndarray(np.zeros((8, 8)))}),
            "observation/image: .*RGB",
        ),
        (encode(YAM | {"prompt": 7}), "prompt"),
        (encode(YAM | {"prompt": ndarray(["fold", "lift"])}), "prompt.*exactly one element"),
        (encode(YAM | {"observation/side": BASE}), "unknown camera keys.*observation/side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_openpi_names_what_is_wrong_in_text_and_hangs_up(client, data, reason):
    with client("openpi", ramp()) as socket:
        socket.send(data)
        assert re.search(reason, socket.recv(10))
        with pytest.raises(ConnectionClosedError, match="1011"):
            socket.recv(10)
        with dial(socket.served) as again:
            again.send(encode(YAM))
            assert "actions" in [decode(again.recv(10)) for _ in range(2)][1]


@pytest.mark.parametrize(
    ("changes", "steps", "modes"),
    [
        ({}, 10, "default rtc paint aac autohorizon dvac"),
        ({}, 4, "default rtc paint aac autohorizon"),
        ({"samplers": ("plain",), "settings": {"candidates": False}}, 10, "default"),
    ],
)
def test_xpolicylab_offers_only_the_modes_that_work(client, changes, steps, modes):
    with client("xpolicylab", offering(**changes), f"policy.steps={steps}") as socket:
        kind, hello = call(socket, "hello")
        assert (kind, hello["capabilities"]["sampling_modes"]) == ("hello_ack", modes.split())
        kind, _ = call(socket, "infer", observation=observation(), sampling={"mode": "dvac"})
        assert kind == ("infer_result" if "dvac" in modes else "error")


def test_an_evaluation_of_xpolicylabs_own_goes_by_calls_and_may_send_jpeg(client):
    answer, requests, replies = spying(ramp())
    red = np.full((16, 16, 3), (250, 0, 0), np.uint8)
    jpeg = simplejpeg.encode_jpeg(red, colorspace="BGR")  # what cv2.imencode makes of it
    seen = observation(vision={name: {"color": jpeg} for name in foreign.CAMERAS})
    with client("xpolicylab", answer) as socket:
        for kind in ("prepare_case", "heartbeat", "trial_end"):
            assert call(socket, kind) == (f"{kind}_ack", {"ok": True})
        assert call(socket, "call", func_name="update_obs", obs=seen)[0] == "call_result"
        actions = call(socket, "call", func_name="get_action")[1]["result"]
        assert call(socket, "reset")[0] == "reset_result"
        assert "needs an update_obs" in call(socket, "call", func_name="get_action")[1]["message"]
        infer(socket)
    assert [request.number for request in requests] == [0, 0]
    assert requests[0].state == list(STATE)
    assert requests[0].images["base"].pixels() == pytest.approx(red, abs=4)
    assert foreign.rows_of(actions) == pytest.approx(np.array(replies[0].candidates[0]))


def test_dvac_remembers_for_one_connection_until_a_reset(client):
    calm, rising = [1.0] * 25 + [3.0] * 25, list(map(float, range(50)))
    variances = [calm, rising, rising, rising, rising, calm, rising]

    def answer(message):
        given = ramp()(message)
        return given if given is OFFER else replace(given, notes={"variance": [variances.pop(0)]})

    def rows(socket, **options):
        return infer(socket, mode="dvac", **options)["dvac"]["execution_steps"]

    with client("xpolicylab", answer) as socket, dial(socket.served) as other:
        assert rows(socket) == 50
        assert rows(other, max_execution_steps=40) == 40  # 24.5 + 2 * 14.4 is never passed
        assert rows(socket) == 5  # 2 + 2 * 1 is passed by row 5
        call(socket, "reset")
        assert rows(socket, alpha=0.0) == 25
        assert rows(socket, alpha=0.0, min_execution_steps=30) == 30
        assert rows(socket) == 50
        assert rows(socket, rolling_window_size=1) == 5


@pytest.mark.parametrize(
    ("kind", "payload", "reason"),
    [
        ("dance", {}, "message_type is one of"),
        ("call", {"func_name": "__reduce__"}, "func_name is"),
        ("infer", {"observation": observation(vision={})}, "cam_head is missing"),
        ("infer", {"observation": observation(vision={"cam_head": {"color": b"x"}})}, "JPEG"),
        ("infer", {"observation": observation(state={"left_arm_joint_state": PICKLED})}, "number"),
        ("infer", {"observation": observation(state={"left_arm_joint_state": nd([0])})}, "6 numb"),
        ("infer", {"sampling": {"mode": "bid"}}, "bid"),
        ("infer", {"sampling": {"mode": "autohorizon", "step": 2}}, "unknown field `step`"),
        ("infer", {"sampling": {"mode": "aac", "num_samples": 65}}, "num_samples"),
        ("infer", {"sampling": {"mode": "dvac", "tail_steps": 11}}, "tail_steps"),
        ("infer", {"sampling": {"mode": "dvac", "max_execution_steps": 51}}, "<= 50"),
        (
            "infer",
            {"sampling": {"mode": "paint", "action_prefix": [[0]], "delay_steps": 2}},
            "2 ro",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_xpolicylab_names_what_is_wrong_and_goes_on(client, kind, payload, reason):
    with client("xpolicylab", ramp()) as socket:
        answer, error = call(socket, kind, **{"observation": observation()} | payload)
        assert (answer, reason in error["message"]) == ("error", True), error
        assert len(infer(socket)["actions"]) == 50


def test_a_busy_model_holds_up_no_greeting_and_turns_no_client_away(client):
    finish = threading.Event()

    def answer(message):
        assert isinstance(message, wire.Hello) or finish.wait(30)
        return ramp()(message)

    with client("openpi", answer) as first, ExitStack() as stack:
        sockets = [stack.enter_context(dial(first.served)) for _ in range(2 * MAX_PENDING)]
        for socket in sockets:
            socket.recv(10)  # the greeting
            socket.send(encode(YAM))
        finish.set()
        assert all("actions" in decode(socket.recv(30)) for socket in sockets)


def test_a_prompt_may_be_bytes(client):
    answer, requests, _ = spying(ramp())
    with client("openpi", answer) as socket:
        socket.send(encode(YAM | {"prompt": b"fold"}))
        socket.recv(10)
    assert [request.prompt for request in requests] == ["fold"]


@pytest.mark.parametrize("protocol", ["openpi", "xpolicylab"])
def test_a_key_is_checked_and_web_pages_and_huge_messages_are_refused(
    configure, monkeypatch, protocol
):
    monkeypatch.setenv("RTCORE_API_KEY", "sesame")
    key = {"Authorization": "Api-Key sesame"}
    with serving(ramp(), configure(f"policy.endpoint={protocol}://127.0.0.1:0")) as served:
        for options in ({}, {"additional_headers": key, "origin": "http://127.0.0.1:1"}):
            with pytest.raises(InvalidStatus, match=r"40[13]"), dial(served, **options):
                pass
        with dial(served, additional_headers=key) as socket, pytest.raises(ConnectionClosed):
            socket.send(bytes(wire.MAX_MESSAGE_BYTES + 1))
            assert all(
                isinstance(socket.recv(10), bytes) for _ in range(2)
            )  # no text: it is unread


def test_off_loopback_a_key_is_needed_before_the_model_is_loaded(monkeypatch, caplog):
    monkeypatch.delenv("RTCORE_API_KEY", raising=False)
    settings = "--set=policy.listen=openpi://0.0.0.0:0", "--set=policy.checkpoint=nowhere"
    assert main(["serve", "configs/sim.toml", *settings]) == 2
    assert "RTCORE_API_KEY" in caplog.text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["endpoint=ws://127.0.0.1:8000"], "openpi://HOST:PORT or xpolicylab://HOST:PORT"),
        (["endpoint=openpi://127.0.0.1"], "is not openpi://HOST:PORT"),
        (["listen=xpolicylab://127.0.0.1:70000"], "is not xpolicylab://HOST:PORT"),
        (["endpoint=openpi://127.0.0.1:8000", "keys=folder"], "policy.keys is for ZeroMQ"),
    ],
)
def test_an_endpoint_that_cannot_work_is_refused(configure, settings, reason):
    with pytest.raises(ConfigError, match=reason):
        configure(*(f"policy.{setting}" for setting in settings))
