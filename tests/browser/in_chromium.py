"""The page and the report in a real browser. `make browser` runs these."""

import os
import signal
import subprocess
import time
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Event, Thread
from types import SimpleNamespace
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from rtcore import cli, control_socket
from rtcore.link.server import Server
from rtcore.recording import load_episode
from tests.support import can_checker
from tests.support.browser import address_of, chromium
from tests.support.processes import result, until
from tests.support.scripted import episode, ramp

HOSTILE = '<img src=x onerror="window.injected = true"></script><b>bold</b>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails a test in which a script throws, text is taken for HTML, or another host is asked."""
    page, troubles = browser.new_page(viewport={"width": 1000, "height": 600}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: troubles.append(urlsplit(request.url).hostname))
    yield page
    print(page.locator(".banner").all_text_contents())  # shown if the test has failed
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("window.injected") is None
    assert set(troubles) <= {"127.0.0.1", None}
    page.close()


@pytest.fixture
def rig(launch, configure, tmp_path):
    """Real processes, with a policy that never stops turning a wrist unless it is made to."""
    log, ended = tmp_path / "can.log", Event()
    sim = launch("sim", f"--set=sim.can_log={log}")
    daemon = launch("run", "--daemon", "--json", "--seconds=100")
    ui = launch("ui", "--port=0")
    with closing(Server(ramp(0.03), configure().policy)) as server:
        (serving := Thread(target=server.serve, args=[ended])).start()
        try:
            until(control_socket.daemons)
            yield SimpleNamespace(log=log, sim=sim, daemon=daemon, ui=ui, url=address_of(ui))
        finally:
            ended.set()
            serving.join()


def state(page, name):
    expect(page.locator("#state")).to_have_text(name)


def travel(log, since):
    """The farthest that any arm joint's target has ranged in the CAN frames since then."""
    streams = [stream for (_, motor), stream in can_checker.streams(log).items() if motor < 7]
    return max(np.ptp(stream.target[stream.time > since]) for stream in streams)


def assert_moving(log):
    since = time.time()
    time.sleep(1)
    until(lambda: travel(log, since) > 0.01, 10)


def assert_held(log):
    time.sleep(0.7)  # to brake
    since = time.time()
    time.sleep(1)
    assert travel(log, since) == 0


def changed_share(page, act):
    """Of the 3D view's pixels."""

    def pixels():
        unmarked = "main { filter: none !important; opacity: 1 !important } #over { display: none }"
        box = page.locator("#scene").bounding_box()
        box |= {"y": box["y"] + 40, "height": box["height"] - 80}  # without the captions
        return np.asarray(Image.open(BytesIO(page.screenshot(clip=box, style=unmarked))), float)

    before = pixels()
    act()
    return (np.abs(pixels() - before).max(axis=2) > 40).mean()


def test_an_operator_runs_pauses_stops_and_marks_an_episode(rig, page):
    log = rig.log
    page.goto(rig.url)
    state(page, "off")
    page.fill("#prompt", HOSTILE)
    page.click("#set-prompt")
    expect(page.locator("#pictures img")).to_have_count(3)
    page.frame_locator("#scene").locator("canvas").first.wait_for()
    time.sleep(3)
    assert changed_share(page, lambda: time.sleep(1)) < 0.001

    def start():
        page.click("#start")
        state(page, "running")
        time.sleep(2)

    assert changed_share(page, start) > 0.01
    assert_moving(log)
    page.click("text=Pause")
    state(page, "paused")
    assert_held(log)
    page.reload()
    expect(page.locator("#prompt")).to_have_value(HOSTILE)

    page.click("text=Resume")
    state(page, "running")
    assert_moving(log)
    page.click("#stop")
    state(page, "holding")
    assert_held(log)

    page.click("text=Failure")
    expect(page.locator("[data-mark=failure]")).to_have_attribute("aria-pressed", "true")
    page.click("text=Home")
    state(page, "off")
    rig.daemon.send_signal(signal.SIGINT)
    recording = load_episode(result(rig.daemon)["episode"])
    assert (recording.mark, recording.config["run"]["prompt"]) == ("failure", HOSTILE)
    expect(page.locator("#stale")).to_contain_text("no daemon")


def test_the_demo_serves_the_page_and_waits_for_its_start(launch, page):
    demo = launch("demo", "--ui", "--json", "--set=run.max_seconds=1")
    page.goto(address_of(demo))
    state(page, "off")
    page.click("#start")
    expect(page.locator("#about")).to_contain_text(".mcap")
    demo.send_signal(signal.SIGINT)
    assert result(demo)["strategy"] == "paint"
    expect(page.locator("#stale")).to_contain_text("server has gone")


