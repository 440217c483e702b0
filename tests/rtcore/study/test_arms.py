"""The study for real arms, conducted by a scripted operator against the simulator."""

import json
import re
import subprocess
import sys
import time
from collections import Counter

from rtcore import control_socket
from rtcore.cli import main
from rtcore.episode.mark import read_mark
from rtcore.study.plan import Trial, load_study
from rtcore.study.sources.arms import shuffled
from tests.support.operator import conduct

STUDY = "configs/studies/arms.toml"


def launch_study(arguments, stdin):
    line = [sys.executable, "-m", "rtcore", "eval", "--json", *arguments]
    return subprocess.run(line, input=stdin, capture_output=True, text=True)


def test_the_order_is_random_and_a_layouts_trials_stay_together():
    study = load_study(STUDY)
    trials = [Trial(setting, *key) for setting in study.settings for key in study.panel]
    orders = [shuffled(trials) for _ in range(30)]
    for order in orders:
        assert [t.instance for t in order] == [t.instance for t in order[::3] for _ in range(3)]
    firsts = Counter(trial.setting.name for order in orders for trial in order[::3])
    assert min(firsts[name] for name in ("async", "rtc", "paint")) > 130  # of 600
    assert len({order[0].instance for order in orders}) > 5


def test_an_operator_is_led_blind_and_can_void_and_redo(
    launch, overrides, configure, tmp_path, capsys
):
    short = "run.max_seconds=0.5"
    server, daemon = launch("serve"), launch("run", "--daemon", f"--set={short}")
    while not control_socket.daemons():
        assert daemon.poll() is None
        time.sleep(0.1)
    keys = "config=configs/sim.toml", "panel.instances=[4]", short, *overrides
    line = [STUDY, f"--output={tmp_path / 'out'}", *(f"--set={key}" for key in keys)]
    line += ["--set=variants={paint.strategy.name = 'paint'}"]
    assert main(["eval", "--json", *line, "--set=limits.velocity=0.5"]) == 2
    assert "daemon has another limits.velocity" in capsys.readouterr().out

    paused = launch_study(line, stdin="quit\n")
    assert (paused.returncode, json.loads(paused.stdout)) == (0, {"done": 0, "trials": 2})
    assert not re.search(r"\b(paint|async)\b", paused.stderr)

    heard, output = conduct(configure(), line, void=[1], redo=[2], parks=lambda run: run == 4)
    report = json.loads(output)
    assert re.findall(r"Trial (\d) of 2: ball_in_box, layout 4", heard)[-1] == "2"
    assert {comparison["pairs"] for comparison in report["comparisons"]} == {1}
    assert [re.sub(r"\w+$", "", note) for note in report["notes"]] == [
        "the operator voided 2 of the trials of "
    ]
    assert (len(list(tmp_path.glob("*-blind-*.mcap"))), report["problems"]) == (4, [])
    assert sum(read_mark(path) == "void" for path in tmp_path.glob("*.mcap")) == 2
    assert (server.poll(), daemon.poll()) == (None, None)
    daemon.terminate()
    assert not re.search(r"\b(paint|async)\b", heard + daemon.communicate(timeout=30)[1])
