import json
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from rtcore import cli
from rtcore.config_file import load_config
from rtcore.episode.mark import write_mark
from rtcore.recording import load_episode
from rtcore.web.charts import MOST_POINTS, Charts
from rtcore.web.findings import remarks
from tests.support import DATA
from tests.support.behavior import observation, scripted_pilot
from tests.support.scripted import answering, episode, play, ramp, running

HOSTILE = "</script></title><img src=x onerror=alert(1)> {{ 7 * 7 }}"


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.links, self.text = html, [], ""
        self.feed(html)
        self.plots = json.loads(re.search(r'id="plots">(.*?)</script>', html)[1])

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tmp_path):
    def write(*episodes):
        assert cli.main(["report", *map(str, episodes), f"--output={tmp_path}/r.html"]) == 0
        return Document((tmp_path / "r.html").read_text())

    return write


def test_a_report_explains_refusals_and_needs_nothing_else(configure, report):
    config = configure(f"run.prompt={HOSTILE}")
    path = episode(config, ramp(), 3, lambda r: 0.45 if r.number == 2 else 0.1).summary.episode
    write_mark(path, "void")
    document = report(path)
    assert re.search(r"14% of replies \(1 of 7\) were refused: latency p99 is 4\d\d", document.text)
    assert re.search(r"took 4[56]\d, and its prefix of d = 10 rows allows 333", document.text)
    assert "s = 12 allows 400" in document.text
    assert "marked it as void" in document.text
    assert HOSTILE in document.text
    assert all(link.startswith(("data:image/jpeg", "#")) for link in document.links)
    (plot,) = document.plots
    assert [line["name"] for line in plot["joints"][5]["lines"]] == [
        "reference", "command", "measured",
    ]  # fmt: skip
    assert (len(plot["joints"]), len(plot["seams"])) == (14, 6)


def test_a_jerk_is_traced_to_its_joint_and_its_chunk(configure):
    def jumping(request):
        rows = np.array(ramp()(request).candidates[0])
        rows[:, 9] += 0.1 * (request.number == 3)
        return rows

    loaded = load_episode(episode(configure(), answering(jumping), 2).summary.episode)
    sharpest = next(remark for remark in remarks(loaded) if "The sharpest" in remark.text)
    assert re.search(r"on right_joint3, \d+ ms after chunk 3 took over", sharpest.text)
    assert sharpest.time_s == pytest.approx(loaded.queries["ended_s"][3], abs=0.1)


def test_a_fault_comes_before_the_other_findings(configure):
    def script(run):
        yield from running(run)
        run.task.on_event("fault", "a cable came loose")
        yield "release"

    found = remarks(load_episode(play(configure(), script).task.episode))
    assert (found[1].level, found[1].text) == ("bad", "Fault: a cable came loose.")


def test_every_version_and_a_file_cut_off_are_compared_side_by_side(report, tmp_path):
    (tmp_path / "cut.mcap").write_bytes((DATA / "episode_v1.mcap").read_bytes()[:-5000])
    document = report(*sorted(DATA.glob("episode_v*.mcap")), tmp_path / "cut.mcap")
    assert len(document.plots) == 6
    assert document.text.count("was cut off") == 1
    assert "<code>strategy.name</code>" in document.html


def test_a_behavior_episode(report, tmp_path):
    pilot = scripted_pilot(load_config("configs/behavior.toml", [f"run.output_dir={tmp_path}"]))
    for _ in range(60):
        pilot.act(observation())
    document = report(pilot.reset()[0].summary.episode)
    assert "drove for 2.0 s" in document.text
    assert f"“{pilot.batches[0][0].prompt}”" in document.text
    assert document.plots[0]["timing"][-1]["lines"][0]["y"] == []  # it has no temperatures
    assert [chart["title"] for chart in document.plots[0]["joints"]][::22] == [
        "base_x", "right_gripper",
    ]  # fmt: skip


def test_a_long_line_keeps_its_spike_and_every_tick_around_a_chosen_time():
    loaded = load_episode(DATA / "episode_v4.mcap")
    ticks = np.zeros(100_001, loaded.ticks.dtype)
    ticks["time_s"], ticks["command"][54_321, 0] = np.arange(len(ticks)) / 100, -1
    line = Charts(replace(loaded, ticks=ticks), 0, [12.4]).joint(0).lines[1]
    assert len(line.x) < MOST_POINTS
    assert line.x[line.y.index(-1)] == 543.21
    assert sum(12 <= x < 13 for x in line.x) == 100


def test_the_base_install_writes_reports_and_names_the_extra_for_the_page(tmp_path):
    code = "import sys, rtcore.cli\n"
    code += "sys.modules.update(dict.fromkeys(['viser', 'websockets', 'PIL', 'jax', 'mujoco']))\n"
    code += "print(rtcore.cli.main(['report', *sys.argv[1:]]), rtcore.cli.main(['ui']))"
    line = [sys.executable, "-c", code, DATA / "episode_v2.mcap", f"--output={tmp_path}/r.html"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.stdout.endswith("0 2\n")
    assert "pip install 'rtcore[ui]'" in done.stderr


def test_a_report_never_overwrites_an_episode(tmp_path, caplog):
    assert cli.main(["report", str(DATA / "episode_v4.mcap"), f"--output={tmp_path}/a.mcap"]) == 2
    assert "must end in .html" in caplog.text
