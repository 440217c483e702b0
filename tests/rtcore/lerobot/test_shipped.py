"""From the simulator's rollouts to a dataset, on which the shipped policy is then probed."""

import json
import shutil
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from policy.checkpoint import SHIPPED
from rtcore.cli import main
from rtcore.config_file import load_config
from rtcore.lerobot.export import export
from rtcore.lerobot.open_loop import OpenLoop
from rtcore.lerobot.reader import Dataset
from rtcore.recording import load_episode
from rtcore.robot import make_robot
from rtcore.study.sources.sim import SimEpisode
from tests.support.datasets import IS_ARM, read_columns, read_film

pytestmark = pytest.mark.xdist_group("open_loop")  # they share the rollouts

TASKS, SAMPLES = ("ball_in_box", "ball_on_mat"), 24


def roll_out(shipped, folder, task, record=True):
    overrides = [f"run.output_dir={folder}", f"run.task={task}", "run.seed=1"]
    config = load_config("configs/panel.toml", [*overrides, "policy.steps=10"])
    with closing(SimEpisode(config, shipped.answer, 4, record)) as episode:
        episode.reset()
        while not episode.score.done:
            episode.step()
        return episode.finish(), episode.score.steps, episode.world.data.qpos.copy()


@pytest.fixture(scope="module")
def rollouts(shipped, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollouts")
    return folder, [roll_out(shipped, folder / task, task) for task in TASKS]


@pytest.fixture(scope="module")
def dataset(rollouts):
    export([rollouts[0]], output := rollouts[0] / "dataset", "v3.0")
    return output


@pytest.fixture
def probe(shipped, configure):
    def run(folder, *cameras):
        config = configure()
        trial = OpenLoop(config, make_robot(config).joints, Dataset(folder), cameras, SAMPLES)
        return trial.run(shipped.offer, shipped.answer)

    return run


def test_filming_changes_no_rollout(shipped, rollouts, tmp_path):
    assert np.array_equal(roll_out(shipped, tmp_path, TASKS[0], False)[2], rollouts[1][0][2])


def test_each_step_is_a_frame_with_what_the_policy_would_have_seen(rollouts, dataset):
    summary, steps, _ = rollouts[1][0]
    film, states = read_film(dataset, "base"), read_columns(dataset)["observation.state"]
    assert len(film) == len(states) == steps
    episode = load_episode(summary.episode)
    for query in episode.queries[1:]:
        frame = round((query["time_s"] - episode.start_s) * 30)
        assert states[frame] == pytest.approx(query["state"], abs=0.06)
        seen = episode.seen.at(query["time_s"])["base"].pixels
        assert np.abs(film[frame] - seen.astype(int)).mean() < 6
    texts = pq.read_table(dataset / "meta/tasks.parquet")["task"].to_pylist()
    assert texts == ["do the task: ball in box", "do the task: ball on mat"]


def test_the_right_set_up_fits(probe, dataset):
    report = probe(dataset)
    assert (report.verdict, report.likely_cause) == ("fits", None)
    assert report.error.policy < 0.7 * report.error.hold_still


def test_swapped_cameras_are_exposed(probe, dataset):
    report = probe(dataset, "left_wrist=right_wrist", "right_wrist=left_wrist")
    assert report.verdict == "does not fit"
    assert report.likely_cause == "cameras left_wrist and right_wrist are swapped"


def test_inverted_grippers_are_exposed(probe, dataset, tmp_path):
    for path in shutil.copytree(dataset, tmp_path / "inverted").glob("data/*/*"):
        columns = pq.read_table(path).to_pydict()
        for key in "observation.state", "action":
            columns[key] = np.where(IS_ARM, columns[key], 1 - np.array(columns[key])).tolist()
        pq.write_table(pa.table(columns), path)
    report = probe(tmp_path / "inverted")
    assert report.verdict == "does not fit"
    assert "inverted for left_gripper and right_gripper" in report.likely_cause


def test_a_wrong_delta_setting_is_exposed_without_a_server(dataset, tmp_path, overrides, capsys):
    card = shutil.copytree(SHIPPED, tmp_path / "copy") / "rtcore.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"delta_actions": False}))
    settings = (
        f"--set={override}" for override in [*overrides, f"policy.checkpoint={card.parent}"]
    )
    line = ["probe", "configs/sim.toml", *settings, f"--dataset={dataset}", "--samples=4", "--json"]
    assert main(line) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["verdict"] == "does not fit"
    assert "policy.delta_actions should be true" in report["likely_cause"]
    assert report["error"]["policy"] > 3 * report["error"]["hold_still"]
