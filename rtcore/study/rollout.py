"""Plays one trial in an environment that can be saved, and keeps the places to restart it from."""

import cmath
import math
from collections import deque
from contextlib import suppress
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from rtcore.episode.summary import Summary
from rtcore.scoring import Score
from rtcore.snapshot import SnapshotRejected
from rtcore.strategy import saved
from rtcore.strategy.stages import Belief
from rtcore.study.file import Point, Restarts
from rtcore.study.plan import Study, Trial
from rtcore.study.result import Outcome, Result


class Episode(Protocol):
    """An environment with its policy, at an instance's start or at a snapshot."""

    @property
    def score(self) -> Score: ...

    @property
    def progress(self) -> float | None:
        """As the policy last predicted it."""

    def step(self) -> None: ...

    def snapshot(self) -> bytes:
        """Raises `SnapshotRejected` if this is no place to restart from."""

    def offset(self, x: float, y: float, yaw: float) -> None:
        """Moves the robot against the scene, by metres and radians in its own frame."""

    def note(self, name: str, detail: str) -> None:
        """Adds an event to the recording."""

    def finish(self) -> Summary: ...


def policy_state(trial: Trial, data: bytes) -> bytes:
    """What of a snapshot's the trial is to restore."""
    forgets = trial.setting.forget_stage
    return saved.encode(replace(saved.decode(data), belief=Belief())) if forgets else data


def play(study: Study, trial: Trial, episode: Episode) -> Outcome:
    begun, keeper = episode.score, Keeper(study.file.restarts)
    if trial.setting.offset:
        metres, degrees = trial.setting.offset
        rng = np.random.default_rng([trial.instance, *trial.task.encode()])
        way = cmath.rect(metres, rng.uniform(0, math.tau))
        episode.offset(way.real, way.imag, math.radians(degrees) * rng.choice((-1, 1)))
    while not episode.score.done:
        if trial.keeps_snapshots:
            keeper.see(episode)
        episode.step()
        if (score := episode.score).last_progress == score.steps:
            episode.note("goal", f"Q is {score.q:.2f}")
    score = episode.score
    episode.note("finished", "success" if score.success else "failure")
    outcome = {"q": score.q, "success": score.success, "steps": score.steps - begun.steps}
    if study.restarts:
        outcome["q_earned"] = score.q - begun.q
    result = Result.of(trial.task, trial.instance, outcome, episode.finish())
    points = {} if score.success else keeper.points
    return Outcome(replace(result, points=tuple(points)), points)


class Keeper:
    """Which snapshots will be wanted shows only later, so it takes them all along."""

    def __init__(self, config: Restarts) -> None:
        self.points: dict[Point, bytes] = {}
        self._config = config
        self._recent: deque[tuple[int, bytes]] = deque()
        self._peak: tuple[float, bytes] | None = None  # of the predicted progress

    def see(self, episode: Episode) -> None:
        config, recent, step = self._config, self._recent, episode.score.steps
        gained = episode.score.last_progress == step
        if gained or step % config.every_steps == 0:
            with suppress(SnapshotRejected):
                recent.append((step, episode.snapshot()))
        while len(recent) > 1 and recent[1][0] <= step - config.lookback_steps:
            recent.popleft()
        if not recent:
            return
        if gained:
            self.points["before_last_progress"] = recent[0][1]
            self.points["at_last_progress"] = recent[-1][1]
        if (progress := episode.progress) is None:
            return
        if self._peak is None or progress > self._peak[0]:
            self._peak = progress, recent[-1][1]
        elif progress < self._peak[0] - config.drop:
            self.points.setdefault("before_first_drop", self._peak[1])
