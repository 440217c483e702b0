"""The in-process environment, against a stand-in for each generation of the evaluator."""

import random
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from drivers.behavior.environment import Environment, is_plausible_motion
from drivers.behavior.snapshot import Snapshot, SnapshotRejected
from rtcore.errors import ConfigError, Refused
from rtcore.scoring import Flip
from tests.support import DATA
from tests.support import evaluator as stand_in
from tests.support.evaluator import DROP, FLING, HALVES, HEAD, LIFT, PROPRIO, SLICE, SWITCH, TASK

OFF_FLOOR = "(not (touching shoe.n.01_1 floor.n.01_1))"
WAIT = 22


@pytest.fixture(params=stand_in.GENERATIONS)
def generation(request):
    return request.param


@pytest.fixture
def sim(monkeypatch, generation):
    return stand_in.install(monkeypatch, generation)


@pytest.fixture
def env(sim):
    environment = Environment(TASK, render="direct")
    environment.reset(301)
    return environment


def play(env, *entries):
    return [env.step(np.eye(23)[entry]) for entry in entries][-1]


def row(sim):
    return getattr(sim.evaluator, "instance_eval_states", [sim.evaluator])[0]


@pytest.mark.parametrize(("render", "side"), [("full", 720), ("direct", 224)])
def test_observations_are_what_the_websocket_would_carry(sim, generation, render, side):
    batch = (1,) if generation == "3.9.3" else ()
    with Environment(TASK, render=render) as env:
        for observation in env.reset(301), play(env, WAIT):
            assert {key: (value.shape, value.dtype) for key, value in observation.items()} == {
                HEAD: ((*batch, side, side, 4), np.uint8),
                **dict.fromkeys(stand_in.WRISTS, ((*batch, *[min(side, 480)] * 2, 4), np.uint8)),
                PROPRIO: ((*batch, 256 if generation == "2025" else 61), np.float32),
                "task_id": ((*batch, 1), np.int64),
            }
            assert observation[PROPRIO].flat[0] == pytest.approx(3.01)
    assert sim.evaluator.closed


def test_a_wrapper_that_draws_another_size_is_refused(sim, env):
    sim.evaluator.side = 720
    with pytest.raises(ConfigError, match="drew 720"):
        env.reset(301)


def test_q_credits_only_what_was_earned_and_still_holds(env):
    assert (env.score.q, env.score.last_progress) == (0, None)  # though a literal holds already
    play(env, WAIT, LIFT)
    assert env.score.q == 1 / 3  # the shorter option
    play(env, DROP)
    assert env.score.q == 0
    assert env.score.flips == (Flip(2, OFF_FLOOR, True), Flip(3, OFF_FLOOR, False))
    play(env, LIFT, SLICE)
    assert (env.score.q, env.score.last_progress, env.score.done) == (2 / 4, 5, False)
    play(env, SWITCH)
    assert (env.score.q, env.score.success, env.score.done) == (1, True, True)
    with pytest.raises(Refused, match="over"):
        play(env, WAIT)
    env.reset(302)
    assert (env.score.q, env.score.flips, env.score.steps) == (0, (), 0)


def test_winning_back_what_held_at_the_start_is_no_progress(sim, env):
    for burning in True, False:
        sim.world.things["shoe"].state["on_fire"] = burning
        play(env, WAIT)
    assert (len(env.score.flips), env.score.q, env.score.last_progress) == (2, 0, None)


def test_a_flung_robot_is_neither_progress_nor_a_restart_point(env):
    env.step([1, 1] + [0] * 21)  # as fast as it can be told to go
    play(env, SLICE, FLING, FLING, WAIT)
    score = env.score
    assert (score.implausible_at, score.last_progress) == (3, 2)
    assert (score.q, score.plausible_q) == (2 / 4, 1 / 4)
    with pytest.raises(SnapshotRejected, match="step 3"):
        env.snapshot(b"")


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([0, 0, 0, 0, 0, 0, -1], True),
        ([0, 0, 0, *Rotation.from_euler("z", 1 / 30).as_quat()], True),
        ([0, 0, 0, *Rotation.from_euler("x", 0.3).as_quat()], False),
        ([0, 0, -0.2, 0, 0, 0, 1], False),
        ([np.nan, 0, 0, 0, 0, 0, 1], False),
    ],
)
def test_plausible_base_motion(after, expected):
    assert is_plausible_motion(np.array([0, 0, 0, 0, 0, 0, 1.0]), np.array(after)) is expected


