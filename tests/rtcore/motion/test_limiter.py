import numpy as np
import pytest

from tests.support.plant import PERIOD, Plant


def test_legal_motion_passes_unchanged():
    plant = Plant(2)
    t = np.arange(121) / 30
    wave = np.sin(np.pi * t / 2) ** 4
    plant.play(np.column_stack([0.8 * wave, -0.3 * wave]))
    ticks = plant.run(4)
    assert np.abs(ticks["command"] - ticks["reference"]).max() < 1e-9
    assert not ticks["limited"].any()
    assert plant.sent[:, 0].max() == pytest.approx(0.8)


def test_it_lets_go_once_motion_is_legal_again():
    plant = Plant()
    plant.play(0.2 + 0.4 * np.sin(np.pi * np.arange(128) / 30))  # begins with a jump
    assert plant.run(1.5)["limited"].any()
    assert not plant.run(2)["limited"].any()
    plant.assert_legal()


@pytest.mark.parametrize("smooth_hz", [8, 1e12])
@pytest.mark.parametrize(
    ("step", "velocity", "acceleration", "seconds"),
    [(0.1, 0.25, 0.5, 1.0), (1, 2, 8, 1.0), (1e-4, 2, 8, 0.4), (-2, 2, 8, 1.5)],
)
def test_pitfall_7_a_step_neither_overshoots_nor_rings(
    step, velocity, acceleration, seconds, smooth_hz
):
    plant = Plant(velocity=velocity, acceleration=acceleration, smooth_hz=smooth_hz)
    plant.play([step, step])
    plant.run(seconds)
    assert plant.sent[-1] == pytest.approx(step, abs=1e-6)
    plant.run(1)
    assert np.diff(plant.sent[:, 0] * np.sign(step)).min() > -1e-7
    plant.assert_legal()


@pytest.mark.parametrize("smooth_hz", [8, 1e12])
def test_a_limited_arm_keeps_to_its_line(smooth_hz):
    goal = np.array([1.0, 0.5, -0.2, 0.05])
    plant = Plant(4, velocity=0.5, acceleration=2, lead=0.3, smooth_hz=smooth_hz)
    plant.play([goal, goal])
    plant.run(3)
    assert plant.sent[-1] == pytest.approx(goal)
    assert np.abs(plant.sent - np.outer(plant.sent[:, 0], goal)).max() < 0.02  # 0.25 if apart
    plant.assert_legal()


def test_it_stops_at_a_position_limit_from_full_speed():
    plant = Plant(upper=1)
    plant.play(np.arange(100) / 30 * 1.9)
    plant.run(2)
    assert plant.sent[-1] == pytest.approx(1)
    assert plant.retreat() < 1e-4
    plant.assert_legal()


def test_a_joint_found_outside_its_limits_comes_back_smoothly():
    plant = Plant(start=-0.2, lower=0)
    plant.play([-0.5, -0.5])
    plant.run(1)
    assert plant.sent[-1] == pytest.approx(0, abs=1e-6)
    plant.assert_legal()


def test_the_target_waits_for_a_blocked_joint_and_is_not_dragged_by_it():
    plant = Plant(lead=0.25)
    plant.stuck_at = [0.0]
    plant.play(np.arange(128) / 30)
    plant.run(1.5)
    assert plant.sent.max() == pytest.approx(0.25, abs=1e-6)
    plant.stuck_at = [-1.0]
    plant.run(1)
    assert plant.sent[-100:] == pytest.approx(0.25, abs=1e-6)
    plant.assert_legal()


@pytest.mark.parametrize("seed", range(40))
def test_hostile_plans_come_out_legal_and_the_limiter_still_arrives(seed):
    rng = np.random.default_rng(seed)
    draw = lambda low, high: np.exp(rng.uniform(np.log(low), np.log(high), 3))  # noqa: E731
    plant = Plant(
        3, lower=-draw(0.05, 1), upper=draw(0.05, 1), velocity=draw(0.2, 5),
        acceleration=draw(0.5, 50), jerk=draw(5, 5000), lead=draw(0.1, 2),
        smooth_hz=rng.choice([8, 1e12]),
    )  # fmt: skip
    for _ in range(30):
        rows = rng.normal(size=(rng.integers(2, 60), 3)) * 10 ** rng.uniform(-4, 4)
        rows = rows.cumsum(axis=0) if rng.random() < 0.5 else rows
        plant.play(rows, plant.now + rng.normal(0, 0.2), 10 ** rng.uniform(-3, 0))
        plant.stuck_at = rng.normal(size=3) if rng.random() < 0.2 else None
        if rng.random() < 0.1:
            plant.executor.hold()
        plant.run(rng.uniform(0.01, 0.6))
    plant.stuck_at = None
    plant.play(np.full((2, 3), 0.04))
    plant.run(15)
    assert plant.sent[-10:] == pytest.approx(0.04, abs=1e-6)
    plant.assert_legal()


def test_the_check_itself_notices_a_broken_limit():
    plant = Plant()
    plant.play([1, 1])
    plant.run(100 * PERIOD)
    plant.limits["acceleration"] = 7.9
    with pytest.raises(AssertionError, match="acceleration"):
        plant.assert_legal()
