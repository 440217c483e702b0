"""Pending starts, repeated commands, signals and routes, judged from the frames in lockstep."""

from itertools import pairwise

import numpy as np
import pytest

from rtcore.daemon.desk import Desk
from rtcore.episode.mark import read_mark
from rtcore.motion.route import Route
from rtcore.robot import make_robot
from tests.support import can_checker
from tests.support.routes import START, WAYPOINTS, compute_route_distance, configure_route
from tests.support.scripted import play, ramp, running

ENABLE = "#FFFFFFFFFFFFFFFC"


def set_server(run, is_up):
    link = run.task._link
    link.send = type(link).send.__get__(link) if is_up else lambda _: None


def get_status(run):
    return Desk(run.sim.config, run.daemon, run.task).answer("status")


def wait_for_state(run, state):
    return lambda: run.daemon.state == state


def read_targets(log, start_s=0):
    """Return the left arm's joint targets from the frames, as [ticks, 6]."""
    streams = [can_checker.streams(log)["can_left", motor] for motor in range(1, 7)]
    columns = [stream.target[stream.time > start_s] for stream in streams]
    return np.column_stack([column[-min(map(len, columns)) :] for column in columns])


def test_a_waiting_start_is_visible_and_stop_cancels_it(config, log):
    def script(run):
        set_server(run, is_up=False)
        first, second = run.daemon.submit("start"), run.daemon.submit("start")
        yield 2
        status = get_status(run)
        assert status["state"] == "waiting"
        assert status["waiting_for"] == f"the policy server at {config.policy.endpoint}"
        assert (yield "start") is None
        assert (yield "stop") is None
        assert first.error.result(0) == second.error.result(0) == "cancelled by stop"
        set_server(run, is_up=True)
        yield 5
        assert get_status(run) == {"state": "off", "faults": []}

    play(config, script)
    assert ENABLE not in log.read_text()


def test_a_check_leaves_a_waiting_run_waiting(config, log):
    def script(run):
        set_server(run, is_up=False)
        yield wait_for_state(run, "waiting")
        assert (yield "check") is None
        run.motors[0].registers[22] = 8.0
        assert "register 22" in (yield "check")
        run.motors[0].registers[22] = 10.0
        assert (run.daemon.state, ENABLE in log.read_text()) == ("waiting", False)
        set_server(run, is_up=True)
        yield 60

    run = play(config, script, stay=False, seconds=1)
    assert (run.ended, run.daemon.failure_count) == (True, 0)
    assert run.task.summary().chunks.accepted > 0


@pytest.mark.parametrize("delay_s", [1, 70])
def test_physical_arms_need_a_second_start_after_a_wait(config, log, delay_s):
    def script(run):
        run.task.robot.physical = True
        set_server(run, is_up=False)
        first = run.daemon.submit("start")
        yield wait_for_state(run, "waiting")
        set_server(run, is_up=True)
        yield first.error.done
        assert "confirmation" in first.error.result()
        assert "confirmation" in get_status(run)["waiting_for"]
        yield delay_s
        assert ENABLE not in log.read_text()
        assert run.daemon.state == ("waiting" if delay_s < 60 else "off")
        assert (yield "start") is None
        assert (run.daemon.state, ENABLE in log.read_text()) == ("starting", True)

    play(config, script)


def test_a_stop_during_the_last_checks_of_a_start_enables_no_motor(config, log):
    def script(run):
        inspect = run.task.robot.inspect
        run.task.robot.inspect = lambda clock: run.daemon.submit("stop") and inspect(clock)
        assert (yield "start") == "cancelled by stop"
        yield 2

    play(config, script)
    assert ENABLE not in log.read_text()


def test_double_clicks_succeed_and_act_once(config, log):
    def click_twice(run, name):
        commands = run.daemon.submit(name), run.daemon.submit(name)
        yield 0.1
        commands += (run.daemon.submit(name),)
        yield lambda: all(command.error.done() for command in commands)
        assert [command.error.result() for command in commands] == [None] * 3

    def script(run):
        yield from click_twice(run, "start")
        yield wait_for_state(run, "running")
        for name, state in ("pause", "paused"), ("reset", "paused"), ("start", "running"):
            yield from click_twice(run, name)
            assert run.daemon.state == state
        yield from click_twice(run, "home")
        yield wait_for_state(run, "off")

    play(config, script)
    assert len(list(log.parent.glob("*.mcap"))) == 1


