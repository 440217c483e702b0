"""Judges a daemon by the frames on its buses, its reported states and its responses."""

import math
import re

import numpy as np

from tests.support.routes import POSES, SAMPLES

MOVING = {"starting", "running", "homing", "lowering"}
ENABLED_STATUS = 1
STILL_RAD = 0.003  # between samples: eight encoder counts
BRAKING_S, SETTLING_S = 0.3, 0.6
JOINED_RAD, MAX_DEVIATION_RAD = 0.03, 0.1


class Frames:
    """The latest command and status of each motor, decoded without the product's code."""

    def __init__(self, simulator):
        self._simulator, self._data, self.command_s = simulator, {}, -math.inf
        for arm, port in enumerate(simulator.ports.values()):
            port._note = lambda can_id, data, _, arm=arm: self._store(arm, can_id, data)

    def _store(self, arm, can_id, data):
        if can_id <= 7 and data[:7] == b"\xff" * 7:  # enable, disable or clear: no target is left
            data = bytes(8)
        self._data[arm, can_id] = data
        if can_id == 1 and data[3] & 15 | data[4]:  # kp
            self.command_s = self._simulator.now_s

    def decode(self):
        """Return the targets, kp and statuses of the six joints of each arm, as [2, 6] arrays."""
        commands, replies = (
            [
                int.from_bytes(self._data.get((arm, base + motor), b""))
                for arm in (0, 1)
                for motor in range(6)
            ]
            for base in (0x01, 0x11)
        )
        targets = [(word >> 48) / 0xFFFF * 25 - 12.5 for word in commands]
        kp = [(word >> 24 & 0xFFF) / 0xFFF * 500 for word in commands]
        return np.reshape([targets, kp, [word >> 60 for word in replies]], (3, 2, 6))


class RouteTracker:
    """Follows one arm's target. It must keep to the route once it is on it, and skip no pose."""

    def __init__(self, arm):
        joints = slice(7 * arm, 7 * arm + 6)
        self._poses, self._samples = POSES[:, joints], SAMPLES[:, joints]
        self.pose_index = self._sample_index = None  # the latest that it was at, if known

    def begin_move(self):
        self._sample_index = None

    def check(self, target, direction):
        distances = np.linalg.norm(self._samples - target, axis=1)
        index = distances.argmin()
        if self._sample_index is not None:
            assert distances[index] < MAX_DEVIATION_RAD, "a move left the route"
            assert (index - self._sample_index) * direction > -15, "a move went the wrong way"
        elif distances[index] < JOINED_RAD / 3:
            self._sample_index = index
        for index in np.flatnonzero(np.linalg.norm(self._poses - target, axis=1) < JOINED_RAD):
            assert self.pose_index is None or abs(index - self.pose_index) < 2, "a pose was skipped"
            self.pose_index = index


