"""`rtcore calibrate`: measure each empty gripper's travel, and store it as the reference."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing

from drivers.yam.robot import Yam
from rtcore.clock import WallClock
from rtcore.commands.output import show
from rtcore.commands.session import run_daemon
from rtcore.config import Config
from rtcore.daemon.task import WaitCallback
from rtcore.errors import ConfigError
from rtcore.finding import Finding
from rtcore.motion.controller import Controller, Ticks


class CalibrationTask:
    """The daemon calibrates before every task, so this one only reads the result."""

    travels = False

    def __init__(self, robot: Yam) -> None:
        self._robot = robot
        self.gripper_travels_rad: dict[str, float] = {}

    def check(self, on_wait: WaitCallback) -> Iterator[Finding]:
        return iter(())

    def begin(self) -> None: ...

    def perform(self, controller: Controller) -> None:
        travels_rad = self._robot.get_gripper_travels()
        self.gripper_travels_rad = {arm: round(rad, 3) for arm, rad in travels_rad.items()}

    def on_ticks(self, ticks: Ticks) -> None: ...

    def on_event(self, name: str, detail: str) -> None: ...

    def poll(self) -> None: ...

    def end(self) -> None: ...


def main(config: Config, args: Namespace) -> int:
    if config.robot.driver != "yam":
        raise ConfigError(f"robot.driver: `calibrate` is for yam, not {config.robot.driver}")
    with closing(Yam(config, remeasures_travel=True)) as robot:
        task = CalibrationTask(robot)
        status = run_daemon(config, robot, WallClock(config.control), task, yes=args.yes)
    show({"gripper_travel_rad": task.gripper_travels_rad}, args.json)
    return status
