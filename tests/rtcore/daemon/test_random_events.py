"""Random commands, signals, process failures and outages, in lockstep. `make safety` runs more."""

import os
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

from drivers.sim.lockstep import Lockstep
from rtcore.daemon.daemon import Daemon, DaemonOptions
from rtcore.daemon.policy_task import PolicyTask
from rtcore.daemon.standby import NoBackup
from rtcore.daemon.state_machine import FLOATING
from rtcore.errors import Fault
from rtcore.lockstep import SimulatedLink
from rtcore.motion.controller import Controller
from rtcore.robot import View, make_robot
from tests.support.motion_monitor import MotionMonitor
from tests.support.routes import configure_route
from tests.support.scripted import ramp

EVENTS_PER_SEED, SAMPLE_PERIOD_S = 500, 0.05
SEED_COUNT = -(-int(os.environ.get("RTCORE_EVENT_COUNT", 1000)) // EVENTS_PER_SEED)
COMMAND_WEIGHTS = {
    "start": 30, "check": 8, "reset": 14, "pause": 8, "stop": 5, "home": 5, "float": 2.5,
    "open": 2.5, "release": 0.7, "terminate": 1.5, "interrupt": 1.5,
}  # fmt: skip
FAILURE_WEIGHTS = {
    "kill_daemon": 1, "kill_standby": 0.7, "stop_server": 1, "stop_cameras": 0.5,
    "trip_motor": 0.4, "heat_motor": 0.4, "place_obstacle": 0.5, "push_arm": 2, "repair": 12,
}  # fmt: skip
# Events come in bursts, between which moves have time to advance.
GAPS_S = {0: 0.55, 0.01: 0.28, 0.1: 0.09, 0.7: 0.05, 2.5: 0.022, 7: 0.008}
IMAGES = dict.fromkeys(("base", "left_wrist", "right_wrist"), np.zeros((8, 8, 3), np.uint8))


class Killed(BaseException):
    """Ends a daemon at once, as SIGKILL does."""


class Finished(BaseException):
    """Ends the test from inside a daemon. Its cause is the failed assertion, if there is one."""


class Lab(NoBackup):
    """One simulator with a succession of daemons. It is also their cameras and standby."""

    def __init__(self, sim, seed):
        self.sim, self.monitor, self.rng = sim, MotionMonitor(sim), np.random.default_rng(seed)
        self.is_physical, self.history, self.daemon = bool(seed % 2), [], None
        self.memory = memoryview(bytearray(make_robot(sim.config).state_bytes))
        self.base_range = sim.world.model.joint("left_link1").range.copy()
        self.is_standby_dead = False
        self.repair()

    def run(self):
        self.sim.after(0, self.guard(self.sample))
        self.sim.after(0, self.guard(self.fire_event))
        while True:
            self.run_daemon()
            self.run_standby()

    def open_robot(self):
        robot = make_robot(self.sim.config)
        robot.share(self.memory)
        robot.physical = self.is_physical
        return closing(robot)

    def run_daemon(self):
        config, sim = self.sim.config, self.sim
        link = SimulatedLink(config, ramp(0.1), sim)
        send = link.send
        link.send = lambda message: self.is_server_up and send(message)
        with self.open_robot() as robot, suppress(Killed):
            task = PolicyTask(config, robot, self, link, sim)
            task.on_event = self.guard(self.monitor.on_event)
            self.daemon = Daemon(config, robot, sim, self, task, DaemonOptions(is_persistent=True))
            self.daemon.run()
        self.daemon = None

    def run_standby(self):
        with self.open_robot() as robot:
            self.monitor.on_event("off" if robot.commanded_s is None else "standby", "")
            if robot.commanded_s is not None:
                robot.set_floating(False)
                Controller(self.sim.config, robot, self.sim).start()
            self.sim.sleep(0.5)
            self.sim.stop_ticking()

    def guard(self, function):
        """A failed assertion must not reach the daemon, which would turn it into a fault."""

        def call(*arguments):
            try:
                function(*arguments)
            except Exception as error:
                raise Finished from error

        return call

    def sample(self):
        self.monitor.check(bool(self.daemon) and self.daemon.status.machine.mode in FLOATING)
        self.sim.after(SAMPLE_PERIOD_S, self.guard(self.sample))

    def fire_event(self):
        if len(self.history) == EVENTS_PER_SEED:
            raise Finished
        self.sim.after(self.choose(GAPS_S), self.guard(self.fire_event))
        if not self.daemon:
            return
        name = self.choose(COMMAND_WEIGHTS | FAILURE_WEIGHTS)
        self.history.append(f"{self.sim.now():.2f} s, {self.daemon.state}: {name}")
        if name in FAILURE_WEIGHTS:
            getattr(self, name)()
        else:
            on_response = partial(self.guard(self.monitor.on_response), name)
            self.daemon.submit(name).error.add_done_callback(lambda f: on_response(f.result()))

    def choose(self, weights):
        probabilities = np.array([*weights.values()]) / sum(weights.values())
        return list(weights)[self.rng.choice(len(weights), p=probabilities)]

    def view(self):
        if not self.are_cameras_up:
            raise Fault("camera base has delivered no frame")
        return View(self.sim.now(), lambda: IMAGES, None)

    def check(self):
        if self.is_standby_dead:
            self.is_standby_dead = False
            raise Fault("the standby died")

    def kill_daemon(self):
        raise Killed

    def kill_standby(self):
        self.is_standby_dead = True

    def stop_server(self):
        self.is_server_up = False

    def stop_cameras(self):
        self.are_cameras_up = False

    def trip_motor(self):
        self.sim.simulator.motors[self.rng.choice([4, 5, 11, 12])].stop(0xA)

    def heat_motor(self):
        self.sim.simulator.motors[self.rng.choice([2, 9])].temperature_c = 83

    def place_obstacle(self):
        if self.sim.world.angles[0] < 0.1:
            self.sim.world.model.joint("left_link1").range = -2, 0.15

    def push_arm(self):
        self.sim.world.data.joint("right_link1").qfrc_applied = self.rng.uniform(-0.4, 0.4)

    def repair(self):
        self.is_server_up = self.are_cameras_up = True
        self.sim.world.data.qfrc_applied[:] = 0
        if self.rng.random() < 0.2:  # heat and obstacles must last long enough to act
            self.sim.world.model.joint("left_link1").range = self.base_range
            for motor in self.sim.simulator.motors:
                motor.temperature_c = min(motor.temperature_c, 50)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_arms_move_only_as_commanded_and_as_reported(configure, seed):
    config = configure_route(configure, "run.max_seconds=2", "policy.silence_s=1")
    with Lockstep(config) as sim, pytest.raises(Finished) as finished:
        (lab := Lab(sim, seed)).run()
    print(*lab.history[-40:], f"ended at {sim.now():.2f} s", sep="\n")
    if finished.value.__cause__:
        raise finished.value.__cause__
    assert {"starting", "homing"} <= lab.monitor.visited_states
