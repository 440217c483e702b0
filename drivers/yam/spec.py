"""One arm's hardware, as `robot.model` and `robot.gripper` select it."""

from collections.abc import Mapping
from typing import NamedTuple

from drivers.yam.gripper import GRIPPERS, Gripper
from drivers.yam.model import MODELS, ArmModel, Body, Joint, Sphere
from rtcore.config import RobotConfig


class ArmSpec(NamedTuple):
    model_name: str = "yam"
    gripper_name: str = "linear_4310"

    @property
    def model(self) -> ArmModel:
        return MODELS[self.model_name]

    @property
    def gripper(self) -> Gripper:
        return GRIPPERS[self.gripper_name]

    @property
    def joints(self) -> tuple[Joint, ...]:
        """All seven, with the vendor's gains."""
        return (*self.model.joints, self.gripper.joint)

    @property
    def links(self) -> tuple[Body, ...]:
        return (*self.model.links, self.gripper.hand._replace(origin=self.model.flange))

    @property
    def cover(self) -> tuple[Sphere, ...]:
        return self.model.cover + self.gripper.cover


DEFAULT_SPEC = ArmSpec()


def get_arm_specs(robot: RobotConfig) -> dict[str, ArmSpec]:
    return {
        arm: ArmSpec(get_arm_setting(robot.model, arm), get_arm_setting(robot.gripper, arm))
        for arm in robot.buses
    }


def get_arm_setting[T](setting: T | Mapping[str, T], arm: str) -> T:
    """Return `arm`'s value of a setting that is either shared or a table by arm name."""
    return setting[arm] if isinstance(setting, Mapping) else setting
