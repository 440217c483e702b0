"""One episode's recording, and the report that is written beside it."""

import logging

import msgspec
import numpy as np
from msgspec import Struct

from drivers.behavior.r1pro import GRIPPERS, JOINTS
from rtcore import wire
from rtcore.arrays import Flags
from rtcore.config import Config
from rtcore.episode.journal import Journal
from rtcore.episode.summary import Summary
from rtcore.errors import Fault
from rtcore.motion.controller import Ticks
from rtcore.stored import write_whole

log = logging.getLogger(__name__)


class Gripper(Struct, frozen=True):
    commanded: tuple[float, float]
    measured: tuple[float, float]
    snapped: int


class Report(Struct, frozen=True):
    row: int
    task: int
    evaluator: str
    steps: int
    stage: int
    grippers: dict[str, Gripper]
    summary: Summary


class StepJournal(Journal):
    def __init__(self, config: Config, offer: wire.Offer, now_s: float) -> None:
        super().__init__(config, JOINTS, offer, now_s, recorded=config.behavior.record)
        self._lowest, self._highest = np.full((2, 2), np.inf), np.full((2, 2), -np.inf)
        self._snapped = np.zeros(len(JOINTS), int)

    def add_step(self, ticks: Ticks, snapped: Flags | bool) -> None:
        grippers = np.vstack([ticks["command"], ticks["measured"]])[:, GRIPPERS].T
        self._lowest = np.minimum(self._lowest, grippers)
        self._highest = np.maximum(self._highest, grippers)
        self._snapped += snapped
        self.add_ticks(ticks)

    def report(self, row: int, task: int, evaluator: str, steps: int, stage: int) -> Report:
        """Closes it. A recording that has failed is no reason to end an evaluation."""
        ranges = np.stack([self._lowest, self._highest], axis=-1).round(4).tolist()
        grippers = {
            JOINTS[j].name: Gripper(tuple(commanded), tuple(measured), int(self._snapped[j]))
            for j, (commanded, measured) in zip(GRIPPERS, ranges, strict=True)
            if np.isfinite(commanded).all()  # unless no step was taken
        }
        report = Report(row, task, evaluator, steps, stage, grippers, self.summary())
        log.info("task %d ended after %d steps, at stage %d", task, steps, stage)
        for name, gripper in grippers.items():
            log.info(
                "%s: commanded %s, measured %s, %d snapped", name, *msgspec.structs.astuple(gripper)
            )
        try:
            self.close()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self.path.with_suffix(".json"), msgspec.json.encode(report))
        except (Fault, OSError) as error:
            log.error("%s", error)
        return report