class MotionMonitor:
    def __init__(self, sim):
        self._sim, self._frames = sim, Frames(sim.simulator)
        self._trackers = RouteTracker(0), RouteTracker(1)
        self._previous = self._frames.decode()
        self._unexplained = None  # (previous state, moving state) that awaits a response
        self._may_home = False  # on a signal
        self._is_blocked = np.zeros((2, 6), bool)  # until a reset, as a back-off can be postponed
        self._moving_s = self._floating_s = self._changed_s = self._blocked_s = -math.inf
        self.state, self.visited_states = "off", set()
        self._matched_s, self._hot_s = sim.now(), -math.inf
        self._sampled_s = sim.now()

    def on_event(self, name, detail):
        """Take a state that the daemon reports, or the state "standby" after its exit."""
        if name == "finished":
            self._may_home = True
        elif name == "fault":
            self._may_home = False
            if max(motor.temperature_c for motor in self._sim.simulator.motors) > 79:
                self._hot_s = self._sim.now()
            if "is blocked" in detail:
                self._blocked_s = math.inf
                for side, number in re.findall(r"(left|right)_joint(\d) is blocked", detail):
                    self._is_blocked[int(side == "right"), int(number) - 1] = True
        elif name != self.state:
            self._enter_state(name)

    def _enter_state(self, state):
        now_s, previous = self._sim.now(), self.state
        assert not self._unexplained, f"no command explains {self._unexplained}"
        if state == "lowering":
            assert now_s - self._hot_s < 30, "it lowers an arm that has not been hot"
        elif state in MOVING and (previous, state) != ("starting", "running"):
            self._unexplained = previous, state
        if state in ("starting", "off", "standby"):
            self._may_home = False
        for tracker in self._trackers:
            tracker.begin_move()
            if state in ("floating", "off"):
                tracker.pose_index = None
            elif state == "running":
                tracker.pose_index = len(POSES) - 1
        if state in ("holding", "off"):
            self._is_blocked[:] = False
        if previous in MOVING:
            self._moving_s = now_s
        if previous == "floating":
            self._floating_s = now_s
        self.state, self._changed_s = state, now_s
        self.visited_states.add(state)

    def on_response(self, command, error):
        """A moving state needs the success of its command, before any time passes."""
        states = {"start": ("starting", "running"), "home": ("homing",)}.get(command, ())
        if error:
            assert self.state not in states or "ended" in error, f"{command} acted, yet: {error}"
            assert command != "stop" or "ended" in error
            return
        if command in ("stop", "pause", "float", "open"):
            self._may_home = False
        if self._unexplained:
            previous, state = self._unexplained
            is_driven = previous in ("starting", "running") or self._may_home
            is_signal = command in ("interrupt", "terminate")
            if state in states or (is_signal and state == "homing" and is_driven):
                self._unexplained = None

    def check(self, is_float_possible):
        """Call this every few ticks. A pending start leaves floating arms floating."""
        assert not self._unexplained, f"no command explains {self._unexplained}"
        now_s = self._sim.now()
        (old_targets, old_kp, old_statuses), current = self._previous, self._frames.decode()
        targets, kp, statuses = self._previous = current
        if self._sampled_s < self._moving_s:  # a sleep without ticks can delay this sample
            old_targets = targets
        self._sampled_s = now_s
        if is_float_possible or self.state == "floating":
            self._floating_s = now_s
        if self._blocked_s == math.inf and self.state not in ("faulted", "floating", "standby"):
            self._blocked_s = now_s
        is_driven = (statuses == ENABLED_STATUS) & (old_statuses == statuses) & (kp * old_kp > 0)
        if self.state in ("starting", "homing", "lowering"):
            self._check_route(targets, is_driven, now_s)
        elif self.state != "running" and now_s - max(self._moving_s, self._floating_s) > BRAKING_S:
            self._check_still(np.where(is_driven, targets - old_targets, 0), targets, now_s)
        if self._matches_state(kp, statuses, now_s):
            self._matched_s = now_s
        assert now_s - self._matched_s < SETTLING_S, f"the frames contradict {self.state}"

    def _check_route(self, targets, is_driven, now_s):
        for tracker, target, is_arm_driven in zip(self._trackers, targets, is_driven, strict=True):
            if not is_arm_driven.all() or self._blocked_s > self._changed_s:
                tracker.pose_index = None
                tracker.begin_move()
            elif now_s - self._changed_s > BRAKING_S:
                tracker.check(target, 1 if self.state == "starting" else -1)

    def _check_still(self, steps, targets, now_s):
        if self._is_blocked.any():  # it may back off, towards the measured position
            errors = targets - self._sim.world.angles.reshape(2, 7)[:, :6]
            has_sprung_back = self._is_blocked & (np.abs(errors) < 0.1)  # the obstacle has gone
            steps = np.where((steps * errors < 0) | has_sprung_back, 0, steps)
        assert np.abs(steps).max() < STILL_RAD, f"a target moved by {steps} while {self.state}"

    def _matches_state(self, kp, statuses, now_s):
        is_streaming = now_s - self._frames.command_s < 0.03
        if self.state == "off":
            return not (is_streaming or self._sim.simulator.powered)
        if self.state == "floating":
            return not kp.any() and (statuses == ENABLED_STATUS).any()
        if self.state in ("holding", "paused", "starting", "running"):
            return is_streaming and kp.all() and (statuses == ENABLED_STATUS).all()
        return True  # the other states can have limp motors, or leave the arms as they were
