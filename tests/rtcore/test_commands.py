"""The real processes, on the wall clock."""

import signal
import subprocess
import sys
import tomllib

import pytest

from rtcore import records
from rtcore.episode import read_episode
from tests.support import ROOT, can_checker
from tests.support.processes import ctl, result, until_state, wait_for

SUMMARY_KEYS = {
    "strategy", "success", "episode", "ticks", "missed_ticks", "period_error_us", "tick_us",
    "latency_ms", "chunks", "underruns", "limited_ticks", "faults",
}  # fmt: skip


def test_version_is_the_projects():
    expected = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    output = subprocess.check_output([sys.executable, "-m", "rtcore", "--version"], text=True)
    assert output == f"rtcore {expected}\n"


def test_the_demo_puts_the_ball_in_the_box_within_every_limit(launch, tmp_path):
    summary = result(launch("demo", "--json", "--set=sim.can_log=can.log"))
    assert summary.keys() >= SUMMARY_KEYS
    assert (summary["success"], summary["faults"]) == (True, [])
    assert summary["chunks"]["conditioned"] > 0
    assert can_checker.violations(tmp_path / "can.log") == []


def test_a_sampler_and_a_schedule_from_outside_the_package(launch, monkeypatch):
    examples = ROOT / "examples"
    assert len((examples / "own_strategy.py").read_text().splitlines()) < 50
    monkeypatch.setenv("PYTHONPATH", str(examples))
    own = "name=async", "sampler=own_strategy:Nudge", "schedule=own_strategy:Eager"
    options = (f"--set=strategy.{setting}" for setting in (*own, "options.strength=8"))
    summary = result(launch("demo", "--json", "--seconds=4", *options))
    assert (summary["faults"], summary["compilations"]) == ([], 0)
    assert summary["chunks"]["conditioned"] > 0
    requests = [r for r in read_episode(summary["episode"]) if isinstance(r, records.Request)]
    assert requests[1].request.sampler.options == {"strength": 8, "delay": requests[1].delay_rows}
    assert min(r.executed_rows - r.delay_rows for r in requests[1:]) == 2


def test_ctrl_c_parks_the_arms_and_saves_the_episode(launch):
    demo = launch("demo", "--json", "--seconds=100")
    wait_for(demo, "running paint")
    demo.send_signal(signal.SIGINT)
    events = [r for r in read_episode(result(demo)["episode"]) if isinstance(r, records.Event)]
    assert events[-1].name == "off"


def test_a_demo_whose_server_cannot_start_exits_with_2(launch):
    demo = launch("demo", "--set=policy.checkpoint=nowhere")
    assert "policy.checkpoint" in demo.communicate(timeout=60)[1]
    assert demo.returncode == 2


def test_jog_moves_one_joint_and_reports(launch, tmp_path):
    wait_for(launch("sim", "--set=sim.can_log=can.log"), "simulating")
    report = result(launch("jog", "--joint=right_joint1", "--by=-0.2", "--json"))
    assert report["moved"] == pytest.approx(-0.2, abs=0.02)
    assert 0 < report["tracking_error"]["max"] < 0.05
    assert report["round_trip_ms"]["p50"] > 0
    for motor, stream in can_checker.streams(tmp_path / "can.log").items():
        assert stream.target.max() - stream.target.min() < 0.03 or motor == ("can_right", 1)


def test_check_lists_each_finding_with_its_remedy_and_commands_nothing(launch, tmp_path):
    wait_for(launch("sim", "--set=sim.can_log=can.log"), "simulating")
    report = result(launch("check", "--json", "--set=run.wait_seconds=1"), status=1)
    failed = [finding for finding in report["findings"] if finding["level"] == "failed"]
    assert [(finding["subject"], bool(finding["remedy"])) for finding in failed] == [
        ("policy", True)
    ]
    wait_for(launch("serve"), "ready")
    subjects = {finding["subject"] for finding in result(launch("check", "--json"))["findings"]}
    assert subjects >= {"real time", "jitter", "disk", "policy", "cameras", "delay", "pose"}
    assert " 00" not in (tmp_path / "can.log").read_text()  # only questions, which go to 7FF


def test_a_waiting_start_outlasts_a_check_but_not_its_client(launch, configure, tmp_path):
    wait_for(launch("sim", "--set=sim.can_log=can.log"), "simulating")
    launch("run", "--daemon")
    until_state("off")
    client = launch("ctl", "start")
    wait_for(client, f"waiting for the policy server at {configure().policy.endpoint}")
    findings = result(launch("check", "--json", "--set=run.wait_seconds=1"), status=1)["findings"]
    assert {"arms": "ok"}.items() <= {f["subject"]: f["level"] for f in findings}.items()
    assert ctl("status")["state"] == "waiting"
    client.send_signal(signal.SIGHUP)
    assert (client.wait(10), ctl("status")["state"]) == (130, "off")
    assert "FFFFFFFFFFFFFFFC" not in (tmp_path / "can.log").read_text()


def test_rung_6_probe_measures_the_running_server(launch):
    launch("serve", "--set=policy.extra_delay_ms=450")
    report = result(launch("probe", "--json"))
    assert min(report["first_call_ms"], report["latency_ms"]["p50"]) > 450
    assert report["peak_memory_mb"] > 0
    assert (report["evaluations"], report["feasible"]) == (30, False)


def test_physical_arms_refuse_the_shipped_policy_and_every_finding_is_listed(launch):
    launch("serve")
    launch("sim")
    daemon = launch(
        "run",
        "--yes",
        "--set=run.wait_seconds=30",
        "--set=robot.buses={left = 'can_none0', right = 'can_none1'}",
    )
    errors = daemon.communicate(timeout=120)[1]
    for finding in ("trained in the simulator", "simulator's pictures", "can_none0", "can_none1"):
        assert finding in errors
    assert daemon.returncode == 1


def test_the_robot_side_needs_neither_jax_nor_mujoco():
    code = "import rtcore.commands.run, rtcore.commands.probe, drivers.yam.robot, sys\n"
    code += "print({'jax', 'mujoco', 'policy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
