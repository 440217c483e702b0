"""Answers the control socket, on its threads: orders for the arms, and orders about episodes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from rtcore.config import Config, RunConfig
from rtcore.config_file import convert, overridden
from rtcore.control_socket import Answer
from rtcore.daemon.daemon import Daemon
from rtcore.daemon.policy_task import PolicyTask, Setup
from rtcore.daemon.state_machine import list_effective_commands
from rtcore.daemon.task import Task
from rtcore.daemon.watch import watch
from rtcore.episode.mark import Outcome, write_mark
from rtcore.errors import ConfigError, Refused
from rtcore.lifecycle import COMMAND_DESCRIPTIONS

RUN_KEYS = ("run.prompt", "run.task", "run.seed", "run.repeat", "run.max_seconds")


class Configure(Struct, forbid_unknown_fields=True):
    set: list[str] = []
    blind: bool = False


class Prompt(Struct, forbid_unknown_fields=True):
    text: str


class Mark(Struct, forbid_unknown_fields=True):
    outcome: Outcome
    episode: str | None = None  # its file's name; by default the latest


class Watch(Struct, forbid_unknown_fields=True):
    cursor: int = 0
    as_sent: bool = True


class Desk:
    def __init__(self, config: Config, daemon: Daemon, task: Task) -> None:
        self._config, self._daemon = config, daemon
        self._orders: dict[str, tuple[object, Callable[[Any], Answer]]] = {}
        if isinstance(task, PolicyTask):  # a jog has no episodes
            self._task = task
            self._orders = {
                "configure": (Configure, self._configure),
                "prompt": (Prompt, self._prompt),
                "config": (None, lambda _: {"config": config}),
                "summary": (None, lambda _: {"summary": task.summary()}),
                "mark": (Mark, self._mark),
                "watch": (Watch, self._watch),
            }

    def answer(self, order: str, argument: object = None) -> Answer:
        try:
            answer = self._obey(order, argument)
        except (ConfigError, Refused, msgspec.ValidationError) as error:
            answer = {"error": f"{order}: {error}"}
        return dict(msgspec.to_builtins(self._status() | answer))

    def _obey(self, order: str, argument: object) -> Answer:
        if order in self._orders:
            kind, obey = self._orders[order]
            return obey(msgspec.convert(argument, kind))
        if order not in COMMAND_DESCRIPTIONS:
            known = ", ".join([*COMMAND_DESCRIPTIONS, *self._orders])
            return {"error": f"no order {order!r}; there are {known}"}
        failure = order != "status" and self._daemon.submit(order).error.result()
        return {"error": failure} if failure else {}

    def _status(self) -> Answer:
        _, state, faults, waiting_for = self._daemon.status
        answer: Answer = {"state": state, "faults": list(faults)}
        if waiting_for:
            answer["waiting_for"] = waiting_for
        if controller := self._daemon.controller:
            answer["pose"] = controller.measured.round(3).tolist()
            answer["temperature_c"] = controller.each("temperature_c").tolist()
        return answer

    def _configure(self, asked: Configure) -> Answer:
        for key in (override.partition("=")[0].strip().lower() for override in asked.set):
            if key not in RUN_KEYS and not key.startswith("strategy."):
                allowed = ", ".join(("strategy.*", *RUN_KEYS))
                raise Refused(f"{key} needs a restart; only these do not: {allowed}")
        return self._prepare(Setup(overridden(self._config, asked.set), asked.blind))

    def _prompt(self, asked: Prompt) -> Answer:
        config, blind = self._task.upcoming
        run = convert(asdict(config.run) | {"prompt": asked.text}, (), RunConfig, "run")
        return self._prepare(Setup(replace(config, run=run), blind))

    def _prepare(self, setup: Setup) -> Answer:
        if self._daemon.status.machine.is_in_episode:
            raise Refused("an episode is under way; let it end, or stop it")
        self._task.prepare(setup)
        return {}

    def _watch(self, asked: Watch) -> Answer:
        """As MessagePack, which takes the daemon far less time to write than JSON."""
        watched = watch(self._task, asked.cursor, asked.as_sent)
        machine = self._daemon.status.machine
        commands = list_effective_commands(machine) + ["prompt"] * (not machine.is_in_episode)
        return {
            "watched": msgspec.msgpack.encode(watched),
            "commands": commands,
            "is_powered": self._daemon.controller is not None,
        }

    def _mark(self, asked: Mark) -> Answer:
        name = asked.episode and Path(asked.episode).name
        if not (path := self._task.episode_paths.get(name) if name else self._task.episode):
            raise Refused(f"this daemon has recorded no episode {name or 'yet'}")
        write_mark(path, asked.outcome)
        return {"episode": str(path), "outcome": asked.outcome}
