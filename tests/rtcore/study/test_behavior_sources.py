"""BEHAVIOR's three sources, against stand-ins for the evaluator and a tiny random model."""

import json
import logging
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from drivers.behavior.session import Session
from drivers.behavior.snapshot import Snapshot
from rtcore import records, wire
from rtcore.cli import main
from rtcore.config_file import load_config, overridden, read_table, shipped
from rtcore.episode import read_episode
from rtcore.errors import ConfigError, Fault
from rtcore.lerobot.export import export
from rtcore.local_policy import shared_service
from rtcore.strategy import saved
from rtcore.strategy.stages import Belief
from rtcore.study.plan import Trial, load_study
from rtcore.study.result import Aborted, Outcome, Result
from rtcore.study.sources import evaluator, in_process, results
from rtcore.study.store import open_store
from rtcore.study.workers import run_trial
from tests.policy.test_advantage import W
from tests.policy.winner import WINNER, save
from tests.support import ROOT
from tests.support import evaluator as stand_in
from tests.support.evaluator import OTHER_TASK, TASK
from tests.support.evaluator_command import write_result
from tests.support.links import serving
from tests.support.omnigibson_python import get_python_310
from tests.support.process_exit import have_exited

STUDIES = shipped("studies/behavior")
PRINT_PID = "import os; print(os.getpid())"

pytestmark = pytest.mark.xdist_group("behavior_sources")  # they share one compiled model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The keys of a checkpoint with an advantage input and a progress head."""
    folder = save(tmp_path_factory.mktemp("staged"), W)
    return [f"policy.checkpoint={folder}", "policy.steps=2"]


