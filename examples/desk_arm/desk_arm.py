"""A driver for a small servo arm, whose controller answers each line of text with one."""

import socket

from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.robot import Driver, Joint


class DeskArm(Driver):
    joints = (
        Joint("pan", arm="desk", lower=-1.5, upper=1.5, rest=0),
        Joint("lift", arm="desk", lower=0, upper=2, rest=0),
        Joint("gripper", arm="desk", lower=0, upper=1, rest=1, is_gripper=True),
    )

    def __init__(self, config: Config) -> None:
        if not isinstance(port := config.robot.options.get("port"), int):
            raise ConfigError("robot.options.port must be the controller's TCP port")
        self._address = "127.0.0.1", port

    def connect(self) -> None:
        with socket.create_connection(self._address, timeout=2) as connection:
            self._line = connection.makefile("rw")  # which keeps it open

    def enable(self) -> None:
        self._ask("on")

    def read(self) -> list[float]:
        return [float(word) for word in self._ask("where")]

    def write(self, targets: Floats) -> None:
        self._ask("go", *targets)

    def release(self) -> None:
        self._ask("off")

    def close(self) -> None:
        self._line.close()

    def _ask(self, *words: object) -> list[str]:
        print(*words, file=self._line, flush=True)
        status, *answer = self._line.readline().split() or ["nothing"]
        if status != "ok":
            raise OSError(" ".join(["the controller says", status, *answer]))
        return answer
