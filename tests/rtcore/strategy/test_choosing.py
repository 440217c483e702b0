"""Selectors and length rules, against slow and literal computations."""

import json
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation
from scipy.stats import bernoulli, multivariate_normal

from drivers.yam.robot import compute_grasp_poses
from drivers.yam.spec import DEFAULT_SPEC
from rtcore.config import AacConfig
from rtcore.strategy import lengths, selectors
from tests.support import DATA
from tests.support.strategies import Desk


def warped(a, b):
    @cache
    def best(i, j):
        if min(i, j) < 0:
            return 0 if i == j else np.inf
        return np.linalg.norm(a[i] - b[j]) + min(best(i - 1, j), best(i, j - 1), best(i - 1, j - 1))

    return best(len(a) - 1, len(b) - 1)


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("seed", range(5))
def test_consensus_is_the_medoid_of_the_largest_group(count, seed):
    chunks = np.random.default_rng(seed).normal(size=(count, 12, 3)).cumsum(axis=1)
    table = np.array([[warped(a, b) for a in chunks] for b in chunks])
    assert selectors.warped_distances(chunks[:-1], chunks[1:]) == pytest.approx(table.diagonal(1))
    median = np.median([table[pair] for pair in combinations(range(count), 2)])
    labels = connected_components(table < median)[1]
    group = np.flatnonzero(labels == np.bincount(labels).argmax())
    assert selectors.consensus(chunks, None, 0) == min(group, key=lambda i: table[i, group].sum())


def test_best_of_4_plays_one_of_the_majority_and_never_an_average(configure):
    chunks = np.ones((4, 50, 14)) * np.array([-1, 0.9, 1, 1.2])[:, None, None]
    assert np.array_equal(
        Desk(configure("strategy.candidates=4")).start(chunks).played.rows, chunks[2]
    )
    assert selectors.central(chunks, None, 0) == 1


@pytest.mark.parametrize("seed", range(3))
def test_pitfall_15_bid_compares_with_the_chunk_that_was_played(configure, seed):
    desk = Desk(configure("strategy.name=bid"))
    course, played = desk.start(np.zeros((16, 50, 14))), np.zeros((50, 14))
    for chunks in np.random.default_rng(seed).normal(size=(3, 16, 50, 14)):
        query = desk.ask(course.policy.time_of(12))
        u = np.clip((38 - np.arange(38)) / (38 - query.delay_rows + 1), 0, 1)
        weights = u * (np.exp(u) - 1) / (np.e - 1)
        costs = [
            sum(w * np.linalg.norm(c[i] - played[12 + i]) for i, w in enumerate(weights))
            for c in chunks
        ]
        verdict = desk.answer(chunks, query.time_s + 0.05)
        assert verdict.choice == np.argmin(costs)
        course, played = verdict.course, chunks[verdict.choice]


def test_hand_poses_are_the_vendors():
    cases = json.loads((DATA / "yam_dynamics_vectors.json").read_text())["poses"]
    joint_positions = np.array([[*case["q"], 0] for case in cases])
    positions, rotations = compute_grasp_poses([DEFAULT_SPEC], joint_positions)
    assert positions[:, 0] == pytest.approx(
        np.array([c["grasp_position"] for c in cases]), abs=1e-5
    )
    theirs = Rotation.from_matrix([case["grasp_rotation"] for case in cases])
    mounting = Rotation.from_matrix(rotations[:, 0]).inv() * theirs  # the same at every pose
    assert (mounting[0].inv() * mounting).magnitude().max() < 1e-4


def aac_by_the_book(candidates, state, config):
    rows = np.array([[state, *chunk] for chunk in candidates])
    positions, matrices = compute_grasp_poses([DEFAULT_SPEC] * 2, rows)
    opened = rows[..., [6, 13]] >= 0.5

    def turn(a, b):
        return (Rotation.from_matrix(b) * Rotation.from_matrix(a).inv()).as_rotvec()

    def spread(samples):
        return multivariate_normal(cov=np.cov(samples.T) + 1e-6 * np.eye(3)).entropy()

    entropies, motions = np.zeros((2, 50))
    for i, arm in np.ndindex(50, 2):
        p, m, g = positions[:, :, arm], matrices[:, :, arm], opened[:, :, arm]
        entropies[i] += spread((p[:, i + 1] - p[:, i]) / config.step_m) / 2
        entropies[i] += spread(turn(m[:, i], m[:, i + 1]) / config.step_rad) / 2
        entropies[i] += bernoulli(g[:, i + 1].mean()).entropy() / 2
        moved = np.linalg.norm(p[0, i + 1] - p[0, 0]) + np.linalg.norm(turn(m[0, 0], m[0, i + 1]))
        motions[i] += (moved + 0.2 * (len(set(g[0, : i + 2])) > 1)) / 2
    elbow = max(range(1, 50), key=lambda h: entropies[: h + 1].mean() - entropies[:h].mean())
    floor = next((h for h in range(2, 51) if motions[h - 1] > config.motion), 50)
    return max(2, elbow, floor)


@pytest.mark.parametrize(
    ("pace", "fork", "cause"), [(0.03, 20, "entropy"), (0.03, 33, "entropy"), (0.004, 6, "motion")]
)
def test_pitfall_15_aac_ends_where_the_candidates_part_and_says_why(configure, pace, fork, cause):
    config, rng = configure("strategy.name=aac"), np.random.default_rng(fork)
    state = np.array(config.robot.start_pose)
    spread = np.where(np.arange(50) < fork, 1e-4, 1e-2)[:, None]
    steps = pace * np.tile([1, 0, 0, 0, 0, 1, -1], 2) + spread * rng.normal(size=(20, 50, 14))
    candidates, desk = state + steps.cumsum(axis=1), Desk(config)
    desk.ask(0, at_rest=True)
    verdict = desk.answer(candidates, 0.1)
    length = aac_by_the_book(candidates, state, AacConfig())
    assert np.array_equal(verdict.course.played.rows, candidates[0, :length])
    assert (verdict.length_cause, length == fork) == (cause, cause == "entropy")


def looking_at(columns):
    return 0.3 * np.eye(len(columns))[columns]  # the rest of the attention goes to the pictures


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        (
            [1, 2, 3, 3, 3, 3, 3, 3, 3, 3],
            4,
        ),  # stalls at column 3, and the end does not make up for it
        ([1, 2, 3, 4, 5, 6, 7, 8, 9, 9], 10),
        ([1, 2, 3, 4, 4, 5, 5, 6, 7, 8], 10),
        ([0] * 10, 1),
    ],
)
def test_autohorizon_plays_as_far_as_the_attention_moves(columns, rows):
    assert lengths.by_attention(looking_at(columns)).rows == rows


def test_autohorizon_does_not_stop_at_a_row_that_is_unsure():
    attention = looking_at([1, 2, 3, 3, 4, 5, 5, 0, 0, 0])
    attention[3, :7] = 1  # its mean is 3 too
    assert lengths.by_attention(attention).rows == 6


def test_dvac_stops_at_the_first_row_above_the_last_five_calls_threshold():
    rule, calls = lengths.Variance(), np.random.default_rng(0).gamma(2, size=(20, 50))
    for call, variance in enumerate(calls):
        usual = calls[max(call - 5, 0) : max(call, 1)]
        over = [i for i in range(50) if variance[i] > usual.mean() + 2 * usual.std()]
        assert rule(variance).rows == max(1, min(over, default=50))
    assert rule(np.zeros(50)) == (50, "horizon")
    assert rule(np.full(50, 99.0)) == (1, "variance")
