"""Makes a `Robot` of a plain Python `Driver`, which it calls from one thread of its own."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rtcore._native import Relay
from rtcore.arrays import Floats
from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.errors import ConfigError, Fault
from rtcore.finding import Finding
from rtcore.robot.driver import Driver
from rtcore.robot.interface import Sleep

MAX_JOINTS = 32
LATE_S = 0.05  # the most that a target can run ahead of the last one written
CALL_S, CLOSE_S, LOOK_S = 10.0, 2.0, 0.005
LONG_AGO_S = -1.0  # a reading of that time makes the executor fault at once
PARKED, PARKED_SHARE = 0.1, 0.03  # from rest: in the joint's unit, and of its range

T = TypeVar("T")


class Reading(NamedTuple):
    time_s: float  # it is no older than this
    pose: Floats


class ThreadedRobot:
    """Once the driver has raised or stalled, it gets no target until the operator resets it."""

    can_float = False
    state_bytes, commanded_s = 0, None  # a standby could not take over an open device
    guarded = unreachable = False

    def __init__(self, config: Config, driver: Driver) -> None:
        self.joints, self.physical = tuple(driver.joints), driver.physical
        self.hand_poses = driver.hand_poses
        self._driver, self._name = driver, f"the {config.robot.driver} driver"
        self._check(config)
        self._period_s = 1 / config.control.rate_hz
        self._patience = max(2, round(LATE_S / self._period_s))  # in ticks
        self._timeout_s = config.control.feedback_timeout_s
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] | None = None
        self._relay: Relay | None = None  # while the executor drives
        self._stop, self._streaming = Event(), False
        self._connected, self._calling, self._failure = False, "", ""
        self._last = Reading(LONG_AGO_S, np.zeros(len(self.joints)))

    def inspect(self, clock: Clock) -> Iterator[Finding]:
        if self.physical:
            detail = "it has no standby and no workspace guard"
            remedy = "keep its reach clear, and be sure that it holds when targets stop"
            yield Finding("warning", "driver", detail, remedy)
        if self._relay:
            if self._alive:
                yield Finding("ok", "driver", "driving")
            else:
                yield Finding("failed", "driver", self.explain(0, True), "`rtcore ctl reset`")
            return
        try:
            self._do(self._reconnect)
            read_s = float(np.median(self.round_trips_s(clock)))
        except Fault as fault:
            yield Finding("failed", "driver", str(fault))
            return
        detail = f"a reading takes {1e3 * read_s:.1f} ms"
        if read_s < self._period_s:
            yield Finding("ok", "driver", detail)
        else:
            yield Finding("failed", "driver", detail, "lower control.rate_hz")

    def measure(self, clock: Clock) -> Floats:
        return (self._last if self._relay else self._do(self._read)).pose

    def round_trips_s(self, clock: Clock) -> list[float]:
        if self._relay:
            return []
        return list(np.diff(self._do(lambda: [self._read().time_s for _ in range(6)])))

    def connect(self, clock: Clock) -> tuple[object, ...]:
        relay = Relay(len(self.joints), self._patience)
        self._start(relay, time.sleep)
        return (relay.capsule(),)

    def revive(self, sleep: Sleep) -> None:
        if self._relay and not self._alive:
            self._stop.set()
            self._do(self._reconnect, sleep)
            self._start(self._relay, sleep)
            sleep(LATE_S + 2 * self._period_s)  # for the executor to see it

    def set_floating(self, floating: bool) -> None: ...

    def is_parked(self, arm: str, pose: Floats) -> bool:
        """Never by an old reading."""
        return self._alive and all(
            abs(position - joint.rest) < min(PARKED, PARKED_SHARE * (joint.upper - joint.lower))
            for joint, position in zip(self.joints, pose, strict=True)
            if joint.arm == arm and not joint.is_gripper
        )

    def shut_down(self, clock: Clock) -> None:
        self._stop.set()
        self._relay = None
        try:
            if self._failure or not self._connected:
                self._do(self._reconnect)
            self._do(partial(self._call, self._driver.release))
        except Fault as fault:
            self._failure = str(fault)
            raise Fault(f"the torque may still be on: {fault}") from fault

    def explain(self, joint: int, silent: bool) -> str:
        return self._failure or self._stall()

    def close(self) -> None:
        self._stop.set()
        if self._connected:
            with suppress(Fault):
                self._do(self._disconnect, seconds=CLOSE_S)

    def disable(self, arm: str) -> None:
        """A driver releases all its arms or none, so this one stays on."""

    def share(self, memory: memoryview) -> None: ...

    def calibrate(self, sleep: Sleep) -> None: ...

    def open_uncalibrated(self, sleep: Sleep) -> None: ...

    def clear_errors(self, clock: Clock) -> None: ...

    def _check(self, config: Config) -> None:
        names = {joint.name for joint in self.joints}
        if not 0 < len(names) == len(self.joints) <= MAX_JOINTS:
            raise ConfigError(f"{self._name} must have 1 to {MAX_JOINTS} joints, named apart")
        for name, _, lower, upper, rest, is_gripper, is_velocity, *_ in self.joints:
            if is_gripper != name.endswith("gripper"):  # an episode stores only the names
                raise ConfigError(f"{self._name}: {name}: name grippers, and only them, *gripper")
            if is_velocity or not (-np.inf < lower <= rest <= upper < np.inf and lower < upper):
                raise ConfigError(
                    f"{self._name}: {name} must be a position, with its rest inside finite limits"
                )
        robot = config.robot
        if robot.model != "yam" or robot.kp or robot.kd or robot.sag_compensation:
            keys = "robot.model, robot.kp, robot.kd and robot.sag_compensation"
            raise ConfigError(f"{keys} are for the yam driver, not {self._name}")
        if config.workspace:
            raise ConfigError(f"workspace: {self._name} has no shape, so nothing would be guarded")

    @property
    def _alive(self) -> bool:
        return self._streaming and time.monotonic() - self._last.time_s <= self._timeout_s

    def _stall(self) -> str:
        where = f"in {self._calling}()" if self._calling else "or is too slow for control.rate_hz"
        return f"{self._name} has stalled {where}"

    def _start(self, relay: Relay, sleep: Sleep) -> None:
        def take_up() -> None:
            if not self._connected:
                self._reconnect()
            self._call(self._driver.enable)
            self._last = time_s, pose = self._read()
            relay.measure(time_s, pose.tolist(), [0] * len(pose))
            relay.restart()

        self._do(take_up, sleep)
        self._relay, self._stop, self._streaming, self._failure = relay, Event(), True, ""
        self._submit(partial(self._stream, relay, self._stop))

    def _do(self, work: Callable[[], T], sleep: Sleep = time.sleep, seconds: float = CALL_S) -> T:
        """On the driver's thread. Work that is given up before its turn is never begun."""
        job, deadline_s = self._submit(work), time.monotonic() + seconds
        try:
            while not job.done():
                if time.monotonic() > deadline_s:
                    raise Fault(self._stall())
                sleep(LOOK_S)
        finally:
            job.cancel()
        return job.result()

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        if self._jobs is None:  # not a pool, for whose stalled thread Python would wait at exit
            self._jobs = SimpleQueue()
            Thread(target=_work, args=(self._jobs,), name="driver", daemon=True).start()
        job: Future[T] = Future()
        self._jobs.put((work, job))
        return job

    # The rest runs on the driver's thread.

    def _stream(self, relay: Relay, stop: Event) -> None:
        due_s = 0.0
        try:
            while not stop.wait(max(due_s - time.monotonic(), self._period_s / 10)):
                if offer := relay.take():
                    self._cycle(relay, *offer)
                    due_s = offer[0] + 1.1 * self._period_s  # just after the next tick
        except Fault as fault:
            self._failure = str(fault)
            relay.measure(LONG_AGO_S, self._last.pose.tolist(), [0] * len(self.joints))
        finally:
            self._streaming = False

    def _cycle(self, relay: Relay, tick_s: float, targets: Floats) -> None:
        if tick_s - self._last.time_s > self._timeout_s:  # by now the robot could be anywhere
            raise Fault(self._stall())
        self._call(self._driver.write, targets)
        time_s, pose = reading = self._read()
        # A late one does not count, so that a driver which is always late faults: it gets nowhere.
        if time.monotonic() - tick_s < self._patience * self._period_s:
            velocities = (pose - self._last.pose) / (time_s - self._last.time_s)
            relay.measure(time_s, pose.tolist(), velocities.tolist())
            self._last = reading

    def _read(self) -> Reading:
        began_s, answer = time.monotonic(), self._call(self._driver.read)
        with suppress(Exception):  # it may be any library's tensor
            pose = np.array(answer, np.float64)
            if pose.shape == (len(self.joints),) and (np.abs(pose) < 1e6).all():
                return Reading(began_s, pose)
        raise Fault(f"{self._name} read {answer!r}, not {len(self.joints)} finite positions")

    def _reconnect(self) -> None:
        with suppress(Fault):
            self._disconnect()
        self._call(self._driver.connect)
        self._connected = True

    def _disconnect(self) -> None:
        if self._connected:
            self._connected = False
            self._call(self._driver.close)

    def _call(self, method: Callable[..., T], *arguments: object) -> T:
        self._calling = name = getattr(method, "__name__", repr(method))
        try:
            return method(*arguments)
        except BaseException as error:  # even `sys.exit` must end as a fault
            raise Fault(f"{self._name} failed in {name}(): {error!r}") from error
        finally:
            self._calling = ""


def _work(jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]]]) -> None:
    while True:
        work, job = jobs.get()
        if job.set_running_or_notify_cancel():
            try:
                job.set_result(work())
            except Exception as error:
                job.set_exception(error)
