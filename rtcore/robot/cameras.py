"""What the robot sees."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from rtcore.arrays import Pixels
from rtcore.robot.interface import Sleep

# Takes a task, a seed and the function to wait with. It returns once views show the new scene.
ResetScene = Callable[[str, int, Sleep], None]


class Picture(NamedTuple):
    camera: str
    time_s: float  # of capture, on the robot PC's clock
    pixels: Pixels


class View(NamedTuple):
    time_s: float  # of the oldest picture
    pictures: Callable[[], dict[str, Pixels]]  # a simulator draws them only when asked
    success: bool | None  # whether the task is done, where a simulator can tell
    frame_rates_hz: Mapping[str, float | None] = {}  # of each device; None until it is measured
    reset_scene: ResetScene | None = None  # only a simulator has one


class Cameras(Protocol):
    listener: Callable[[Picture], None] | None  # gets every picture, on the cameras' threads

    def view(self) -> View:
        """The newest picture of each camera. Raises `Fault` if one is missing or stale."""
