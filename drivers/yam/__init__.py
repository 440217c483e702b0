"""The I2RT YAM arm over CAN."""

from drivers.yam._arm import gravity_torque
from drivers.yam._frames import Feedback, decode_feedback, encode_command

__all__ = ["Feedback", "decode_feedback", "encode_command", "gravity_torque"]
