from numpy.typing import ArrayLike

from drivers.yam.spec import ArmSpec
from rtcore.arrays import Floats

def gravity_torque(q: ArrayLike, gripper: str = "linear_4310", model: str = "yam") -> Floats: ...
def grasp_frames(poses: Floats, spec: ArmSpec) -> Floats: ...