def test_the_page_shows_a_dead_server_a_waiting_start_and_the_standby(launch, page):
    demo = launch("demo", "--ui", "--set=policy.silence_s=1", "--seconds=100")
    page.goto(address_of(demo))
    state(page, "running")
    page.click("text=Pause")
    state(page, "paused")
    expect(page.locator("[data-order=reset]")).to_be_disabled()
    page.dblclick("text=Resume")
    state(page, "running")
    expect(page.locator("#failure")).to_be_hidden()

    subprocess.run(["pkill", "-KILL", f"--parent={demo.pid}", "--full", "rtcore serve"], check=True)
    state(page, "faulted")
    expect(page.locator("#faults")).to_contain_text("policy server at ipc://@rtcore-demo")
    page.click("[data-order=reset]")
    state(page, "holding")
    expect(page.locator("#faults")).to_be_hidden()

    page.click("#start")
    state(page, "waiting")
    expect(page.locator("#waiting")).to_contain_text("policy server at ipc://@rtcore-demo")
    control_socket.ask("stop")
    expect(page.locator("#failure")).to_contain_text("cancelled by stop")
    time.sleep(1)
    control_socket.ask("float")
    expect(page.locator("#failure")).to_be_hidden()


def test_the_page_says_that_the_standby_holds_the_arms(rig, page):
    page.goto(rig.url)
    page.click("#start")
    state(page, "running")
    rig.daemon.kill()
    expect(page.locator("#faults")).to_contain_text("standby holds the arms under torque")
    assert_held(rig.log)
    rig.sim.kill()
    expect(page.locator("#faults")).to_be_hidden()


def test_a_foreign_page_moves_nothing_and_a_frozen_server_stops_nothing(rig, page, tmp_path):
    log, url, ui, sim = rig.log, rig.url, rig.ui, rig.sim
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as foreign:
        Thread(target=foreign.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{foreign.server_port}/")
        foreign.shutdown()
    order = """url => new Promise((done) => {
        const socket = new WebSocket(url.replace("http", "ws") + "socket");
        socket.onopen = () => socket.send('{"type": "look", "wish": {}}');
        socket.onmessage = ({ data }) => {
            socket.onmessage = null;
            const { stamp } = JSON.parse(data);
            socket.send(JSON.stringify({ type: "order", order: "start", stamp }));
            done("sent");
        };
        socket.onerror = () => done("refused");
    })"""
    assert page.evaluate(order, url) == "refused"  # although it has the token
    assert control_socket.ask("status")["state"] == "off"
    page.goto(url)
    assert page.evaluate(order, url) == "sent"
    state(page, "running")

    os.kill(ui.pid, signal.SIGSTOP)
    expect(page.locator("body")).to_contain_class("stale")
    assert_moving(log)
    os.kill(ui.pid, signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()

    page.set_viewport_size({"width": 600, "height": 400})
    expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Escape")
    state(page, "holding")
    assert_held(log)

    os.kill(sim.pid, signal.SIGSTOP)  # the motors fall silent
    state(page, "faulted")
    expect(page.locator("#faults")).to_contain_text("press Reset")


@pytest.fixture
def recorded(configure):
    return episode(configure(f"run.prompt={HOSTILE}"), ramp(), 2).summary.episode


def test_a_replay_scrubs_and_exports(recorded, launch, page):
    page.goto(address_of(launch("replay", recorded, "--port=0")))
    expect(page.locator("#about")).to_contain_text(HOSTILE)
    expect(page.locator("#stop")).to_be_hidden()
    loaded = load_episode(recorded)

    def scrub():
        page.fill("#scrubber", f"{round(loaded.driving[0][0] + 1 - loaded.start_s)}")
        state(page, "running")
        time.sleep(2)

    time.sleep(3)
    assert changed_share(page, scrub) > 0.01
    expect(page.locator("#pictures img")).to_have_count(3)
    with page.expect_download() as download:
        page.click("text=Export MP4")
    with av.open(download.value.path()) as container:
        assert container.duration / 1e6 == pytest.approx(loaded.end_s - loaded.start_s, abs=0.1)


def test_a_report_works_offline_and_zooms_to_a_finding(recorded, page, tmp_path):
    assert cli.main(["report", recorded, f"--output={tmp_path}/report.html"]) == 0
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#findings h3")).to_contain_text(HOSTILE)
    expect(page.locator("canvas")).to_have_count(20)
    page.locator("#findings a").first.click()
    expect(page.locator("#timing0 .key", has_text="period error")).to_have_text("period error 0")
