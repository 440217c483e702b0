"""Against what the winner's own wrapper, and the evaluator's encoder, gave."""

import numpy as np
import pytest

from drivers.behavior import r1pro, tasks
from drivers.behavior.corrections import correct
from rtcore.strategy import stages
from rtcore.websocket import codec
from tests.support.behavior import VECTORS, observation


def each(section):
    return pytest.mark.parametrize("case", VECTORS[section], ids=lambda case: case.get("name"))


def test_task_names():
    assert list(tasks.NAMES_2025) == VECTORS["task_names"]


@each("state")
def test_fault_1_the_state_comes_from_either_layout(case):
    assert r1pro.state_of(np.array(case["proprio"])) == pytest.approx(case["state"], abs=1e-6)


@each("votes")
def test_the_winners_vote(case):
    belief = stages.Belief(case["start_stage"])
    for predicted, *after in zip(
        case["predicted"], case["stage_after"], case["votes_after"], strict=True
    ):
        belief = stages.winners_vote(belief, predicted, case["num_stages"])
        assert [belief.stage, list(belief.votes)] == after


@pytest.mark.parametrize(
    ("start", "predicted", "expected"),
    [
        (0, [1, 1, 1, 2, 2], [0, 1, 1, 1, 2]),  # no need for three votes
        (0, [2, 2, 2], [0, 0, 0]),  # no skipping
        (4, [3, 3, 4, 3, 3, 3], [4, 4, 4, 4, 4, 3]),  # the last stage can be left
    ],
)
def test_the_studys_vote(start, predicted, expected):
    belief = stages.Belief(start)
    assert [(belief := stages.studys_vote(belief, p, 5)).stage for p in predicted] == expected


def test_corrections():
    for case in VECTORS["corrections"]:
        state = np.zeros(23)
        state[[14, 22]] = case["left"], case["right"]
        belief, to_open = correct(case["task_id"], stages.Belief(case["stage"]), state)
        state[to_open] = 1
        assert (bool(to_open), belief.stage) == (case["hold"], case["stage_out"]), case
        assert not to_open or state[[14, 22]].tolist() == [case["left_out"], case["right_out"]]


@each("episodes")
def test_whole_episodes_give_the_winners_commands(pilot_for, case):
    def model(request):
        query = case["queries"][request.number]
        return query["chunk"], query["predicted_stage"]

    pilot = pilot_for(file="behavior_winner", model=model)
    pilot._begin(0, case["task_id"], np.zeros(23)).exchange.belief = stages.Belief(
        case["start_stage"]
    )
    for query in case["queries"]:
        commands = [pilot.act(observation(query["proprio"], case["task_id"])) for _ in range(20)]
        assert np.array(commands) == pytest.approx(np.array(query["commands"]), abs=1e-6)
        (request,) = pilot.batches[-1]
        kept = np.array(query["initial_actions"] or [])
        assert np.array(request.sampler.prefix or []) == pytest.approx(kept, abs=1e-6)
        assert request.stage == query["stage_in"]
        assert pilot.sessions[0].exchange.belief == (
            query["stage_after"],
            tuple(query["votes_after"]),
        )
    assert len(pilot.batches) == len(case["queries"])


def built(value):
    if not isinstance(value, dict):
        return value
    if "scalar" in value:
        return np.dtype(value["dtype"]).type(value["scalar"])
    if "values" in value:
        return np.array(value["values"], value["dtype"]).reshape(value["shape"])
    return {key: built(item) for key, item in value.items()}


@each("wire")
def test_messages_byte_for_byte(case):
    data, message = bytes.fromhex(case["hex"]), built(case["message"])
    assert codec.encode(message) == data
    np.testing.assert_equal(dict(codec.Message(data)), message)
