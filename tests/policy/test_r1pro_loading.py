"""Stage counts, groups of tasks, and stock checkpoints for R1Pro."""

import json
import shutil
import weakref

import numpy as np
import pytest

import policy
from policy import checkpoint, layout, stages
from policy.loading import load_configured
from policy.prompt import prompt_parts
from policy.service import Service
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from tests.policy.test_goldens import TINY, error
from tests.policy.winner import CASE, WINNER, infer, request, restate, save, stored, winner


def configured(**keys):
    given = {"checkpoint": str(WINNER), "robot": "r1pro", "horizon": 30}
    return load_configured(PolicyConfig(**given | keys))


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The winner's shapes, with other weights and other statistics."""
    arrays = stored()
    arrays["action_out_proj/bias"] = arrays["action_out_proj/bias"] + 1
    folder = save(tmp_path_factory.mktemp("other"), arrays)
    restate(folder, lambda statistics: statistics["state"].update(mean=[0.2] * 32))
    return folder


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": 50}, "policy.horizon is 50.*30"),
        ({"robot": "r1pro_comet"}, "policy.robot.*needs r1pro"),
        ({"robot": "r1pro_comet", "delta_actions": True}, "policy.delta_actions"),
        ({"tokenizer": "any"}, "policy.tokenizer"),
        ({"stage_counts": (12,) * 50}, "policy.stage_counts.*600 stages.*596"),
        ({"stage_counts": (4,) * 149}, "policy.stage_counts.*149 tasks"),
        ({"stage_counts": (10,) * 49 + (106,)}, "policy.stage_counts.*1 to 15 each"),
        ({"task_checkpoints": {"nowhere": (1,)}}, "policy.task_checkpoints: cannot read.*nowhere"),
        ({"task_checkpoints": {str(TINY): (1,)}}, "policy.task_checkpoints.*differ in their sizes"),
        ({"task_checkpoints": {str(WINNER): (50,)}}, "policy.task_checkpoints names task 50"),
        ({"task_checkpoints": {"a": (1, 2), "b": (2,)}}, "task 2 to 2 folders"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(keys, message):
    with pytest.raises(ConfigError, match=message):
        configured(**keys)


@pytest.mark.parametrize("value", [None, [[1.0]]])
@pytest.mark.parametrize("field", ["action_correlation_cholesky", "per_timestamp_std"])
def test_statistics_that_are_missing_or_misshapen_are_named(tmp_path, field, value):
    folder = shutil.copytree(WINNER, tmp_path / "copy")
    restate(folder, lambda statistics: statistics["actions"].update({field: value}))
    with pytest.raises(ConfigError, match=field):
        configured(checkpoint=str(folder))


def test_stage_counts_come_from_the_key_then_the_file_and_are_never_guessed(tmp_path):
    arrays = stored()
    arrays |= {layout.TASKS: arrays[layout.TASKS][:3], layout.STAGES: arrays[layout.STAGES][:9]}
    folder = str(save(tmp_path, arrays))
    with pytest.raises(ConfigError, match=r"stage_counts\.json, gives none"):
        configured(checkpoint=folder)
    (tmp_path / "stage_counts.json").write_text("[2, 3, 4]")
    filed, keyed = (
        configured(checkpoint=folder),
        configured(checkpoint=folder, stage_counts=(4, 4, 1)),
    )
    assert (filed.stage_counts, keyed.stage_counts) == ((2, 3, 4), (4, 4, 1))
    assert filed.model.fingerprint != keyed.model.fingerprint
    assert stages.place(keyed.stage_counts, 2, 0) == (2, 8, 0, 1)


def test_each_group_answers_as_its_checkpoint_alone_and_a_swap_compiles_nothing(other, monkeypatch):
    pi = configured(task_checkpoints={str(other): (2, 3)})
    service, requests = Service(pi, PolicyConfig()), [request(pi, i, task=i + 1) for i in range(4)]
    alone = [winner(), *[configured(checkpoint=str(other))] * 2, winner()]
    expected = [
        Service(one, PolicyConfig()).answer(request(one, i, task=i + 1)).candidates
        for i, one in enumerate(alone)
    ]
    service.compile([requests[0].sampler], batch=2)
    resident, swaps = weakref.ref(pi.parameters.language.layers[0].qkv), []
    reader = checkpoint.StoredArrays
    monkeypatch.setattr(
        checkpoint, "StoredArrays", lambda *a: swaps.append(resident()) or reader(*a)
    )
    answers = service.answer_batch(requests)
    assert swaps == [None]  # one swap, and the old weights had gone before it
    for answer, candidates in zip(answers, expected, strict=True):
        assert error(answer.candidates, np.array(candidates)) < 1e-4
        assert (answer.extras["batch"], answer.extras["compilations"]) == (2, 0)


def test_the_fingerprint_covers_every_group_and_its_tasks_but_no_path(other, tmp_path):
    copy = shutil.copytree(other, tmp_path / "copy")
    groups = [(other, 2), (other, 3), (WINNER, 2), (copy, 2)]
    models = [configured(task_checkpoints={str(folder): (task,)}) for folder, task in groups]
    prints = [pi.model.fingerprint for pi in (winner(), *models)]
    assert (len(set(prints[:4])), prints[4]) == (4, prints[1])

    restate(copy, lambda statistics: statistics["state"].update(mean=[0.0] * 32))
    with pytest.raises(ConfigError, match="has changed"):
        infer(models[3], task=2)
    assert np.array_equal(infer(models[3]).actions, infer(winner()).actions)


@pytest.mark.parametrize(("robot", "horizon"), [("r1pro", 30), ("r1pro_comet", 32)])
def test_a_stock_checkpoint_reads_the_prompt_and_its_own_state_layout(tmp_path, robot, horizon):
    folder = shutil.copytree(TINY, tmp_path / "copy", ignore=shutil.ignore_patterns("goldens"))
    unit = {"q01": [-1] * 23, "q99": [1] * 23}
    restate(folder, lambda statistics: statistics.update(state=unit, actions=unit))
    pi, state = policy.load(folder, robot), np.linspace(-0.9, 0.9, 23)
    read, offsets = state, [3, 4, 5, *range(7, 14), *range(15, 22)]
    if robot == "r1pro_comet":
        read, offsets = [*state[:14], *state[15:22], (state[14] + 1) / 20, 0.095], []
    assert pi.tokens("go", state) == pi.tokenizer(*prompt_parts("go", np.array(read) - 1e-6))
    assert np.flatnonzero(pi.preset.deltas).tolist() == offsets
    chunk = pi.infer(CASE["images"], state, "go", task=9999, stage=999)
    assert (chunk.actions.shape, chunk.stage_logits) == ((horizon, 23), None)


def test_the_2025_table_is_the_winners():
    vectors = json.loads((WINNER.parent / "behavior_vectors.json").read_text())
    assert list(stages.COUNTS_2025) == vectors["task_num_stages"]
