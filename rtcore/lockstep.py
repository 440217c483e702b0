"""A whole run in one thread on the simulator's clock: repeatable, and faster than real time."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from drivers.sim.lockstep import Lockstep
from rtcore import wire
from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.daemon.daemon import Daemon, DaemonOptions
from rtcore.daemon.policy_task import PolicyTask
from rtcore.daemon.standby import NoBackup
from rtcore.episode.summary import Summary
from rtcore.link.client import Answer
from rtcore.robot import make_robot

Answerer = Callable[[wire.Hello | wire.Request], Answer]
Latency = Callable[[wire.Request], float]  # in seconds; infinity loses the reply

NOMINAL_LATENCY_S = 0.03


class SimulatedLink:
    """Computes each answer at once, and delivers it when its latency has passed on `clock`.

    By default that is NOMINAL_LATENCY_S and `policy.extra_delay_ms`.
    """

    def __init__(
        self, config: Config, answer: Answerer, clock: Clock, latency: Latency | None = None
    ) -> None:
        self._answer, self._clock, self._extra_ms = answer, clock, config.policy.extra_delay_ms
        self.latency = latency or (lambda _: NOMINAL_LATENCY_S + self._extra_ms / 1e3)
        self._in_flight: list[tuple[float, int, Answer]] = []
        self._order = count()

    def send(self, message: wire.Hello | wire.Request) -> None:
        delay_s = self.latency(message) if isinstance(message, wire.Request) else 0
        answer = self._answer(message)
        if isinstance(answer, wire.Offer):  # it is the link that adds the extra delay here
            answer = replace(answer, settings=answer.settings | {"extra_delay_ms": self._extra_ms})
        self.deliver(answer, self._clock.now() + delay_s)

    def deliver(self, answer: Answer, due_s: float) -> None:
        heapq.heappush(self._in_flight, (due_s, next(self._order), answer))

    def awaited(self, number: int | None) -> tuple[wire.Reply | None, float]:
        """The reply to that request and when it is due, if it is on its way."""
        for due_s, _, answer in self._in_flight:
            if isinstance(answer, wire.Reply) and answer.number == number:
                return answer, due_s
        return None, 0

    def receive(self, timeout_s: float) -> Answer | None:
        if self._in_flight and (wait_s := self._in_flight[0][0] - self._clock.now()) <= timeout_s:
            self._clock.sleep(max(wait_s, 0))
            return heapq.heappop(self._in_flight)[2]
        self._clock.sleep(timeout_s)
        return None


class Bench(NamedTuple):
    sim: Lockstep
    daemon: Daemon
    task: PolicyTask


@contextmanager
def bench(
    config: Config,
    answer: Answerer,
    options: DaemonOptions,
    seconds: float | None = None,
    latency: Latency | None = None,
    shadow: bool = False,
) -> Iterator[Bench]:
    with Lockstep(config) as sim, closing(make_robot(sim.config)) as robot:
        link = SimulatedLink(config, answer, sim, latency)
        task = PolicyTask(sim.config, robot, sim, link, sim, seconds, shadow)
        yield Bench(sim, Daemon(sim.config, robot, sim, NoBackup(), task, options), task)


def simulate(
    config: Config, answer: Answerer, seconds: float | None = None, latency: Latency | None = None
) -> Summary:
    """One episode, as `rtcore demo` runs it."""
    with bench(config, answer, DaemonOptions(exit_on_fault=True), seconds, latency) as (
        _,
        daemon,
        task,
    ):
        daemon.run()
    summary = task.summary()
    assert summary, "a failed preflight has raised"
    return summary
