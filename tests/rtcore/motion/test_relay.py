"""The relay between the tick and a driver's own thread, stepped by hand."""

import numpy as np
import pytest

from rtcore._native import Executor, JointLimits, Relay, Workspace

PERIOD, PATIENCE, VELOCITY, JERK = 0.01, 5, 2, 400


class Rig:
    """One joint, which is always where it was last told to be, on its way to 3."""

    def __init__(self):
        self.relay, self.now, self.written = Relay(1, PATIENCE), 0.0, [0.5]
        self.relay.measure(0, [0.5], [0])
        self.relay.restart()
        limits = [JointLimits(-3, 3, VELOCITY, 8, JERK, 10, np.inf, 0)]
        self.executor = Executor((self.relay.capsule(),), limits, PERIOD, 0.25, Workspace(0, 0, []))
        self.executor.commit(np.full((2, 1), 3.0), 0, 1)

    def run(self, ticks, stalled=False):
        for _ in range(ticks):
            self.now += PERIOD
            self.executor.step(self.now)
            if not stalled:
                self.written += self.relay.take()[1].tolist()
                self.relay.measure(self.now, self.written[-1:], [0])
        return self.executor.drain()


def test_each_ticks_target_is_taken_once():
    rig = Rig()
    assert rig.run(50)["command"][:, 0].tolist() == rig.written[1:]
    assert rig.written[-1] - rig.written[-2] == pytest.approx(VELOCITY * PERIOD, rel=0.01)
    assert rig.relay.take() is None


def test_a_thread_that_is_a_little_late_gets_the_newest_target():
    rig = Rig()
    rig.run(50)
    rig.run(PATIENCE - 1, stalled=True)
    assert not rig.run(1)["unsent_frames"].any()
    assert rig.written[-1] - rig.written[-2] == pytest.approx(
        PATIENCE * VELOCITY * PERIOD, rel=0.01
    )


@pytest.mark.parametrize("ticks", [PATIENCE, PATIENCE + 1, 20])
def test_after_a_stall_the_target_goes_on_from_rest_where_it_was_left(ticks):
    rig = Rig()
    rig.run(50)
    left = rig.written[-1]
    rig.run(ticks, stalled=True)
    assert not rig.run(40)["faults"].any()
    after = np.array([left, left, left, *rig.written[-40:]])
    assert after[3] == left
    assert np.abs(np.diff(after, 3)).max() <= JERK * PERIOD**3 + 1e-9
    assert after[-1] > left + 0.3


def test_a_long_stall_is_a_fault_and_nothing_moves_after_it():
    rig = Rig()
    rig.run(50)
    left = rig.written[-1]
    assert rig.run(200, stalled=True)["faults"][-1, 0] == 1
    rig.run(20)
    assert rig.written[-20:] == [left] * 20


def test_a_restart_takes_the_joint_up_where_it_is_and_voids_older_offers():
    rig = Rig()
    rig.run(50)
    rig.run(2, stalled=True)
    rig.relay.measure(rig.now, [-1], [0])
    rig.relay.restart()
    assert rig.relay.take() is None
    rig.run(1)
    assert rig.written[-1] == -1
