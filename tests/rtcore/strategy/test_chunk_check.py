"""Implausible chunks never reach the motors, and legitimate chunks are never rejected."""

import numpy as np
import pytest
from msgspec.structs import replace

from drivers.behavior import r1pro
from rtcore import records
from rtcore.config_file import load_config
from rtcore.episode import read_episode
from rtcore.errors import Fault
from rtcore.exchange import Exchange
from rtcore.link.client import TRIAL_NUMBER
from rtcore.robot import make_robot
from rtcore.strategy.chunk_check import check_chunk
from rtcore.strategy.composition import Strategy
from rtcore.strategy.presets import PRESETS
from tests.support import behavior, can_checker
from tests.support.scripted import MODEL, OFFER, answering, episode, play, recorded_faults

START = np.array([0, 1.45, 1.45, -1.25, 0, 0, 1] * 2)
TIMES_S = np.arange(50) / 30
SCALES = pytest.mark.parametrize("scale", [180 / np.pi, 0], ids=["degrees", "zeros"])


def make_chunk(state, index=0, offsets=0):
    """Hold `state`, with `offsets` added to one joint."""
    actions = np.tile(np.asarray(state, float), (50, 1))
    actions[:, index] += offsets
    return actions


def run_exchange(config, get_chunk, plans, offer=OFFER):
    """Run 3 s of requests without a simulator. Committed plans are appended to `plans`."""
    robot, answer = make_robot(config), answering(get_chunk)
    strategy = Strategy(config, robot.joints, robot.hand_poses)
    exchange = Exchange(config, strategy, offer, lambda p: plans.append(p) or 1, lambda _: 0, None)
    for now_s in np.arange(300) / 100:
        if query := exchange.due(now_s, at_rest=True):
            exchange.on_reply(answer(exchange.request(query, START, {})), now_s)


@SCALES
@pytest.mark.parametrize("valid_count", [0, 1])
@pytest.mark.parametrize("name", PRESETS)
def test_no_strategy_commits_an_implausible_chunk(configure, name, valid_count, scale):
    def get_chunk(request):
        return make_chunk(START) * (1 if request.number < valid_count else scale)

    plans = []
    with pytest.raises(Fault, match=r"implausible chunk: .*left_joint2"):
        run_exchange(configure(f"strategy.name={name}"), get_chunk, plans)
    assert len(plans) == valid_count


@pytest.mark.parametrize(
    ("moment", "scale", "expected"),
    [
        ("first", 0, "every action is 0, while left_joint2 is at 1.4"),
        ("running", 180 / np.pi, "left_joint2 jumps from 1.45 to 83.08 at timestep 0"),
        ("resumed", 180 / np.pi, "to 83.08 at timestep 0"),
    ],
)
def test_an_implausible_chunk_faults_and_moves_no_motor(
    configure, tmp_path, moment, scale, expected
):
    is_broken = moment == "first"

    def get_chunk(request):
        return make_chunk(START) * (scale if is_broken and request.number < TRIAL_NUMBER else 1)

    def script(run):
        nonlocal is_broken
        yield "start"
        yield lambda: run.daemon.state in ("running", "faulted")
        yield 0.3
        if moment == "resumed":
            yield "pause"
            is_broken = True
            yield "start"
        is_broken = True
        yield lambda: run.daemon.state == "faulted"
        yield 0.5

    run = play(configure(f"sim.can_log={tmp_path}/log"), script, answering(get_chunk))
    (fault,) = recorded_faults(run)
    assert expected in fault
    assert "To fix: " in fault
    chunks = [r for r in read_episode(run.task.summary().episode) if isinstance(r, records.Chunk)]
    assert (chunks[-1].refusal, chunks[-1].reply is not None) == ("implausible", True)
    for (_, motor), stream in can_checker.streams(tmp_path / "log").items():
        targets = stream.target[np.argmax(np.abs(stream.target - START[motor - 1]) < 0.005) :]
        assert motor == 7 or np.abs(targets - START[motor - 1]).max() < 0.01


@pytest.mark.parametrize(
    ("state", "actions", "expected"),
    [
        (START, make_chunk(START, 8, 0.69), None),
        (START, make_chunk(START, 8, 0.71), "right_joint2 jumps from 1.45 to 2.16 at timestep 0"),
        (START, make_chunk(START, 4, -1.0 * (TIMES_S >= 1)), "to -1.00 at timestep 30"),
        (START, make_chunk(START, 4, 1.3 * TIMES_S), None),
        (START, make_chunk(START, 4, 3 * TIMES_S), "left_joint5 is 2.30 at timestep 23, outside"),
        (START, make_chunk(START, 6, -2 * (np.arange(50) % 2)), None),  # a gripper
        (0.2 * START, np.zeros((50, 14)), "every action is 0"),  # below max_action_jump
        (0.05 * START, np.zeros((50, 14)), None),
    ],
)
def test_each_bound(configure, state, actions, expected):
    config = configure()
    joints, max_jump = make_robot(config).joints, config.limits.max_action_jump
    finding = check_chunk(actions, state, state, joints, max_jump)
    assert finding is None if expected is None else expected in finding.detail


