"""The executor on a plant written in Python, through the same C table that a driver fills."""

import ctypes as c
import time

import numpy as np

from drivers import yam
from drivers.yam._state import STATE_BYTES, ArmState
from drivers.yam._stream import Stream
from drivers.yam.spec import DEFAULT_SPEC
from rtcore._native import Executor, JointLimits, Workspace
from rtcore.motion.tracking import smooth

PERIOD = 0.01
LIMITS = {"lower": -3, "upper": 3, "velocity": 2, "acceleration": 8, "jerk": 400, "lead": 10}
CAPSULE_NAME = b"rtcore.driver"


class Feedback(c.Structure):
    _fields_ = (
        *(
            (name, c.c_double)
            for name in ("position", "velocity", "torque", "temperature_c", "time_s", "target")
        ),
        ("status", c.c_int),
        ("healthy", c.c_int),
        ("loose", c.c_int),
    )


Read = c.CFUNCTYPE(None, c.c_void_p, c.c_double, c.POINTER(Feedback))
Write = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_double, c.POINTER(c.c_double))
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Table(c.Structure):
    _fields_ = (
        ("context", c.c_void_p),
        ("joints", c.c_int),
        ("read", Read),
        ("write", Write),
        ("cover", c.c_void_p),
    )


class Plant:
    """Follows its targets exactly, unless `stuck_at` is set."""

    def __init__(self, joints=1, start=0.0, smooth_hz=1e12, blocked=np.inf, **limits):
        self.limits = {name: np.broadcast_to(x, joints) for name, x in (LIMITS | limits).items()}
        self.stuck_at, self.silent_since, self.healthy = None, None, True
        self.joints, self.now, self.tracker = joints, 0.0, smooth(smooth_hz, PERIOD)
        self._sent = [np.broadcast_to(start, joints).tolist()] * 3
        self._table = Table(None, joints, Read(self._read), Write(self._write))
        rows = [
            JointLimits(*row, blocked, group=0) for row in zip(*self.limits.values(), strict=True)
        ]
        capsule = new_capsule(c.addressof(self._table), CAPSULE_NAME, None)
        self.executor = Executor((capsule,), rows, PERIOD, 0.25, Workspace(0, 0, []))
        self.executor.step(self.now)

    @property
    def sent(self):
        return np.array(self._sent)

    def play(self, rows, start=None, row_period=1 / 30):
        rows = np.asarray(rows, float).reshape(len(rows), -1)
        start = self.now if start is None else start
        assert self.executor.commit(rows, start, row_period, self.tracker)

    def run(self, seconds):
        """Returns the ticks."""
        self.executor.drain()
        for _ in range(round(seconds / PERIOD)):
            self.now += PERIOD
            self.executor.step(self.now)
        return self.executor.drain()

    def retreat(self):
        """How far the first joint ever fell back. A count on the wire is 4e-4."""
        return (np.maximum.accumulate(self.sent[:, 0]) - self.sent[:, 0]).max()

    def assert_legal(self):
        for order, name in enumerate(("velocity", "acceleration", "jerk"), 1):
            peak = np.abs(np.diff(self.sent, order, axis=0)).max(axis=0) / PERIOD**order
            assert np.all(peak <= self.limits[name] + 1e-6), name
        assert np.all(self.sent >= np.minimum(self.limits["lower"], self.sent[0]) - 1e-8)
        assert np.all(self.sent <= np.maximum(self.limits["upper"], self.sent[0]) + 1e-8)

    def _read(self, _, now, feedback):
        positions = self._sent[-1] if self.stuck_at is None else self.stuck_at
        stamp = now if self.silent_since is None else self.silent_since
        for j in range(self.joints):
            feedback[j] = Feedback(
                positions[j], 0, 0, 0, stamp, positions[j], 1 if self.healthy else 13, self.healthy
            )

    def _write(self, _, now, targets):
        self._sent.append(targets[0 : 2 * self.joints : 2])
        return 0


def yam_stream(socket, base=None, one_at_a_time=False, spec=DEFAULT_SPEC):
    """The real driver, as if its motors had just been enabled at zero. Also returns its state."""
    state = ArmState(memoryview(bytearray(STATE_BYTES)))
    for index in range(7):
        state.set_mapping(index, 0, 1)
        state.begin(index, yam.Feedback(index + 1, 1, 0, 0, 0, 30, 30), time.monotonic())
    options = {"payload_kg": 0, "velocity_feedforward": False, "one_at_a_time": one_at_a_time}
    options |= {"spec": spec, "joints": spec.joints, "gravity_factors": [1] * 6, "base": base}
    return Stream(socket.fileno(), state, **options), state


def arm_executor(stream):
    limits = [JointLimits(*LIMITS.values(), np.inf, 0)] * 7
    return Executor((stream.capsule(),), limits, PERIOD, 1e3, Workspace(0, 0, []))
