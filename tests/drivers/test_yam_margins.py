"""Moves, collisions and heating with the errors and the stall measured on real arms."""

from contextlib import closing

import numpy as np
import pytest

from drivers.sim.rig import Rig
from rtcore.errors import Fault
from rtcore.motion import moves
from tests.support.scripted import answering, play, recorded_faults, running

SAG = "sim.steady_state_error_rad=[0.04, 0.1, -0.04, -0.1, 0.04, 0.04]"
RISE = "sim.steady_state_error_rad=[-0.04, -0.1, 0.04, 0.1, -0.04, -0.04]"
LOADED = "sim.payload_kg=0.3", "sim.vendor_friction=true", "robot.sag_compensation=false"
STRETCHED = f"robot.start_pose={[0, 2.8, 2.8, 0, 0, 0, 1] * 2}"


@pytest.mark.parametrize(
    "overrides",
    [
        (SAG,),
        (RISE,),
        (SAG, STRETCHED),
        (SAG, STRETCHED, "robot.model=yam_ultra_v2"),
        (SAG, "robot.sag_compensation=true"),
        (RISE, "robot.sag_compensation=true"),
    ],
)
def test_start_and_home_complete_with_the_largest_errors_and_a_payload(configure, overrides):
    with closing(Rig(configure(*LOADED, *overrides))) as rig:
        rig.start()
        controller = rig.controller
        assert np.abs(controller.measured - controller.command)[[1, 3]].max() > 0.03
        moves.home(controller, controller.arms)
        assert all(map(controller.is_parked, controller.arms))


@pytest.mark.parametrize("error", [SAG, RISE])
@pytest.mark.parametrize(("joint", "blocked_range"), [(2, (0, 1.1)), (4, (-0.8, 1))])
def test_a_collision_is_detected_despite_those_errors(configure, error, joint, blocked_range):
    with closing(Rig(configure(*LOADED, error))) as rig:
        rig.sim.world.model.joint(f"left_link{joint}").range = blocked_range
        with pytest.raises(Fault, match=f"left_joint{joint} is blocked"):
            rig.start()


def test_a_stiffer_wrist_detects_a_collision_at_a_smaller_error(configure):
    """0.2 rad is 8 N·m at its kp of 40, and less than half of `limits.lead`."""
    with closing(Rig(configure("robot.model=yam_ultra_v2"))) as rig:
        rig.sim.world.model.joint("left_link4").range = -1.05, 1
        with pytest.raises(Fault, match="left_joint4 is blocked"):
            rig.start()


def test_sag_compensation_cancels_a_mass_error_and_outlasts_a_stop(configure):
    def script(run):
        yield from running(run)
        yield "stop"
        yield 1
        assert run.world.angles[:5] == pytest.approx([0, 1.45, 1.45, -1.25, 0], abs=0.01)

    config = configure("sim.mass_error=0.3", "sim.vendor_friction=true")
    hold = answering(lambda _: [config.robot.start_pose] * 50)
    assert recorded_faults(play(config, script, hold)) == []


def test_physical_arms_keep_their_sag_by_default(configure):
    with closing(Rig(configure("sim.steady_state_error_rad=[0.03, 0, 0, 0, 0, 0]"))) as rig:
        rig.robot.physical = True
        rig.start()
        assert rig.sim.world.angles[0] == pytest.approx(0.03, abs=0.003)


def test_sag_compensation_is_bounded_and_does_not_push_a_floating_arm(configure):
    with closing(Rig(configure("sim.steady_state_error_rad=[0.09, 0, 0, 0, 0, 0]"))) as rig:
        rig.start()
        assert rig.sim.world.angles[0] == pytest.approx(0.09 - 4 / 80, abs=0.003)
        rig.robot.set_floating(True)
        rig.controller.sleep(1)
        assert abs(rig.sim.world.angles[0]) < 0.1


@pytest.mark.parametrize(("torque_nm", "expected_rise_c"), [(7.7, 22), (7.7 / 2, 22 / 4)])
def test_heating_reproduces_the_measured_stall_and_scales_with_torque_squared(
    configure, torque_nm, expected_rise_c
):
    with closing(Rig(configure())) as rig:
        motor = rig.sim.simulator.motors[6]
        motor.status, motor.temperature_c, rig.sim.world.torques[6] = 1, 43, torque_nm
        for _ in range(50):
            motor.heat(0.1)
        assert motor.temperature_c - 43 == pytest.approx(expected_rise_c, abs=0.8)


def test_a_stretched_arm_lowers_itself_well_before_its_shoulder_trips(configure):
    def script(run):
        yield from running(run)
        yield "stop"
        shoulder, peak_c = run.motors[1], 0
        shoulder.temperature_c = 78
        while shoulder.status == 1:
            peak_c = max(peak_c, shoulder.temperature_c)
            yield 0.1
        assert (shoulder.status, 80 < peak_c < 92) == (0, True)  # disabled; it trips at 100

    play(configure(STRETCHED), script)