def test_off_is_reported_only_when_every_motor_confirms_it(config):
    def script(run):
        yield "open"
        run.motors[3].answers = False
        assert "left_joint4" in (yield "release")
        assert run.daemon.state == "faulted"
        assert "left_joint4" in (yield "reset")
        run.motors[3].answers = True
        assert (yield "reset") is None
        assert (run.daemon.state, run.daemon.faults) == ("off", [])
        assert not run.sim.simulator.powered

    play(config, script)


def test_a_motor_that_trips_as_a_home_begins_is_a_fault(config):
    def script(run):
        yield from running(run)
        yield "stop"
        yield "home"
        run.motors[11].stop(0xA)
        yield 0.1
        yield "stop"
        assert run.daemon.state == "faulted"
        assert "right_joint5" in run.daemon.faults[0]

    play(config, script)


def test_a_fault_outlasts_a_home_that_is_stopped(config):
    def script(run):
        yield from running(run)
        run.motors[12].stop(0xA)
        yield wait_for_state(run, "faulted")
        yield "home"
        yield 1
        yield "stop"
        assert "a fault is latched" in (yield "start")

    play(config, script)


@pytest.mark.parametrize("commands", [["stop"], ["pause"], ["stop", "float"], ["stop", "open"]])
def test_a_signal_moves_nothing_after_the_operator_has_intervened(config, log, caplog, commands):
    def script(run):
        yield from running(run)
        for command in commands:
            assert (yield command) is None
        run.signal_s = run.sim.now()
        run.daemon.submit("terminate")
        yield 60

    run = play(config, script)
    assert (run.ended, run.sim.simulator.powered) == (True, True)
    assert np.ptp(read_targets(log, run.signal_s), axis=0).max() < 0.005
    assert can_checker.streams(log)["can_left", 2].kp[-1] > 0
    assert "then `rtcore ctl home`" in caplog.text


def test_a_start_right_after_a_second_ctrl_c_does_not_let_the_move_play_on(config, log):
    def script(run):
        yield from running(run)
        run.daemon.submit("interrupt")
        yield lambda: run.world.angles[1] < 1.2
        set_server(run, is_up=False)
        run.daemon.submit("interrupt"), run.daemon.submit("start")
        yield 3
        assert (run.daemon.state, read_targets(log)[-1, 1] > 1) == ("waiting", True)

    play(config, script)


def test_a_signal_homes_arms_that_hold_after_a_normal_end(config, log):
    def script(run):
        yield "start"
        yield wait_for_state(run, "holding")
        yield 8
        run.daemon.submit("terminate")
        yield 60

    run = play(config, script, seconds=0.5)
    assert (run.ended, run.sim.simulator.powered) == (True, False)
    assert abs(read_targets(log)[-1, 1]) < 0.01


def test_interrupted_moves_continue_along_the_route(configure, log):
    def interrupt(run, command, condition):
        """Return the targets of a move until `condition`, and stop it there."""
        yield command
        start_s = run.sim.now()
        yield lambda: condition(run.world.angles)
        yield "stop"
        return read_targets(log, start_s)

    def script(run):
        yield from interrupt(run, "start", lambda angles: angles[1] > 1.1)  # past both waypoints
        targets = yield from interrupt(run, "start", lambda _: run.daemon.state == "running")
        assert targets[:, 1].min() > 1.1
        targets = yield from interrupt(run, "start", lambda _: run.daemon.state == "running")
        assert targets[:, 1].min() > 1.4
        yield from interrupt(run, "home", lambda angles: angles[1] < 0.3)
        targets = yield from interrupt(run, "home", lambda _: run.daemon.state == "off")
        assert targets[:, 1].max() < 0.3

    play(configure_route(configure, f"sim.can_log={log}"), script, ramp(0))
    targets = read_targets(log)
    distances = np.array([*map(compute_route_distance, targets[::5])])
    assert distances[np.argmax(distances < 0.01) :].max() < 0.05  # it began with a sagged wrist
    for waypoint in WAYPOINTS:  # once each way
        is_near = np.linalg.norm(targets - waypoint[:6], axis=1) < 0.02
        assert sum(after > before for before, after in pairwise(is_near)) == 2


