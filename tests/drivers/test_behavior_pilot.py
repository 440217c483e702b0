import json

import numpy as np
import pytest

from rtcore import records
from rtcore.behavior import open_pilot
from rtcore.config_file import load_config
from rtcore.episode import read_episode
from rtcore.errors import ConfigError, Fault
from rtcore.strategy import saved
from rtcore.websocket.codec import BadMessage
from tests.support import DATA
from tests.support.behavior import RESTING, observation, wandering
from tests.support.scripted import OFFER

MOVING = "strategy.execute_rows=12", "policy.extra_delay_ms=150"
SETTINGS = {
    "baseline": (),
    "waiting": ("policy.extra_delay_ms=100",),
    "paint": ("strategy.name=paint", "strategy.initial_delay_rows=8", *MOVING),
    "act": ("strategy.name=act", "policy.extra_delay_ms=70"),
    "carry": ("strategy.name=carry", "strategy.join_rows=5", *MOVING),
}


def drive(pilot, steps, **options):
    return np.array([pilot.act(observation(**options)) for _ in range(steps)])


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("step", [1, 21, 47])
def test_a_restored_policy_goes_on_exactly(pilot_for, setting, step):
    first, second = pilot_for(*SETTINGS[setting]), pilot_for(*SETTINGS[setting])
    drive(first, step)
    drive(second, 30, task=2)
    second.restore(first.save())
    assert np.array_equal(drive(first, 80), drive(second, 80))
    assert first.save() == second.save()
    assert first.sessions[0].exchange.belief.stage > 0


def test_saved_state_of_format_version_1_still_opens_and_a_newer_one_is_named(pilot_for):
    pilot, data = pilot_for(*SETTINGS["paint"]), (DATA / "behavior_state_v1.msgpack").read_bytes()
    pilot.restore(data)
    assert (pilot.sessions[0].step, drive(pilot, 40).shape) == (47, (40, 23))
    with pytest.raises(ValueError, match="format version 2"):
        saved.decode(data.replace(b"format_version\x01", b"format_version\x02"))


def test_fault_3_noise_does_not_depend_on_what_ran_before(pilot_for):
    pilot = pilot_for()
    first = drive(pilot, 50)
    drive(pilot, 7, task=5)
    assert np.array_equal(drive(pilot, 50), first)
    assert not np.array_equal(drive(pilot_for("run.seed=1"), 50), first)


def test_rows_have_their_own_state_and_query_in_one_batch(pilot_for):
    pilot, both = pilot_for(), observation(rows=2)
    both["task_id"][1] = 7
    actions = np.array([pilot.act(both) for _ in range(45)])
    assert [len(batch) for batch in pilot.batches] == [2, 2, 2]
    for row, task in enumerate((1, 7)):
        assert np.array_equal(actions[:, row], drive(pilot_for(), 45, task=task))


def test_chunk_replay_plays_the_same_steps_or_is_declined(pilot_for):
    pilot, expected = pilot_for(), drive(pilot_for(), 40)
    assert np.array_equal(
        np.vstack([pilot.act_ahead(observation(), 10) for _ in range(4)]), expected
    )
    assert [len(pilot.act_ahead(observation(), 15)) for _ in range(2)] == [15, 1]
    assert len(pilot_for(*SETTINGS["paint"]).act_ahead(observation(), 2)) == 1


def test_while_a_delayed_reply_is_awaited_the_base_stops_and_the_arms_hold(pilot_for):
    pilot = pilot_for("policy.extra_delay_ms=100", model=lambda _: (np.full((30, 23), 0.1), 0))
    actions = drive(pilot, 46)
    assert actions[:, 0] == pytest.approx(([0] * 3 + [0.13] * 20) * 2)
    assert actions[:, 7] == pytest.approx([0] * 3 + [0.1] * 43)


def test_paint_under_a_simulated_delay_is_conditioned_and_never_waits(pilot_for):
    pilot = pilot_for(*SETTINGS["paint"])
    drive(pilot, 300)
    (report,) = pilot.reset()
    chunks = report.summary.chunks
    assert (chunks.conditioned, chunks.rejected) == (chunks.accepted - 1, {})
    assert report.summary.seconds_without_rows == pytest.approx(5 / 30, abs=1e-3)
    assert report.summary.latency_ms.p50 > 150


def test_a_speed_up_keeps_asking_although_its_rows_fall_between_steps(pilot_for):
    pilot = pilot_for(
        "strategy.name=paint", "strategy.execute_rows=15", "policy.extra_delay_ms=300"
    )
    drive(pilot, 150)
    summary = pilot.reset()[0].summary
    assert (summary.underruns, summary.chunks.conditioned > 8) == (0, True)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["strategy.name=paint", "policy.extra_delay_ms=200"], "d = 9, s = 26 and H = 30"),
        (["policy.extra_delay_ms=6000", "policy.timeout_s=10"], "silence_s"),
        (["strategy.name=aac"], "kinematics"),
        (["run.output_dir=/dev/null/runs"], "run.output_dir"),
        (["limits.velocity=[1, 1, 1, 1, 1]"], "has 5 values"),
    ],
)
def test_what_would_fail_in_an_episode_is_refused_at_the_start(overrides, reason):
    with (
        pytest.raises(ConfigError, match=reason),
        open_pilot(load_config("configs/behavior.toml", overrides)),
    ):
        pass


