"""The report of an hour-long episode, and the tick's jitter while a browser shows the page."""

# ruff: noqa: F811 (the fixtures that are imported)

import subprocess
import time
from itertools import count

import pytest
from msgspec.structs import replace

from bench.processes import RTCORE, busy_cores
from rtcore import records
from rtcore.control_socket import ask, daemons
from rtcore.episode import read_episode
from rtcore.episode.recorder import Recorder
from tests.conftest import launch, overrides, private_control_sockets  # noqa: F401
from tests.support.browser import address_of, chromium
from tests.support.processes import result, until

SECONDS = 30


def lengthen(source, path, seconds):
    """Repeats what a real episode recorded while its policy drove."""
    header, *found = read_episode(source)
    events = {r.name: r for r in found if isinstance(r, records.Event)}
    first_s, last_s = events["running"].time_s, events["finished"].time_s
    lap = [r for r in found if first_s <= r.time_s < last_s and not isinstance(r, records.Event)]
    lap_s = round(last_s - first_s, 2)
    recorder = Recorder(path, header)
    recorder.add(events["running"])
    for laps in count():
        for record in lap:
            if record.time_s + laps * lap_s > first_s + seconds:
                recorder.close()
                recorder.check()
                return
            recorder.add(later(record, laps * lap_s, laps * 1000))


def later(record, seconds, numbers):
    times = ("time_s", "start_s", "spent_s", "feedback_time_s")
    changes = {n: getattr(record, n) + seconds for n in times if getattr(record, n, None)}
    if getattr(record, "plan", 0):
        changes["plan"] = record.plan + numbers
    if isinstance(record, records.Chunk):
        changes["number"] = record.number + numbers
    if isinstance(record, records.Request):
        changes["request"] = replace(record.request, number=record.request.number + numbers)
    return replace(record, **changes)


def test_the_report_of_an_hour(benchmark, report, launch, tmp_path):
    hour, html = tmp_path / "hour.mcap", tmp_path / "hour.html"
    lengthen(result(launch("demo", "--json", f"--seconds={SECONDS}"))["episode"], hour, 3600)

    def write():
        began = time.perf_counter()
        subprocess.run([*RTCORE, "report", hour, "--output", html], check=True)
        return time.perf_counter() - began

    seconds = benchmark.pedantic(write)
    report("episode (MB)", round(hour.stat().st_size / 1e6))
    report("report (s, MB)", (round(seconds, 1), round(html.stat().st_size / 1e6, 1)))
    hour.unlink()
    assert "drove for 3600." in html.read_text()
    assert seconds < 10
    assert html.stat().st_size < 10e6


@pytest.fixture
def load():
    """An idle core wakes late by an amount that is the host's, and differs from run to run."""
    with busy_cores("nice"):
        yield


def test_jitter_with_the_page_open(benchmark, report, launch, load):
    """One daemon runs both episodes. The browser draws in software, on the same cores."""
    pytest.importorskip("playwright", reason="`make browser` sets it up")

    def episode():
        for order, ending in (("start", "holding"), ("home", "off")):
            assert "error" not in ask(order)
            while ask("status")["state"] not in (ending, "faulted"):
                time.sleep(1)
        return ask("summary")["summary"]

    def measure():
        launch("sim"), launch("serve"), launch("run", "--daemon", f"--seconds={SECONDS}")
        until(daemons)
        closed = episode()
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(address_of(launch("ui", "--port=0")))
            page.frame_locator("#scene").locator("canvas").first.wait_for(timeout=120_000)
            time.sleep(5)  # for its shaders
            shown = episode()
            page.wait_for_selector("body:not(.stale) #state.off")
        return closed, shown

    closed, shown = benchmark.pedantic(measure)
    for name in ("period_error_us", "missed_ticks", "latency_ms", "chunks"):
        report(f"{name}, without and with the page", (closed[name], shown[name]))
    assert shown["faults"] == []
    assert shown["period_error_us"]["p99"] <= closed["period_error_us"]["p99"] + 2