def test_a_restored_episode_continues_as_the_original_did(sim, env, tmp_path):
    def finish():
        seen = []
        while not env.score.done:
            seen.append(play(env, WAIT)[PROPRIO].tolist())
        totals = row(sim).metrics[0].state[sim.world]
        return seen, totals, random.random(), replace(env.score, unofficial=frozenset())

    saved = play(env, LIFT, SLICE)
    env.snapshot(b"\x00stage 3").save(tmp_path / "moment")
    original = finish()
    env.reset(302)
    sim.torch.rng = None
    observation, policy = env.restore(Snapshot.load(tmp_path / "moment"))

    assert policy == b"\x00stage 3"
    np.testing.assert_equal(observation, saved)
    assert (env.score.q, env.score.steps) == (2 / 4, 2)
    assert [sim.world.bound(key).name for key in HALVES] == ["half_a", "half_b"]
    assert sim.torch.rng.numpy().tobytes() == b"\x01\x02"
    assert row(sim).metrics[0].state_cache["base"].numpy()[0] == np.float32(3.01)
    assert env.snapshot(b"").instance == 301
    assert finish() == original
    assert env.score.steps == 11 and not env.score.success


@pytest.mark.parametrize("generation", ["3.9.2"])
def test_a_snapshot_file_of_format_1_still_restores(env):
    _, policy = env.restore(Snapshot.load(DATA / "behavior_snapshot_v1.msgpack"))
    assert (policy, env.score.q, env.score.steps) == (b"stage 3", 2 / 4, 2)
    play(env, SWITCH)
    assert env.score.success


def test_a_snapshot_restores_twice_and_undoes_a_slicing(sim, env):
    snapshot = env.snapshot(b"")
    for _ in range(2):
        play(env, LIFT, SLICE, SWITCH)
        env.restore(snapshot)
        assert "half_a" not in sim.world.things
        assert (env.score.q, env.score.done) == (0, False)


@pytest.mark.parametrize("generation", ["3.9.2", "3.9.3"])
def test_lights_come_back_as_they_were(sim, env):
    play(env, SWITCH)
    dark = env.snapshot(b"")
    play(env, SWITCH)
    env.restore(dark)
    play(env, WAIT)
    assert not sim.world.things["lamp"].visible


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("shoe", {"on_fire": True}, "on_fire shoe"),
        ("half_b", {"pose": [0, 0, 0, 0, 0, 0, 1]}, "pose of half_b"),
        ("lamp", {"pose": [0, 0, 0, 0, 0, 1, 0]}, "pose of lamp"),
        ("lamp", {"pose": [np.nan, 0, 0, 0, 0, 0, 1]}, "pose of lamp"),
        ("robot_r1", {"joints": [9, 9, 9]}, "joints"),
        ("half_b", None, "existence of half_b, binding of half.n.01_2"),
    ],
)
def test_a_restore_that_changes_the_world_is_rejected(sim, env, name, change, named):
    world = sim.world
    play(env, SLICE)
    snapshot = env.snapshot(b"")
    world.after_restore = lambda: (
        world.things[name].state.update(change) if change else world.remove(name)
    )
    with pytest.raises(SnapshotRejected, match=named):
        env.restore(snapshot)
    with pytest.raises(Refused, match="no episode"):
        play(env, WAIT)
    harmless = {"pose": [5e-5, 0, 0, 0, 0, 0, -1]}
    world.after_restore = lambda: world.things["lamp"].state.update(harmless)
    env.restore(snapshot)
    assert env.score.q == 1 / 4