@pytest.mark.parametrize(("position", "is_valid"), [(0, True), (2, True), (-1, False), (3, False)])
def test_a_chunk_may_continue_the_plan_or_the_measurement(configure, position, is_valid):
    planned, actions = make_chunk(START, 0, 2)[0], make_chunk(START, 0, position)
    finding = check_chunk(actions, planned, START, make_robot(configure()).joints, 0.7)
    assert (finding is None) == is_valid


@pytest.mark.parametrize(("scale", "is_valid"), [(1, True), (180 / np.pi, False), (0, False)])
def test_a_shadow_run_accepts_chunks_that_begin_away_from_the_arms(configure, scale, is_valid):
    """The arms stay at the rest pose, and the policy's actions are at the start pose."""

    def script(run):
        yield "start"
        yield lambda: run.daemon.state in ("holding", "faulted")

    answer = answering(lambda _: scale * make_chunk(START))
    faults = play(configure(), script, answer, seconds=1, shadow=True).daemon.faults
    assert ["implausible chunk" in fault for fault in faults] == ([] if is_valid else [True])


def test_random_weights_are_exempt(configure):
    plans, offer = [], replace(OFFER, model=replace(MODEL, origin="random"))
    run_exchange(configure(), lambda _: make_chunk(START, 0, 2), plans, offer)
    assert plans


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("paint", "limits.velocity=0.3"),
        ("inpaint", "workspace.keep_out=[{lower = [-1, 0.45, 0], upper = [1, 1, 1]}]"),
    ],
    ids=["limiter", "guard"],
)
def test_a_policy_that_is_held_back_is_no_fault(configure, setting, name):
    def get_chunk(request):
        """With inpainting, it returns to the measured position after its action prefix."""
        prefix = request.sampler.prefix or []
        origin = prefix[0] if prefix and name == "paint" else request.state
        actions = make_chunk(origin, 0, np.minimum(2 * TIMES_S, 2.5 - origin[0]))
        return [*prefix, *actions[len(prefix) :]]

    run = episode(configure(setting, f"strategy.name={name}"), answering(get_chunk), 2.5)
    assert run.summary.faults == []
    assert max(tick.reference[0] - tick.measured[0] for tick in run.ticks) > 0.8


def test_fast_motion_with_a_long_delay_is_no_fault(configure):
    def get_chunk(request):
        """A triangle wave from the state, in a direction that reverses with each chunk."""
        unfolded = request.state[5] + 3.7 * (-1) ** (request.number % 2) * TIMES_S
        return make_chunk(START, 5, 4 / np.pi * np.arcsin(np.sin(np.pi / 4 * unfolded)))

    limits = "limits.velocity=4", "limits.acceleration=40", "limits.lead=1"
    schedule = "strategy.initial_delay_rows=14", "strategy.execute_rows=14"
    config = configure(*schedule, *limits)
    run = episode(config, answering(get_chunk), 3, lambda _: 0.4)
    assert (run.summary.faults, run.summary.chunks.rejected) == ([], {})
    assert np.abs(np.diff([tick.command[5] for tick in run.ticks])).max() > 0.036


@pytest.mark.parametrize("setting", ["policy.extra_delay_ms=300", "limits.velocity=0.3"])
def test_the_shipped_policy_needs_under_half_of_the_limit(shipped, configure, setting):
    config = configure(setting, "limits.max_action_jump=0.35")
    assert episode(config, shipped.answer, 4).summary.faults == []


def test_behavior_checks_positions_but_not_velocities():
    def get_chunk(request):
        actions = np.tile(request.state, (30, 1))
        actions[:, [0, 1, 2, *r1pro.GRIPPERS]] = np.where(np.arange(30) % 2, 1, -1)[:, None]
        actions[:, 8] += request.number == 2
        return actions, 0

    config = load_config(
        "configs/behavior.toml", ["behavior.record=false", "behavior.limiter=true"]
    )
    pilot = behavior.scripted_pilot(config, get_chunk)
    while len(pilot.batches) < 2:
        pilot.act(behavior.observation())
    with pytest.raises(Fault, match="left_joint2 jumps"):
        [pilot.act(behavior.observation()) for _ in range(30)]


def test_a_behavior_correction_during_fast_motion_is_no_fault():
    settings = "strategy.name=async", "strategy.execute_rows=13", "policy.extra_delay_ms=400"
    config = load_config(
        "configs/behavior.toml", ["behavior.record=false", "behavior.limiter=true", *settings]
    )
    pilot = behavior.scripted_pilot(config, lambda request: (np.tile(request.state, (30, 1)), 0))
    proprio = behavior.RESTING.copy()
    proprio[[24, 25]] = 0  # the left gripper has closed on nothing
    for step in range(14):
        proprio[3] = -3.7 * step / 30
        action = pilot.act(behavior.observation(proprio))
    assert action[r1pro.GRIPPERS[0]] > -0.9  # the correction opens it, at the limiter's speed
