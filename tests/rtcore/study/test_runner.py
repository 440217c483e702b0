"""Whole studies in the simulator."""

import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
from jax.errors import JaxRuntimeError
from msgspec.structs import replace

from policy.checkpoint import SHIPPED
from rtcore import records
from rtcore.episode import read_episode
from rtcore.episode.aborted import find_aborted_episodes
from rtcore.errors import ConfigError, Fault, Refused
from rtcore.lerobot.export import export
from rtcore.study.experience import read_experience
from rtcore.study.plan import Trial, load_study
from rtcore.study.runner import evaluate
from rtcore.study.store import Store, open_store
from rtcore.study.workers import run_trial
from tests.support import DATA
from tests.support.studies import SMALL

ONE = "panel.tasks=['ball_in_box']"
SINGLE_ROLLOUT = ONE, "panel.instances=[1]", "noise_floor=false", "variants={}"
STATISTICS = "assets/yam/norm_stats.json"


def test_runs_pair_on_instance_and_noise_and_the_second_baseline_has_other_noise(study_of, here):
    study = study_of(ONE, "variants.same.policy.steps=10", "record=true")
    report, results = evaluate(study)
    same, floor = [c for c in report.comparisons if c.setting == "same"], report.noise_floor
    assert {"q", "success", "steps", "evaluations", "refused", "jerk"} < {c.metric for c in same}
    assert not any(c.difference for c in same)
    assert next(c.difference for c in floor if c.metric == "position_jump")

    def first_request(setting, i):
        found = read_episode(results[setting][i].episode)
        return next(r.request for r in found if isinstance(r, records.Request))

    assert first_request("async", 0) == first_request("baseline", 0) != first_request("baseline", 1)
    again, base = first_request("baseline again", 0), first_request("baseline", 0)
    assert (again.images == base.images, again.seed == base.seed) == (True, False)


def test_the_response_of_a_free_chunk_is_whole_and_measuring_it_changes_nothing(study_of, here):
    study = study_of(ONE, "panel.instances=[1]", "panel.time_limit=0.2")
    trial = Trial(study.variants[0], *study.panel[0])
    measuring = study._replace(file=replace(study.file, response=True))
    without, measured = (run_trial(each, trial).result.metrics for each in (study, measuring))
    assert measured == without | {"response": pytest.approx(1)}


def test_a_study_that_is_killed_goes_on_to_the_same_numbers(study_of, here, tmp_path):
    whole = evaluate(study_of()).report
    folder = tmp_path / "killed"
    line = [sys.executable, "-m", "rtcore", "eval", tmp_path / "study.toml", "--json"]
    line += ["--output", folder, "--workers=2"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        while not (done := list(folder.glob("*/*_?.json"))):
            assert process.poll() is None
            time.sleep(0.01)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        with pytest.raises(ConfigError, match="another study"):
            evaluate(load_study(tmp_path / "study.toml", output=folder))
        process.kill()
    stamp = done[0].stat().st_mtime_ns
    assert len(list(folder.glob("*/*_?.json"))) < 12
    resumed = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    assert [(c["difference"], c["low"], c["high"]) for c in resumed["comparisons"]] == [
        (c.difference, c.low, c.high) for c in whole.comparisons
    ]
    assert done[0].stat().st_mtime_ns == stamp
    assert {path.name for path in folder.glob("study.*")} == {
        f"study.{kind}" for kind in ("json", "csv", "rollouts.csv", "svg")
    }
    for child in children:  # no worker outlives it
        status = Path(f"/proc/{child}/stat")
        assert not status.exists() or ") Z " in status.read_text()


def test_a_crashed_rollout_counts_as_a_failure_and_one_whose_worker_died_has_no_result(study_of):
    fragile = "variants.async.strategy.schedule=tests.support.studies:Fragile"
    study = study_of(ONE, "panel.instances=[1, 2, 3]", "noise_floor=false", fragile)
    report, results = evaluate(study, workers=1)
    crashes = {result.instance: result.crash for result in results["async"]}
    assert crashes == {1: "ZeroDivisionError: oops", 3: None}
    (problem,) = report.problems
    assert "async/ball_in_box_2.json: its worker process died" in problem
    pairs = {comparison.metric: comparison.pairs for comparison in report.comparisons}
    assert (len(report.crashes), pairs["q"], pairs["steps"]) == (1, 2, 1)


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("mcap.writer.Writer.finish", OSError(errno.ENOSPC, "No space left on device")),
        ("rtcore.study.sources.sim.SimEpisode.finish", MemoryError("no memory")),
        ("rtcore.study.sources.sim.SimEpisode.step", JaxRuntimeError("RESOURCE_EXHAUSTED")),
    ],
    ids=["disk", "memory", "gpu"],
)
def test_an_infrastructure_error_leaves_no_result_and_no_recording_after_a_resume(
    study_of, here, monkeypatch, tmp_path, target, error
):
    study = study_of(*SINGLE_ROLLOUT, "record=true")
    with monkeypatch.context() as patch:
        patch.setattr(target, Mock(side_effect=error))
        report, results = evaluate(study)
    assert (results, report.crashes) == ({"baseline": []}, [])
    assert str(error) in report.problems[0]
    with pytest.raises(ConfigError, match=r"nothing to export: .* has no result"):
        export([study.folder], tmp_path / "dataset", "v3.0")
    report, results = evaluate(study)
    assert not report.problems
    assert list(study.folder.rglob("*.mcap")) == [Path(results["baseline"][0].episode)]


