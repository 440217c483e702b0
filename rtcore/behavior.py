"""Puts together a BEHAVIOR-1K policy, with the model in this process or behind `rtcore serve`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace

from drivers.behavior import r1pro
from drivers.behavior.pilot import AskAll, Pilot
from rtcore import wire
from rtcore.config import Config
from rtcore.daemon.preflight import check_disk
from rtcore.errors import ConfigError, Fault
from rtcore.link.client import answers
from rtcore.link.handshake import await_offer, require_fit
from rtcore.link.protocols import connect
from rtcore.local_policy import ready_service, shared_service
from rtcore.motion.limits import joint_limits
from rtcore.plan import rows_spent
from rtcore.strategy.composition import Strategy
from rtcore.strategy.sampling import examples


@contextmanager
def open_pilot(
    config: Config,
    random_weights: bool = False,
    shared: bool = False,
) -> Iterator[Pilot]:
    """A model in this process is loaded and compiled here, unless it is `shared` with the last."""
    check_config(config)
    if (disk := check_disk(config)).level == "failed":
        raise ConfigError(f"run.output_dir: {disk.detail}")
    served = replace(config, policy=replace(config.policy, extra_delay_ms=0))  # ours is simulated
    ask_all: AskAll
    with ExitStack() as opened:
        if config.behavior.remote:
            remote = opened.enter_context(closing(RemotePolicy(config)))
            offer, ask_all = remote.await_offer(), remote.ask_all
        else:
            service = shared_service(served) if shared else ready_service(served, random_weights)
            if shared:  # which refuses a strategy that it cannot serve, before a scene is loaded
                service.compile(examples(served))
            offer, ask_all = service.offer, service.answer_batch
        require_fit(served, r1pro.JOINTS, offer, physical=False)
        pilot = Pilot(config, offer, ask_all)
        opened.callback(pilot.reset)
        yield pilot


def check_config(config: Config) -> None:
    """Before the model is loaded, and long before the evaluator has loaded its scene."""
    policy, rate_hz = config.policy, r1pro.RATE_HZ
    if config.robot.driver != "r1pro" or {config.control.rate_hz, policy.row_rate_hz} != {rate_hz}:
        raise ConfigError(
            "robot.driver must be r1pro, and control.rate_hz and policy.row_rate_hz "
            f"{rate_hz}: start from configs/behavior.toml"
        )
    joint_limits(config, r1pro.JOINTS)
    schedule = Strategy(config, r1pro.JOINTS, hand_poses=None, tick_s=0).schedule
    delay_s = rows_spent(policy.extra_delay_ms / 1e3, 1 / rate_hz) / rate_hz
    too_silent = f"policy.silence_s is {policy.silence_s:g}" if delay_s > policy.silence_s else None
    if problem := schedule.infeasibility(delay_s) or too_silent:
        raise ConfigError(
            f"policy.extra_delay_ms = {policy.extra_delay_ms:g} does not fit with "
            f"strategy.execute_rows = {config.strategy.execute_rows}: {problem}"
        )


class RemotePolicy:
    """Rows number their requests alike, so answers go by their order on the link."""

    def __init__(self, config: Config) -> None:
        self._config, self._link = config, connect(config.policy)
        self._owed = False  # whether answers may still come that nobody waits for

    def await_offer(self) -> wire.Offer:
        return await_offer(self._config, self._link)

    def ask_all(self, requests: list[wire.Request]) -> list[wire.Reply | wire.Error]:
        if self._owed:  # they would be taken for the answers to these
            self._link.close()
            self._link = connect(self._config.policy)
            self.await_offer()
        found: list[wire.Reply | wire.Error] = []
        wait_s, self._owed = self._config.run.wait_seconds, True
        self._link.send(wire.Batch(requests))
        for answer in answers(self._link, wait_s):
            if isinstance(answer, wire.Error) and answer.number is None:
                raise Fault(f"the policy failed: {answer.reason}")
            if isinstance(answer, wire.Reply | wire.Error):
                found.append(answer)
            if len(found) == len(requests):
                self._owed = False
                return found
        raise Fault(f"no reply from the policy in run.wait_seconds = {wait_s:g} s")

    def close(self) -> None:
        self._link.close()
