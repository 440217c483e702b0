"""The short way to add a robot. `threaded.py` makes a whole `Robot` of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from numpy.typing import ArrayLike

from rtcore.arrays import Floats
from rtcore.config import Config
from rtcore.robot.joints import HandPoses, Joint


class Driver(ABC):
    """A robot in plain Python, for one that holds its last target by itself. See docs/robots.md.

    One thread makes every call but `__init__`. To report a failure, raise anything.
    """

    joints: Sequence[Joint] = ()
    physical = True
    hand_poses: HandPoses | None = None  # only the strategy `aac` needs it

    def __init__(self, config: Config) -> None:
        """Touches no hardware."""
        self.config = config

    @abstractmethod
    def connect(self) -> None:
        """Opens the device, and changes nothing on it."""

    @abstractmethod
    def read(self) -> ArrayLike:
        """Each joint's position, measured now."""

    @abstractmethod
    def write(self, targets: Floats) -> None:
        """Each joint's position for this tick, from the limiter."""

    @abstractmethod
    def close(self) -> None:
        """Leaves the torque as it is: the robot need not be at rest."""

    def enable(self) -> None:  # noqa: B027
        """Puts the torque on where the robot is, before the first `write`. It may be on already."""

    def release(self) -> None:  # noqa: B027
        """Takes the torque off."""
