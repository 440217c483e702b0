"""What the runtime needs from a robot and its cameras. Drivers implement these."""

from rtcore.robot.cameras import Cameras, Picture, View
from rtcore.robot.driver import Driver
from rtcore.robot.factory import make_robot
from rtcore.robot.interface import Robot, Sleep
from rtcore.robot.joints import HandPoses, Joint, arms_of, names_for

__all__ = [
    "Cameras",
    "Driver",
    "HandPoses",
    "Joint",
    "Picture",
    "Robot",
    "Sleep",
    "View",
    "arms_of",
    "make_robot",
    "names_for",
]