def test_a_start_that_is_stopped_beside_the_route_goes_back_down(config, log):
    def script(run):
        run.world.data.joint("left_link1").qpos = -2.4
        yield "start"
        yield lambda: run.world.angles[1] > 0.3
        yield "stop"
        yield "home"
        yield wait_for_state(run, "off")

    play(config, script)
    assert read_targets(log)[:, 1].max() < 0.5


@pytest.mark.parametrize("command", ["start", "home"])
def test_a_start_that_is_stopped_during_the_lift_keeps_to_the_route(configure, log, command):
    def script(run):
        run.world.data.joint("left_link1").qpos = -1.5
        yield "start"
        yield lambda: run.world.angles[2] > 0.15  # no longer parked
        yield "stop"
        assert run.world.angles[0] < -1.45
        yield command
        yield lambda: run.daemon.state == "off" or run.world.angles[1] > 0.7

    play(configure_route(configure, f"sim.can_log={log}"), script)
    targets = read_targets(log)
    if command == "home":
        assert targets[:, 1].max() < 0.3
    else:
        assert np.linalg.norm(targets - WAYPOINTS[0, :6], axis=1).min() < 0.02


def test_arms_guided_to_rest_beside_the_route_stay_down(config, log):
    def script(run):
        yield "float"
        base = run.world.data.joint("left_link1")
        base.qfrc_applied = -0.5
        yield lambda: run.world.angles[0] < -0.5
        base.qfrc_applied = 0
        yield 2
        yield "stop"
        run.home_s = run.sim.now()
        yield "home"
        yield wait_for_state(run, "off")

    assert np.ptp(read_targets(log, play(config, script).home_s), axis=0).max() < 0.005


@pytest.mark.parametrize(
    ("left", "right", "expected_outward", "expected_homeward"),
    [
        (0, 0, (0, 0), (0, 0)),
        (0.5, 0, (0, 0), (0, 0)),
        (1, 0, (1, 1), (0, 0)),
        (1, 0.5, (1, 1), (1, 1)),
        (1, 1, (1, 1), (1, 1)),
    ],
)
def test_arms_that_take_turns_keep_their_order(
    configure, left, right, expected_outward, expected_homeward
):
    """The left arm rises in the first segment, and the right arm in the second."""
    waypoint = [*START[:7], *[0] * 6, 1]
    config = configure(f"robot.waypoints=[{np.array(waypoint).tolist()}]")
    route = Route(config.robot, make_robot(config).joints)
    pose = START * np.repeat([left, right], 7)
    for is_homeward, expected in (False, expected_outward), (True, expected_homeward):
        actual = tuple(route.find_segment(arm, pose, is_homeward) for arm in ("left", "right"))
        assert actual == expected


@pytest.mark.parametrize("base_angle", [0.3, 0.7, 2.5])
def test_a_nearly_folded_arm_goes_straight_home_whatever_its_base_angle(config, base_angle):
    route, pose = Route(config.robot, make_robot(config).joints), 0.15 * START
    pose[0] = base_angle
    assert route.find_segment("left", pose, is_homeward=True) == 0


def test_a_mark_goes_to_the_episode_that_it_names(config):
    def script(run):
        desk, paths = Desk(config, run.daemon, run.task), []
        for _ in range(2):
            yield "start"
            paths.append(run.task.episode)
            yield "stop"
        assert "error" not in desk.answer("mark", {"outcome": "void", "episode": paths[0].name})
        assert list(map(read_mark, paths)) == ["void", None]
        assert "no episode x" in desk.answer("mark", {"outcome": "void", "episode": "x"})["error"]

    play(config, script)