def test_a_resume_deletes_no_recording_and_ignores_the_files_of_a_user(study_of, here):
    study = study_of(*SINGLE_ROLLOUT, "record=true")
    recording = Path(evaluate(study).results["baseline"][0].episode)
    data = recording.read_bytes()
    user_files = {
        recording.with_name("best.mcap"): data,
        recording.with_name("best.json"): b"{}",
        recording.with_name("20260101-120000-rtc-abcdef.mcap"): (
            DATA / "episode_v5.mcap"
        ).read_bytes(),
    }
    for path, content in user_files.items():
        path.write_bytes(content)
    (study.folder / "baseline/ball_in_box_1.json").unlink()
    evaluate(study)
    assert Path(f"{recording}.aborted").read_bytes() == data
    assert {path: path.read_bytes() for path in user_files} == user_files
    assert find_aborted_episodes(study.folder.rglob("*.mcap")) == []


def test_a_result_that_cannot_be_written_ends_the_study_and_its_recording_is_not_used(
    study_of, here, monkeypatch, shipped, tmp_path
):
    overrides = *SINGLE_ROLLOUT, "record=true"
    evaluate(study_of(*overrides))
    study = study_of(*overrides, "panel.instances=[1, 2]")
    sample_count = len(read_experience(study.folder, study.baseline.config, shipped.offer.tasks))
    monkeypatch.setattr(Store, "add", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(Fault, match="No space left; the results in"):
        evaluate(study)
    moved = study.folder.rename(tmp_path / "moved")
    exported = export([moved], tmp_path / "dataset", "v3.0")
    assert (exported.episodes, len(exported.left_out)) == (1, 1)
    assert len(read_experience(moved, study.baseline.config, shipped.offer.tasks)) == sample_count


def test_files_that_are_malformed_or_duplicate_are_named_and_left_alone(study_of, here):
    evaluate(study := study_of(ONE))
    folder = study.folder / "async"
    shutil.copy(folder / "ball_in_box_1.json", folder / "ball_in_box_1 (copy).json")
    (folder / "ball_in_box_2.json").write_text('{"task": "ball_in_box"')
    saved = study.folder / "baseline/ball_in_box_1.json"
    saved.write_text(saved.read_text(), "utf-8-sig")
    report = evaluate(study).report
    assert [problem.split(f": {folder}/")[0] for problem in report.problems] == [
        "duplicate",
        "malformed",
    ]
    assert (len(here), report.comparisons[0].pairs) == (6, 1)


def test_results_are_never_mixed_with_those_of_other_settings_or_another_model(study_of, here):
    evaluate(study := study_of(ONE, "panel.instances=[1]"))
    with pytest.raises(ConfigError, match=r"another strategy\.speed, time_limit"):
        evaluate(study_of(ONE, "strategy.speed=2", "panel.time_limit=1"))
    with pytest.raises(ConfigError, match="another record, prompts"):
        evaluate(study_of(ONE, "record=true", "panel.prompts.ball_in_box=other"))
    evaluate(study_of("panel.instances=[1]", "panel.prompts.relay=a task that is new"))
    for path in study.folder.glob("*/*_1.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"model": "yesterday's"}))
    with pytest.raises(Fault, match=r"the model has changed.*yesterday's"):
        evaluate(study_of(ONE))
    assert not list(study.folder.glob("*/*_2.json"))


def test_a_finished_study_identifies_its_checkpoint_by_content(
    study_of, here, shipped, tmp_path, monkeypatch, caplog
):
    checkpoint = shutil.copytree(SHIPPED, tmp_path / "trained")
    settings = shipped.offer.settings | {"checkpoint": str(checkpoint)}
    monkeypatch.setattr(shipped, "offer", replace(shipped.offer, settings=settings))
    study = study_of(*SINGLE_ROLLOUT, f"policy.checkpoint={checkpoint}")
    expected = evaluate(study)
    (checkpoint / STATISTICS).touch()
    assert evaluate(study) == expected

    stored = json.loads((checkpoint / STATISTICS).read_text())
    stored["norm_stats"]["state"]["mean"][0] += 0.1
    (checkpoint / STATISTICS).write_text(json.dumps(stored))
    for path in study.folder.rglob("*.json"):
        path.touch()  # as a copy of the study does
    with pytest.raises(Fault, match=r"the model has changed.*trained has"):
        evaluate(study)

    shutil.rmtree(checkpoint)
    assert evaluate(study) == expected
    assert "cannot be compared with their checkpoint" in caplog.text


def test_what_would_fail_in_every_trial_ends_the_study(study_of, here):
    with pytest.raises(ConfigError, match="no juggle; there are"):
        evaluate(study_of("panel.tasks=['juggle']"))
    with pytest.raises(Refused, match=r"policy\.steps is 3 here"):
        evaluate(study_of("policy.steps=3"))
    with pytest.raises(ConfigError, match="no effect with --ray"):
        evaluate(study_of(), workers=2, ray="auto")


def test_results_of_format_version_1_still_open_and_a_newer_one_is_named(study_of, tmp_path):
    study = study_of(text=SMALL + "[baseline]\npolicy.extra_delay_ms = 50\n")
    shutil.copytree(DATA / "study_v1", study.folder / "baseline")
    newer = study.folder / "baseline/relay_9.json"
    newer.write_text('{"format_version": 2}')
    with open_store(study) as store:
        store.claim(study.baseline)
        (result,) = store.results(study.baseline, [Trial(study.baseline, "relay", 1)])
    assert (result.metrics["steps"], len(store.problems)) == (90, 1)
    assert "format version 2; upgrade" in store.problems[0]


def test_results_of_an_earlier_simulator_are_reported_but_not_extended(study_of):
    text = SMALL + "[baseline]\npolicy.extra_delay_ms = 50\n"
    overrides = "noise_floor=false", "variants={}", 'panel.tasks=["relay"]'
    finished = study_of(*overrides, "panel.instances=[1]", text=text)
    shutil.copytree(DATA / "study_v1", finished.folder / "baseline")
    (result,) = evaluate(finished).results["baseline"]
    assert result.metrics["steps"] == 90
    with pytest.raises(ConfigError, match="another revision of the simulator"):
        evaluate(study_of(*overrides, "panel.instances=[1, 2]", text=text))


def test_version_1_results_with_an_ignored_endpoint_are_reported_only_without_it(study_of):
    overrides = *SINGLE_ROLLOUT, 'panel.tasks=["relay"]', "policy.extra_delay_ms=50"
    directory = shutil.copytree(DATA / "study_v1", study_of().folder / "baseline")
    terms = json.loads((directory / "setting.json").read_text())
    terms["setting"]["config"]["policy"]["endpoint"] = endpoint = "openpi://127.0.0.1:1"
    terms["setting"]["config"]["control"]["priority"] = 5
    (directory / "setting.json").write_text(json.dumps(terms))
    with pytest.raises(ConfigError, match="results of a model that the study loaded"):
        evaluate(study_of(*overrides, f"policy.endpoint={endpoint}"))
    assert evaluate(study_of(*overrides)).results["baseline"][0].metrics["steps"] == 90


def test_restarts_go_on_from_the_failures_with_their_credit(study_of, here):
    text = """
    noise_floor = false
    panel = { tasks = ["two_balls"], instances = [1, 2], time_limit = 0.6 }
    restarts.lookback_steps = 30
    variants.at.restart = "at_last_progress"
    variants.before = { restart = "before_last_progress", forget_stage = true, offset = [0.01, 2] }
    """
    report, results = evaluate(study_of(text=text))
    for fresh, at, before in zip(
        *([r.metrics for r in found] for found in results.values()), strict=True
    ):
        assert fresh["steps"] > before["steps"] >= at["steps"] + 30
        assert fresh["q"] == fresh["q_earned"]
        assert at["q"] >= at["q_earned"] + 0.25
    assert report.notes == ["2 of 2 first attempts failed, and only those were tried again"]
    assert "successes_per_1000_steps" in {comparison.metric for comparison in report.comparisons}
