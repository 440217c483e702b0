"""Snapshots of the simulator, and the places that a restart may choose."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from rtcore.errors import ConfigError
from rtcore.scoring import Score
from rtcore.snapshot import SnapshotRejected
from rtcore.strategy import saved
from rtcore.strategy.stages import Belief
from rtcore.study.file import Restarts
from rtcore.study.plan import Setting, Trial
from rtcore.study.rollout import Keeper, policy_state
from rtcore.study.sources.sim import SimEpisode, Snapshot
from tests.support import DATA
from tests.support.scripted import IMPERFECT

CASES = {
    "paint, late": ("policy.extra_delay_ms=200", "run.task=rolling_ball"),
    "stop and go": ("strategy.name=rolling", "strategy.speed=1.3", "strategy.gripper_snap=true",
                    "sim.sticky_grasp=true", "run.task=two_balls"),
    "imperfect": (*IMPERFECT, "strategy.name=act", "control.executor=mpc"),
}  # fmt: skip


@pytest.fixture
def begin(configure, shipped):
    episodes = []

    def made(*overrides, moment=None):
        episodes.append(SimEpisode(configure(*overrides), shipped.answer, 20, record=False))
        episodes[-1].restore(moment) if moment else episodes[-1].reset()
        return episodes[-1]

    yield made
    for episode in episodes:
        episode.close()


def advance(episode, steps):
    """Where everything was at each step."""
    return np.array([episode.step() or episode.world.data.qpos.copy() for _ in range(steps)])


@pytest.mark.parametrize("case", CASES)
def test_a_faithful_restore_goes_on_exactly_as_the_original_did(begin, case):
    original, moments, path = begin(*CASES[case]), {}, []
    for step in range(80):
        if step in (0, 13, 41, 58):
            moments[step] = original.snapshot()
        path += [*advance(original, 1)]
    assert np.ptp(path, axis=0).max() > 0.3
    for step, data in moments.items():
        with closing(begin(*CASES[case], moment=Snapshot.decode(data))) as restored:
            assert np.array_equal(advance(restored, 80 - step), path[step:])
            assert restored.score == original.score


def test_taking_snapshots_changes_nothing(begin):
    watched = begin()
    path = [watched.snapshot() and advance(watched, 1)[0] for _ in range(30)]
    assert np.array_equal(advance(begin(), 30), path)


def test_a_snapshot_of_format_version_1_holds_its_credit_and_stage_and_goes_on(begin):
    moment = Snapshot.load(DATA / "sim_snapshot_v1.msgpack")
    assert (moment.score.q, saved.decode(moment.policy).belief.stage) == (0.75, 1)
    episode = begin("run.task=two_balls", moment=moment)
    while not episode.score.done:
        episode.step()
    assert episode.score.success


def test_a_restore_is_verified_against_what_was_saved(begin):
    moment = Snapshot.load(DATA / "sim_snapshot_v1.msgpack")
    scene, task = moment.scene, "run.task=two_balls"
    moved = replace(scene, positions=scene.positions | {"yellow": [0.3, 0, 0.5]})
    with pytest.raises(SnapshotRejected, match="position of yellow"):
        begin(task, moment=replace(moment, scene=moved))
    unearned = replace(moment.score, flips=moment.score.flips[:1])
    with pytest.raises(SnapshotRejected, match=r"\(in red box\)"):
        begin(task, moment=replace(moment, score=unearned))
    with pytest.raises(SnapshotRejected, match="does not fit"):
        begin(task, "sim.sticky_grasp=true", moment=moment)
    with pytest.raises(ConfigError, match="of two_balls"):
        begin(moment=moment)


def test_the_two_departures_drop_the_stage_and_move_all_but_what_is_held(begin, configure):
    moment = Snapshot.load(DATA / "sim_snapshot_v1.msgpack")
    trial = Trial(Setting("", configure(), forget_stage=True), "two_balls", 0)
    assert saved.decode(policy_state(trial, moment.policy)).belief == Belief()
    world = (episode := begin("run.task=two_balls", moment=moment)).world
    before = {name: world.spot(name) for name in world.things}
    episode.offset(0.03, 0, 0)
    moves = {name: world.spot(name) - spot for name, spot in before.items()}
    assert moves == pytest.approx({"red": -0.03, "box": -0.03, "yellow": 0})


def test_the_three_restart_points():
    keeper, score = Keeper(Restarts(10, 30, 0.05)), Score((("a", "b", "c"),), frozenset())
    predicted = {0: 0.1, 24: 0.3, 36: 0.27, 48: 0.2, 72: 0.6, 96: 0.1}
    episode = SimpleNamespace(snapshot=lambda: episode.score.steps, progress=None)
    for step in range(120):
        holding = frozenset("a" * (step >= 15) + "b" * (77 <= step < 100))
        episode.score = score = replace(score, steps=step, flips=score.flips_to(holding, step))
        episode.progress = predicted.get(step, episode.progress)
        keeper.see(episode)
    assert keeper.points == {
        "at_last_progress": 77,
        "before_last_progress": 40,
        "before_first_drop": 20,
    }
