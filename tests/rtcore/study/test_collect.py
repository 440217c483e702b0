"""From collected rollouts to a fine-tuned policy."""

import json

import jax
import numpy as np
import pytest

import policy
from policy.checkpoint import SHIPPED, StoredArrays
from rtcore import records
from rtcore.cli import main
from rtcore.episode import read_episode
from rtcore.lerobot.export import export
from rtcore.study.collect import collect, decide
from rtcore.study.experience import read_experience
from rtcore.study.result import Result
from tests.support.datasets import read_columns
from tests.support.mcap_files import encode_episode, get_chunk_ranges

TEXT = """
panel = { tasks = ["ball_in_box", "two_balls"], instances = [1, 2], time_limit = 0.7 }
restarts.drop = 0.00001
collect.promising = 0.2
"""


def test_the_planner_restarts_hopeful_failures_and_says_why():
    def attempt(task, q, points=("before_first_drop",)):
        return Result(task, 0, {"q": q, "success": float(q == 1)}, points=points)

    easy, hard = (
        [attempt("easy", 1), attempt("easy", 0)],
        [attempt("hard", 0), attempt("hard", 0.5)],
    )
    decisions = list(decide([*easy, *hard, attempt("hard", 0.75, ())], promising=0.4))
    assert [decision.restart for decision in decisions] == [True, False, True, False]
    assert "50% of the task's" in decisions[0].reason
    assert "no snapshot" in decisions[3].reason


def test_a_collection_goes_on_both_ways_and_its_labels_follow_the_goals(study_of, here, shipped):
    study = study_of(text=TEXT)
    report, results = collect(study, randomised=True)
    logged = [json.loads(line) for line in (study.folder / "decisions.jsonl").open()]
    assert len(logged) == len(results["planned fresh"] + results["planned restart"]) == 4
    restartable = [
        (r.task, r.instance) for r in results["first attempt"] if "before_first_drop" in r.points
    ]
    for way in "fresh", "restart":
        assert [(r.task, r.instance) for r in results[way]] == restartable != []
    assert report.collection.randomised is not None

    failed = results["first attempt"][-1]
    alone = study.folder / "alone"
    alone.mkdir()
    (alone / "one.mcap").symlink_to(failed.episode)
    samples = read_experience(alone, study.baseline.config, shipped.offer.tasks)[::-1]
    found = list(read_episode(failed.episode))
    asked = [r for r in found if isinstance(r, records.Request)][: len(samples)]
    goal_s = max(r.time_s for r in found if isinstance(r, records.Event) and r.name == "goal")
    assert samples["good"].tolist() == [request.time_s < goal_s for request in asked]
    assert 0 < samples["good"].sum() < len(samples)
    assert set(samples["task"]) == {shipped.offer.tasks.index("two_balls")}
    s = asked[2].executed_rows
    assert np.array_equal(samples["actions"][1, s : 2 * s], samples["actions"][2, :s])

    # Without request 2, the actions of request 1 are its own reply, not joined to those of 3.
    data = bytearray(encode_episode(found, 1))
    data[get_chunk_ranges(data)[found.index(asked[2])].start + 33] ^= 1  # its CRC
    (directory := study.folder / "damaged").mkdir()
    (directory / "one.mcap").write_bytes(data)
    damaged = read_experience(directory, study.baseline.config, shipped.offer.tasks)[::-1]
    chunk = next(r for r in found if isinstance(r, records.Chunk) and r.number == 1)
    assert len(damaged) == len(samples) - 1
    assert damaged["actions"][1] == pytest.approx(np.array(chunk.reply.candidates[0]), abs=1e-6)

    restarted = results["restart"][0]
    (alone / "two.mcap").symlink_to(restarted.episode)
    export([alone], dataset := study.folder / "dataset", "v3.0")
    first, second = (read_columns(dataset, episode)["advantage"] for episode in (0, 1))
    assert (len(first), len(second)) == (failed.metrics["steps"], restarted.metrics["steps"])
    assert (first == 1).sum() == round(30 * (goal_s - found[0].time_s))


@pytest.fixture
def quick_compilation():
    """Optimising the training step would take far longer than its twenty runs."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("fine_tunes", [False, True])
def test_train_makes_a_checkpoint_that_loads(study_of, here, tmp_path, capsys, fine_tunes):
    line = ["train", "--json", "--demonstrations=2", "--steps=20", f"--output={tmp_path / 'new'}"]
    if fine_tunes:
        collect(study := study_of("panel.tasks=['ball_in_box']", "panel.time_limit=2", text=TEXT))
        assert main([*line, f"--data={tmp_path / 'nothing'}"]) == 2
        line.append(f"--data={study.folder}")
    assert main(line) == 0
    trained = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert trained["loss"] < (0.2 if fine_tunes else 1.3)  # guessing zero scores more
    assert bool(trained["collected_samples"]) == fine_tunes
    pi = policy.load(tmp_path / "new")
    assert (pi.model.origin, len(pi.tasks), pi.sizes.advantage) == ("simulator", 8, True)
    ours, old = (
        StoredArrays(at).read("action_in_proj/kernel") for at in (tmp_path / "new", SHIPPED)
    )
    assert (0 < np.abs(ours - old).max() < 0.01) == fine_tunes
    assert main(line) == 2
    assert "already holds" in capsys.readouterr().out
