"""The page's server, without a browser. tests/browser has the rest."""

import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import numpy as np
import pytest
import viser
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from rtcore import control_socket
from rtcore.commands.ui import FIGURES
from rtcore.daemon.desk import Desk
from rtcore.errors import ConfigError
from rtcore.recording import load_episode
from rtcore.web.live import Live
from rtcore.web.moment import Wish
from rtcore.web.page import Page
from rtcore.web.playback import Playback
from tests.support import DATA
from tests.support.scripted import play, running


@pytest.fixture(scope="module")
def page():
    with closing(Page(Playback(load_episode(DATA / "episode_v2.mcap"), {}), FIGURES, 0)) as page:
        yield page


def status_of(page, path, **headers):
    with closing(HTTPConnection(urlsplit(page.url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def open_socket(url, origin):
    return connect(url.replace("http", "ws", 1), origin=origin, proxy=None)


@pytest.mark.parametrize("name", ["", "page.js", "scene/"])
def test_a_file_needs_the_token_a_loopback_name_and_no_foreign_origin(page, name):
    path = urlsplit(page.url).path + name
    assert status_of(page, path) == status_of(page, path, Host="localhost:9") == 200
    assert status_of(page, f"/{name}") == status_of(page, "/x" + path[1:]) == 403
    assert status_of(page, path, Host="rebound.example") == 403
    assert status_of(page, path, Origin="http://127.0.0.1:1") == 403


@pytest.mark.parametrize("name", ["socket", "scene"])
def test_a_socket_needs_the_token_and_our_origin(page, name):
    ours = f"http://{urlsplit(page.url).netloc}"
    for url, origin in (
        (f"{ours}/{name}", ours),
        (page.url + name, "http://127.0.0.1:1"),
        (page.url + name, "null"),
        (page.url + name, None),
    ):
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(url, origin)


def test_viser_has_no_port_of_its_own_and_shares_nothing(page, monkeypatch):
    monkeypatch.setattr(viser._viser, "ViserTunnel", None)  # making one would raise
    assert page._gate.viser.get_port() == urlsplit(page.url).port
    assert page._gate._listener.getsockname()[0] == "127.0.0.1"
    assert page._gate.viser.request_share_url() is None


def test_a_port_that_is_taken_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ConfigError, match="in use"),
    ):
        Page(Live(None), FIGURES, taken.getsockname()[1])


def test_a_replay_is_drawn_at_the_time_asked_for_and_takes_no_orders(page):
    recording = load_episode(DATA / "episode_v2.mcap")
    tick = recording.ticks[-3]
    time_s = tick["time_s"] - recording.start_s + 0.001
    with open_socket(page.url + "socket", f"http://{urlsplit(page.url).netloc}") as link:
        link.send(json.dumps({"type": "look", "wish": {"time_s": time_s}}))
        assert json.loads(link.recv())["now"] == pytest.approx(time_s)
        link.send(json.dumps({"type": "order", "order": "stop"}))
        assert "takes no orders" in json.loads(link.recv())["failure"]
    elbow = page._scene._arms[0].frames[3].wxyz
    assert 2 * np.arccos(elbow[0]) == pytest.approx(abs(tick["measured"][2]))


@pytest.mark.parametrize("path", sorted(DATA.glob("episode_v*.mcap")), ids=lambda path: path.stem)
def test_every_version_is_drawn(page, monkeypatch, path):
    monkeypatch.setattr(page, "_source", Playback(load_episode(path), {}))
    frames = [page._frame(Wish(time_s)) for time_s in (0, 99)]
    assert [(frame.drawn, frame.status.stale) for frame in frames] == [(True, None)] * 2


def test_each_arm_is_drawn_with_its_own_gripper():
    grippers = {"right": "crank_4310", "left": "linear_4310"}
    figures = FIGURES["yam"]({"buses": ["left", "right"], "gripper": grippers})
    assert [figure.parts[-1].travel for figure in figures.values()] == [0.0475, 0.0355]
    usual, bent = (figure.grasp_points(np.zeros((1, 7)))[0] for figure in figures.values())
    assert bent - usual == pytest.approx([0, 0, -0.04])


def test_nothing_moves_on_a_late_order_or_on_one_that_a_stop_overtook(page, monkeypatch):
    obeyed, stopped = [], Event()

    def obey(order, argument):
        assert order == "stop" or stopped.wait(10)
        obeyed.append(order)
        stopped.set()

    monkeypatch.setattr(page._source, "obey", obey)
    with open_socket(page.url + "socket", f"http://{urlsplit(page.url).netloc}") as link:
        for order, age_s in (("home", 6), ("start", 0), ("stop", 60)):
            stamp = time.monotonic() - age_s
            link.send(json.dumps({"type": "order", "order": order, "stamp": stamp}))
        outcomes = [json.loads(link.recv()) for _ in range(3)]
    assert "out of date" in outcomes[0]["failure"]
    assert obeyed == ["stop", "start", "stop"]


def test_a_frame_that_cannot_be_drawn_leaves_the_socket_open_for_stop(page, monkeypatch):
    monkeypatch.setattr(page._source, "moment", lambda _: 1 / 0)
    with open_socket(page.url + "socket", f"http://{urlsplit(page.url).netloc}") as link:
        link.send(json.dumps({"type": "look", "wish": {}}))
        assert "ZeroDivisionError" in json.loads(link.recv())["status"]["stale"]
        link.send(json.dumps({"type": "order", "order": "stop"}))
        assert json.loads(link.recv())["order"] == "stop"


def test_a_deeply_nested_message_is_rejected_with_the_limit(page):
    with open_socket(page.url + "socket", f"http://{urlsplit(page.url).netloc}") as link:
        link.send('{"unknown":' + "[" * 60_000)
        with pytest.raises(ConnectionClosedError, match="nesting depth exceeds the limit"):
            link.recv()


def watch(config, script):
    def serving(run):
        with control_socket.serving(Desk(config, run.daemon, run.task).answer):
            yield from script(run, live)

    live = Live(None)
    play(config, serving)
    return live


def test_the_live_view_follows_the_daemon_and_says_when_it_has_gone(config):
    def script(run, live):
        assert live.moment(Wish()).status.orders == ["start", "home", "stop", "prompt"]
        assert "does not give" in live.obey("release", None)
        yield from running(run)
        for _ in range(3):
            yield 0.2
            moment = live.moment(Wish())
        assert np.diff(moment.trace.ticks["time_s"]) == pytest.approx(0.01)
        assert np.array_equal(moment.trace.ticks["measured"][-1], run.daemon.controller.measured)
        assert moment.trace.accepted["number"].tolist() == [0, 1, 2, 3]
        assert moment.pictures[0].time_s == moment.trace.queries["time_s"][-1]
        assert (moment.status.state, moment.status.stale) == ("running", None)
        run.daemon.controller.on_ticks = lambda _: None
        yield 1
        assert "no tick for 1 s" in live.moment(Wish()).status.stale

    status = watch(config, script).moment(Wish()).status
    assert (status.state, status.orders) == ("no daemon", ["stop"])
    assert "no daemon" in status.stale


def test_a_browser_that_comes_back_knows_that_the_policy_drives(config):
    def script(run, live):
        yield "start"
        assert not live.moment(Wish()).trace.driving
        yield lambda: run.daemon.state == "running"
        yield 0.1
        run.task.feed.forget_records()  # as it does in time
        yield 7
        assert live.moment(Wish()).trace.driving

    watch(config, script)


def test_a_blind_episode_shows_nothing_of_its_strategy(config):
    def script(run, live):
        control_socket.ask("configure", {"blind": True})
        yield from running(run)
        moment = live.moment(Wish())
        assert "paint" not in repr(moment)
        assert (len(moment.trace.queries), moment.status.strategy) == (0, "blind")
        assert len(moment.trace.ticks) > 100

    watch(config, script)