@pytest.mark.parametrize("executor", ["smooth", "mpc"])
def test_any_executor_opens_the_gripper_far_enough_to_let_go(pilot_for, executor):
    def model(request):
        return np.tile(np.eye(23)[14] * (0.95 if request.number else -0.9), (30, 1)), 0

    assert drive(pilot_for(f"control.executor={executor}", model=model), 30)[-1, 14] == 1


def test_a_delayed_correction_holds_the_arms_where_they_are_when_it_comes(pilot_for):
    pilot, proprio = pilot_for("policy.extra_delay_ms=100"), np.zeros(61)  # both hands are closed
    drive(pilot, 3, proprio=proprio)
    proprio[3] = -0.5
    assert drive(pilot, 1, proprio=proprio)[0, [7, 14]] == pytest.approx([-0.5, 1])


def test_the_limiter_is_optional(pilot_for):
    def fastest(*overrides):
        pilot = pilot_for(
            *overrides, model=lambda r: (np.full((30, 23), 0.05 * (-1) ** r.number), 0)
        )
        return np.abs(np.diff(drive(pilot, 60)[:, 7])).max() * 30

    assert fastest() == pytest.approx(3)
    assert fastest("behavior.limiter=true", "limits.velocity=0.5") == pytest.approx(0.5, abs=0.01)


def test_fault_4_an_episode_reports_its_grippers_and_is_recorded_like_any_other(
    pilot_for, tmp_path
):
    chunk = np.zeros((30, 23))
    chunk[:, [14, 22]] = 0.994, -0.5
    pilot = pilot_for(model=lambda _: (chunk, 0))
    assert drive(pilot, 25)[:, 14].tolist() == [1] * 25
    (report,) = pilot.reset()
    written = json.loads(next(tmp_path.glob("*.json")).read_text())
    assert written["grippers"] == {
        "left_gripper": {"commanded": [1, 1], "measured": [1, 1], "snapped": 25},
        "right_gripper": {"commanded": [-0.5, -0.5], "measured": [1, 1], "snapped": 0},
    }
    found = list(read_episode(report.summary.episode))
    counts = [sum(isinstance(r, kind) for r in found) for kind in (records.Tick, records.Request)]
    assert (counts, len(found[0].joints)) == ([25, 2], 23)


@pytest.mark.parametrize("slowing", ["control.executor=smooth", "behavior.limiter=true"])
def test_a_snapped_gripper_gets_exactly_1_before_a_slowed_command_would(pilot_for, slowing):
    chunk, proprio = np.zeros((30, 23)), RESTING.copy()
    chunk[:, [14, 22]] = 0.95
    proprio[[24, 25]] = 0.04
    commands = drive(pilot_for(slowing, model=lambda _: (chunk, 0)), 20, proprio=proprio)[:, 14]
    assert set(commands[commands > 0.9]) == {1}


def test_a_correction_does_not_make_the_snap_drop_what_the_other_hand_holds(pilot_for):
    chunk, proprio = np.full((30, 23), 0.01), RESTING.copy()
    pilot = pilot_for(model=lambda _: (chunk, 0))
    drive(pilot, 20)
    proprio[[24, 25, 49, 50]] = 0, 0, 0.048, 0.048  # closed on nothing, and on something wide
    assert drive(pilot, 1, proprio=proprio)[0, [14, 22]] == pytest.approx([1, 0.9], abs=1e-5)
    assert pilot.reset()[0].summary.chunks.rejected == {"corrected": 1}


@pytest.mark.parametrize(
    ("options", "frame", "warned"),
    [
        ({"proprio": np.zeros(256)}, "fixed", False),
        ({"proprio": np.zeros(256)}, "robot", True),
        ({"rows": 1}, "fixed", True),
        ({"rows": 1}, "robot", False),
        ({}, "robot", True),
    ],
)
def test_fault_2_another_frame_of_base_velocity_is_warned_of(
    pilot_for, caplog, options, frame, warned
):
    pilot = pilot_for(f"behavior.base_frame={frame}")
    drive(pilot, 2, **options)
    assert caplog.text.count("reports base velocity") == warned
    assert pilot.reset()[0].evaluator in ("2025", "v3.9.0 to v3.9.2", "v3.9.3 or later")


def test_a_model_that_reads_text_gets_the_tasks_prompt(pilot_for):
    pilot = pilot_for("behavior.prompts.70=Sweep {the} floor", offer=OFFER)
    for task in (1, 70):
        drive(pilot, 1, task=task)
    asked = [(request.prompt, request.task) for (request,) in pilot.batches]
    assert asked == [("picking_up_trash", None), ("Sweep {the} floor", None)]
    with pytest.raises(BadMessage, match=r"task_id is 71.*behavior\.prompts"):
        drive(pilot, 1, task=71)


def test_a_step_that_failed_can_be_tried_again(pilot_for):
    failures = [Fault("the server is away")]

    def flaky(request):
        if request.number == 1 and failures:
            raise failures.pop()
        return wandering(request)

    pilot = pilot_for(model=flaky)
    before = drive(pilot, 20)
    with pytest.raises(Fault):
        drive(pilot, 1)
    assert np.array_equal(np.vstack([before, drive(pilot, 30)]), drive(pilot_for(), 50))