@pytest.fixture
def small(model, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    panel = f'panel.tasks=["{TASK}"]', "panel.instances=[301]", "noise_floor=false"
    one_sampler = "strategy.keep_rows=0"  # compiling is most of these tests' time
    return [*model, one_sampler, *panel, "evaluator.max_steps=3"]


@pytest.fixture
def study_of(small, tmp_path):
    folder = str(tmp_path / "a=b c")  # which a command line must quote

    def load(name, *more):
        path = STUDIES / f"{name}.toml"
        interpreter = [python("3.9.3")] if read_table(path)["source"] == "evaluator" else []
        return load_study(path, [*small, *interpreter, *more], folder)

    return load


@pytest.fixture
def command(model, small, tmp_path, capsys):
    """Runs `rtcore`, whose workers ask a server here and so need not load the model."""
    endpoint = f"policy.endpoint=ipc://@rtcore-test-{uuid.uuid4()}"
    remote = [*small, endpoint, "behavior.remote=true", "policy.timeout_s=60"]
    config = load_study(STUDIES / "snap.toml", remote).baseline.config
    service = shared_service(load_config("configs/behavior.toml", model))

    def run(name, study, *more):
        line = [name, str(STUDIES / f"{study}.toml"), "--json", f"--output={tmp_path}"]
        status = main([*line, *(f"--set={setting}" for setting in (*remote, *more))])
        return status, json.loads(capsys.readouterr().out)

    with serving(service.answer, config):
        yield run


def python(*words):
    line = shlex.join([sys.executable, "-m", "tests.support.evaluator_command", *words])
    return f"evaluator.python={line}"


def last_line(folder, instance=301):
    log = folder / "evaluator" / f"{TASK}_{instance}.log"
    return json.loads(log.read_text().splitlines()[-1])


def first_trial(study, setting=None, **more):
    return Trial(setting or study.baseline, *study.panel[0], **more)


@pytest.mark.parametrize("path", sorted(STUDIES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_study_passes_its_check(path):
    study = load_study(path)
    study.source.module.check(study)
    assert len(study.panel) == 50 * 4


def test_eval_on_two_gpus_names_a_crashed_evaluator_and_takes_no_stale_result(command, tmp_path):
    stale = tmp_path / "baseline/evaluator" / f"{TASK}_303/json"
    write_result(stale, "3.9.3", TASK, 303, q=1, steps=9)
    troubled = python("3.9.3", "301=crash_at_exit", "303=crash")
    status, report = command(
        "eval", "render", troubled, "panel.instances=[301, 303]", "evaluator.gpus=[3, 5]"
    )
    assert (status, report["crashes"], len(report["problems"])) == (1, [], 2)
    for words in f"{TASK}_303.json", "no result files", "CUDA error: out of memory":
        assert words in report["problems"][0]
    assert {c["pairs"] for c in report["comparisons"] if c["metric"] == "q"} == {1}
    seen = [last_line(tmp_path / name) for name in ("baseline", "direct render")]
    assert [line["render"] for line in seen] == ["full", "direct"]
    crashed = [last_line(tmp_path / name, 303) for name in ("baseline", "direct render")]
    assert {line["gpu"] for line in seen + crashed} == {"3", "5"}
    result = json.loads((tmp_path / "baseline" / f"{TASK}_301.json").read_text())
    assert result["metrics"]["steps"] == 4 and result["metrics"]["evaluations"] == 2
    assert result["model"] and not [*tmp_path.rglob("*.mcap")]


def test_guidance_changes_the_actions_through_the_server_and_the_same_trial_repeats(study_of):
    study = study_of("guidance", "baseline.render=direct")

    def actions(setting):
        evaluator.run(study, first_trial(study, setting))
        return last_line(study.folder / setting.name)["actions"]

    assert actions(study.baseline) == actions(study.baseline) != actions(study.variants[0])


def test_the_command_line_of_2025_counts_instances_from_0(study_of):
    old = python("2025"), "evaluator.generation=2025", "evaluator.mode=train"
    study = study_of("snap", *old, "panel.instances=[2]", "record=true")
    result = evaluator.run(study, first_trial(study)).result
    assert (result.instance, result.metrics["steps"]) == (2, 4)
    assert [path.name for path in study.folder.rglob("metrics/*")] == [f"{TASK}_256_0.json"]
    assert last_line(study.folder / "baseline", 2).items() >= {
        ("mode", "train"),
        ("render", "full"),
    }
    events = [r.name for r in read_episode(Path(result.episode)) if isinstance(r, records.Event)]
    assert events[-1] == "finished"


@pytest.mark.parametrize("is_bad_chunk", [True, False])
def test_under_the_evaluator_only_a_bad_chunk_counts_as_a_crash(
    study_of, monkeypatch, is_bad_chunk
):
    hear, error = Session.hear, wire.Error(0, "injected error", bad_chunk=is_bad_chunk)
    monkeypatch.setattr(Session, "hear", lambda session, _: hear(session, error))
    monkeypatch.setattr(logging.getLogger("rtcore.exchange"), "disabled", False)  # restored later
    study = study_of("snap")
    outcome = run_trial(study, first_trial(study))
    if is_bad_chunk:
        assert outcome.result.metrics == {"q": 0, "success": 0}
        assert "injected error" in outcome.result.crash
    else:
        assert isinstance(outcome, Aborted) and "injected error" in str(outcome)


def test_an_evaluator_that_takes_too_long_is_stopped(study_of):
    study = study_of("snap", "evaluator.timeout_s=0.01")
    with pytest.raises(Fault, match=r"was stopped after 0\.01 s"):
        evaluator.run(study, first_trial(study))


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_that_the_evaluator_started_outlives_the_trial_or_the_worker(tmp_path, killed):
    script, log = "sleep 60 & echo $$ $!" + "; wait" * killed, tmp_path / "log"
    code = (
        "from pathlib import Path; from drivers.behavior.child import run_child; "
        f"run_child(['sh', '-c', {script!r}], Path({str(log)!r}), 60); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stdin=subprocess.PIPE) as worker:
        while not (log.exists() and log.read_text()) and worker.poll() is None:
            time.sleep(0.02)
        if killed:
            worker.kill()
        assert len(pids := log.read_text().split()) == 2 and have_exited(pids)
        worker.kill()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("panel.instances=[0]", "has 0, and those of public_test in 2026 are 301 to 320"),
        ("policy.extra_delay_ms=9000", "baseline: policy.extra_delay_ms"),
        ("evaluator.python=/no/such/python", "evaluator.python .* No such file"),
        (python("2025"), r"(?s)cannot import omnigibson.eval.eval.*ModuleNotFoundError"),
        ('panel.tasks=["turning_on_radios"]', "the evaluator has no turning_on_radios"),
        (f'panel.tasks=["{TASK}", "a_task_of_2026"]', "a_task_of_2026: .* the model has 0 to 49"),
    ],
    ids=["instance", "delay", "python", "generation", "task", "model's task"],
)
def test_what_would_crash_every_time_stops_the_study(study_of, change, reason):
    study = study_of("snap", change)
    with pytest.raises(ConfigError, match=reason):
        evaluator.check(study)
        evaluator.run(study, first_trial(study))


@pytest.mark.parametrize("has_child", [False, True])
def test_collect_restarts_failures_in_its_workers(command, tmp_path, monkeypatch, has_child):
    stand_in.write_package(tmp_path, "2025" if has_child else "3.9.3", extra_code=PRINT_PID)
    if has_child:
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    else:
        monkeypatch.syspath_prepend(tmp_path)
    interpreter = [f"behavior.python={get_python_310()}"] if has_child else []
    often = "restarts.every_steps=5", "restarts.drop=1e-9", "collect.promising=0"
    small = "panel.instances=[2, 3]", "evaluator.max_steps=85", "baseline.render=direct"
    status, report = command("collect", "planner", *often, *small, *interpreter)
    assert status == 0 and report["collection"]
    restarted = [json.loads(path.read_text()) for path in tmp_path.glob(f"restart/{TASK}*.json")]
    assert [result["instance"] for result in restarted] == [2]  # the other succeeded
    exported = export([Path(restarted[0]["episode"])], tmp_path / "dataset", "v3.0")
    assert (exported.frames, exported.repeated_pictures) == (restarted[0]["metrics"]["steps"], 0)
    pids = [int(path.read_text()) for path in tmp_path.glob("*/evaluator/*.log")]
    assert bool(pids) == has_child and have_exited(pids)


@pytest.fixture
def load_child_study(study_of, tmp_path, monkeypatch):
    """Returns a loader of studies whose trials run here, with the stand-in in Python 3.10."""

    def load(generation, *overrides, extra_code=""):
        stand_in.write_package(tmp_path, generation, extra_code=extra_code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        interpreter = f"behavior.python={get_python_310()}"
        return study_of("restore_fidelity", interpreter, "baseline.render=direct", *overrides)

    monkeypatch.setattr(logging.getLogger("rtcore.exchange"), "disabled", False)  # see run_trial
    yield load
    while in_process._environments:
        in_process._environments.popitem()[1].__exit__()


@pytest.mark.parametrize("generation", ["2025", "3.9.3"])
def test_a_restart_in_a_child_may_use_another_checkpoint(load_child_study, generation):
    study = load_child_study(generation, "evaluator.max_steps=50")
    first = in_process.run(study, first_trial(study, keeps_snapshots=True))
    config = overridden(study.baseline.config, [f"policy.checkpoint={WINNER}"])
    setting, snapshot = replace(study.baseline, config=config), first.snapshots["at_last_progress"]
    second = in_process.run(study, first_trial(study, setting, snapshot=snapshot)).result
    assert first.result.model and second.model not in (None, first.result.model)
    # The stand-in's last literal comes true in step 45, and it times out in step 51.
    assert (first.result.metrics["steps"], second.metrics["steps"]) == (51, 51 - 45)
    assert (second.metrics["q"], second.metrics["q_earned"]) == (2 / 4, 0)


def test_a_crashed_child_is_replaced_and_its_trial_retried_once(load_child_study, tmp_path):
    crash_in_first_three_processes = f"""
import os
with open({str(tmp_path / "starts")!r}, "a") as file:
    file.write("x")
    if file.tell() <= 3:
        stand_in.Timetable.play = lambda *_: (print("out of memory"), os._exit(1))
"""
    study = load_child_study("3.9.3", extra_code=crash_in_first_three_processes)
    crashed, retried, reused = (run_trial(study, first_trial(study)) for _ in range(3))
    assert isinstance(crashed, Aborted)
    assert "exited with 1" in str(crashed) and "out of memory" in str(crashed)
    assert (retried.result.metrics["steps"], reused.result.crash) == (4, None)
    assert (tmp_path / "starts").read_text() == "xxxx"


def test_a_study_resumes_with_another_interpreter(study_of):
    study = study_of("restart_points")
    with open_store(study) as store:
        store.claim(study.baseline)
        store.add(first_trial(study), Outcome(Result.crashed(TASK, 301, "any result")))
    study = study_of("restart_points", "behavior.python=/opt/behavior/bin/python")
    with open_store(study) as store:
        store.claim(study.baseline)
        assert not store.to_do([first_trial(study)])


def test_the_evaluators_command_line_defaults_to_behavior_python(small, tmp_path):
    interpreter = python("3.9.3").replace("evaluator.python", "behavior.python")
    study = load_study(STUDIES / "snap.toml", [*small, interpreter], str(tmp_path))
    assert evaluator.run(study, first_trial(study)).result.metrics["steps"] == 4


@pytest.fixture
def attempt(study_of, monkeypatch):
    """Plays a trial here. Returns its outcome, and the requests that it made."""
    stand_in.install(monkeypatch, "3.9.2", stand_in.Timetable)
    options = "evaluator.max_steps=85", "record=true", "baseline.render=direct"
    study = study_of("restore_fidelity", *options)

    def play(snapshot=None, other_noise=0, **changes):
        setting = replace(study.baseline, **changes).again("any", other_noise)
        trial = first_trial(study, setting, snapshot=snapshot, keeps_snapshots=not snapshot)
        outcome = in_process.run(study, trial)
        recorded = read_episode(Path(outcome.result.episode))
        return outcome, [r.request for r in recorded if isinstance(r, records.Request)]

    yield play
    in_process._environments.clear()


def test_a_faithful_restart_goes_on_as_the_original_did_and_the_others_do_not(attempt):
    first, asked = attempt()
    assert Snapshot.decode(first.snapshots["before_last_progress"]).score.steps == 0
    assert attempt(first.snapshots["before_last_progress"])[1] == asked

    data = first.snapshots["at_last_progress"]
    snapshot = Snapshot.decode(data)
    again, faithful = attempt(data)
    assert 0 < len(faithful) < len(asked) and faithful == asked[-len(faithful) :]
    before, after = first.result.metrics, again.result.metrics
    assert snapshot.score.q > 0 and after["q_earned"] == before["q"] - snapshot.score.q
    assert after["steps"] == before["steps"] - snapshot.score.steps

    assert attempt(data, other_noise=1)[1][0].seed != faithful[0].seed
    moved = np.subtract(attempt(data, offset=(0.15, 15))[1][0].state, faithful[0].state)
    assert np.hypot(*moved[:2]) == pytest.approx(0.15, abs=1e-5)  # the toy's "base velocity"
    state = saved.encode(replace(saved.decode(snapshot.policy), belief=Belief(3)))
    staged = replace(snapshot, policy=state).encode()
    assert [attempt(staged, forget_stage=f)[1][0].stage for f in (False, True)] == [3, 0]


def test_guidance_is_refused_without_the_label_before_the_evaluator_starts(study_of):
    study = study_of("guidance", f"policy.checkpoint={WINNER}")
    with pytest.raises(ConfigError, match="no advantage input"):
        evaluator.run(study, first_trial(study, study.variants[0]))
    assert not [*study.folder.rglob("*.log")]


@pytest.fixture
def existing(tmp_path):
    """A study of two folders, one of each year, with one rollout in each."""
    text = 'source = "results"\nbaseline.results = "old"\nvariants.new.results = "new"\n'
    (tmp_path / "study.toml").write_text(text)
    write_result(tmp_path / "old/metrics", "2025", "fill_2_cups_1", 301, q=1, steps=70)
    write_result(tmp_path / "new/gpu0/json", "3.9.3", "fill_2_cups_1", 301, q=0.5, steps=90)
    return tmp_path / "study.toml"


def test_eval_reads_the_folders_of_both_years(existing, tmp_path, capsys):
    (path,) = tmp_path.glob("old/*/*.json")
    path.write_text(path.read_text(), "utf-8-sig")
    assert main(["eval", str(existing), "--json", f"--output={tmp_path / 'out'}"]) == 0
    report = json.loads(capsys.readouterr().out)
    differences = {row["metric"]: row["difference"] for row in report["comparisons"]}
    assert differences.items() >= {("q", -0.5), ("success", -1), ("steps", 20)}
    assert {row["task"] for row in report["per_task"]} <= {"fill_2_cups_1"}


def test_every_file_that_does_not_count_is_named(existing, tmp_path):
    def write(folder, instance, q=0.25, **more):
        return write_result(tmp_path / folder, "3.9.3", TASK, instance, q, 10, **more)

    for instance in range(301, 307):
        write("old", instance)
    write("new/a", 301), write("new/b", 301, q=1), write("new/a", 301, q=1, rollout=10)
    write("new/a", 302).write_text('{"q_score": {"fin')
    write("new/a", 303, q=float("nan"))
    shutil.copy(write("new/a", 304), tmp_path / f"new/a/{TASK}_305_0.json")
    (tmp_path / "new/notes.json").write_text("{}")

    found, problems = results.read(load_study(existing))
    assert [(r.instance, r.metrics["q"]) for r in found["new"][1:]] == [(301, 0.25), (304, 0.25)]
    assert len(found["baseline"]) == 7
    expected = [
        "malformed: notes.json",
        f"duplicate: b/{TASK}_301_0.json",
        f"unused: a/{TASK}_301_10.json",
        *(f"malformed: a/{TASK}_{instance}_0.json" for instance in (302, 303, 305)),
        f"missing: new has no {TASK}_306_",
    ]
    for problem, start in zip(problems, expected, strict=True):
        assert problem.replace(f"{tmp_path}/new/", "").startswith(start)


def test_a_listed_panel_decides_what_is_missing(existing, tmp_path):
    tasks = f'panel.tasks=["fill_2_cups_1", "{OTHER_TASK}"]'
    assert results.read(load_study(existing, [tasks]))[1] == [
        f"missing: no setting has any result for {OTHER_TASK}"
    ]
    found, problems = results.read(load_study(existing, ["panel.instances=[302]"]))
    assert found == {"baseline": [], "new": []} and len(problems) == 2
    shutil.rmtree(tmp_path / "new")
    with pytest.raises(ConfigError, match="new: there are no result files"):
        results.read(load_study(existing))
