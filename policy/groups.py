"""One checkpoint for each group of tasks, and one of them in memory at a time."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from policy.checkpoint import short_hash
from policy.parameters import Parameters
from policy.transforms import AnyStatistics
from rtcore.errors import ConfigError

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    parameters: Parameters
    statistics: AnyStatistics
    hashes: tuple[str, str]  # of the weights and of the statistics


class Group(NamedTuple):
    name: str
    read: Callable[[], Loaded]
    tasks: tuple[int, ...] = ()


class Groups:
    def __init__(self, rest: Group, others: Sequence[Group] = ()) -> None:
        """Loads each in turn, which checks and identifies it, and compiles all that a swap runs."""
        self._rest, self._chosen = rest, rest
        self._by_task = {task: group for group in others for task in group.tasks}
        self._hashes: dict[Group, tuple[str, str]] = {}
        self._loaded: Loaded | None = None
        for group in (*others, rest):
            self._swap(group)

    @property
    def hashes(self) -> tuple[str, str]:
        """Of all weights and of all statistics, with the tasks that each serves."""
        if not self._by_task:
            return self._hashes[self._rest]
        served = [(None, self._rest), *sorted(self._by_task.items())]
        weights, statistics = (
            short_hash(repr([(task, self._hashes[group][i]) for task, group in served]).encode())
            for i in range(2)
        )
        return weights, statistics

    @property
    def loaded(self) -> Loaded:
        return self._loaded or self._swap(self._chosen)

    def choose(self, task: int | None) -> None:
        if (group := self._serving(task)) is not self._chosen:
            log.info("loading %s for task %s", group.name, task)
            self._swap(group)

    def split(self, tasks: Sequence[int | None]) -> list[list[int]]:
        """Indices into `tasks`, by group. The one in memory comes first, which saves a swap."""
        places: dict[Group, list[int]] = {self._chosen: []}
        for i, task in enumerate(tasks):
            places.setdefault(self._serving(task), []).append(i)
        return list(places.values())

    def _serving(self, task: int | None) -> Group:
        return self._rest if task is None else self._by_task.get(int(task), self._rest)

    def _swap(self, group: Group) -> Loaded:
        self._chosen, self._loaded = group, None  # frees the device before the next is read
        loaded = group.read()
        if self._hashes.setdefault(group, loaded.hashes) != loaded.hashes:
            raise ConfigError(f"the checkpoint {group.name} has changed since it was first loaded")
        self._loaded = loaded
        return loaded