def test_a_snapshot_from_elsewhere_is_refused_and_the_episode_goes_on(env):
    for other in {"task": stand_in.OTHER_TASK}, {"evaluator": "another"}:
        with pytest.raises(ConfigError, match="cannot continue"):
            env.restore(replace(env.snapshot(b""), **other))
    play(env, WAIT)


@pytest.mark.parametrize("generation", ["3.9.3"])
def test_bad_snapshot_files_are_named(env, tmp_path):
    replace(env.snapshot(b""), version=2).save(tmp_path / "newer")
    env.snapshot(b"").save(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-20])
    for name, reason in (
        ("newer", "format version 2"),
        ("cut", "no readable"),
        ("absent", "no readable"),
    ):
        with pytest.raises(ConfigError, match=f"{name} .*{reason}"):
            Snapshot.load(tmp_path / name)


def test_the_base_offset_is_in_the_robots_frame_and_no_jump(env):
    pose = env.offset_base(0.15, 0.05, 0.25)[PROPRIO].ravel()[:7]  # it faces along y
    assert pose[:3] == pytest.approx([3.01 - 0.05, 0.15, 0], abs=1e-6)
    assert Rotation.from_quat(pose[3:]).as_rotvec() == pytest.approx([0, 0, np.pi / 2 + 0.25])
    play(env, WAIT)
    assert env.score.implausible_at is None


def test_the_configuration_is_the_evaluators_own(sim, generation, env):
    config, old = sim.evaluator.cfg, generation == "2025"
    assert config["robot"] == ({"type": "R1Pro", "controllers": None} if old else None)
    assert (config["max_steps"], config["partial_scene_load"]) == (None, not old)
    assert config.get("seed") == (7 if generation == "3.9.3" else None)
    assert not env.score.unofficial


def test_any_other_result_is_labelled_unofficial(sim, monkeypatch):
    monkeypatch.setattr(stand_in.Thing, "grasping_mode", "physical")
    env = Environment(TASK, render="direct", max_steps=3)
    env.reset(301)
    env.offset_base(0.1, 0, 0)
    env.restore(env.snapshot(b""))
    assert env.score.unofficial == {
        "physical grasping",
        "own step limit",
        "base offset",
        "restored",
    }
    env.reset(301)
    assert env.score.unofficial == {"physical grasping", "own step limit"}


@pytest.mark.parametrize("generation", ["2025", "3.9.2"])
def test_only_2025_asks_for_hidden_instances_by_argument(sim, generation):
    Environment(TASK, render="direct", mode="hidden_test").reset(1)
    assert sim.evaluator.hidden is (generation == "2025")


@pytest.mark.parametrize("generation", ["3.9.3"])
def test_a_goal_kept_per_row_is_read_too(sim, env):
    options, task = env.score.options, sim.evaluator.env.task
    task.ground_goal_state_options = [task.ground_goal_state_options]
    env.reset(301)
    assert env.score.options == options


def test_bad_commands_never_reach_the_simulator(sim, env):
    before = sim.world.save()
    for action in np.zeros(22), np.zeros((1, 23)), np.full(23, np.nan):
        with pytest.raises(ConfigError, match="23 finite"):
            env.step(action)
    with pytest.raises(ConfigError, match="not finite"):
        env.offset_base(0, np.inf, 0)
    assert sim.world.save() == before


@pytest.mark.parametrize("bad", [{"task": "x"}, {"render": 224}, {"mode": "x"}, {"max_steps": 0}])
def test_bad_settings_are_refused_before_the_scene_loads(sim, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        Environment(**{"task": TASK} | bad)
    assert sim.evaluator is None


@pytest.mark.parametrize("generation", ["3.9.3"])
def test_an_unknown_revision_is_refused(sim, monkeypatch):
    monkeypatch.delattr(stand_in.BatchedEvaluator, "_apply_actions")
    with pytest.raises(ConfigError, match=r"lacks.*_apply_actions"):
        Environment(TASK)


def test_a_missing_omnigibson_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "omnigibson", None)
    with pytest.raises(ConfigError, match="needs OmniGibson"):
        Environment(TASK)
