"""What a checkpoint does not store about the robot it was trained for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtcore.arrays import Floats
from rtcore.config import HORIZONS, USUAL_HORIZON
from rtcore.errors import ConfigError

CAMERAS = ("base", "left_wrist", "right_wrist")  # of Pi05's three image slots
BLACK = -1.0  # as the model sees it


class Preset(NamedTuple):
    joints: tuple[str, ...]  # the names of the actions
    deltas: tuple[bool, ...]  # which of the model's actions are offsets from the observed state
    cameras: tuple[str, ...]  # in the order in which `infer` takes their images
    horizon: int = USUAL_HORIZON
    prompt_slots: int = 200
    state: Callable[[Floats], Floats] = np.asarray  # the model's, from the robot's
    state_names: tuple[str, ...] = ()  # of the model's, unless they are the joints
    joint_order: tuple[int, ...] = ()  # the index in `joints` of each model action, if it differs
    gain: float | tuple[float, ...] = 1.0  # a robot's action is gain * the model's + bias
    bias: float | tuple[float, ...] = 0.0
    slots: tuple[str, ...] = ()  # the cameras in the model's order, if that is another
    optional: tuple[str, ...] = ()  # the cameras that a request may lack
    asset_id: str | None = None  # where a checkpoint has statistics for several robots
    staged: bool = False  # whether a model may take tasks and stages
    state_in_prompt: bool = True
    pad_state: bool = False  # with zeros to the model's width, before it is written in the prompt
    antialias: bool = True
    border: float = BLACK  # around a picture that is not square

    @property
    def observed(self) -> tuple[str, ...]:
        return self.state_names or self.joints

    @property
    def model_joints(self) -> tuple[str, ...]:
        return tuple(self.joints[index] for index in self.joint_order) or self.joints


def _numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{i + 1}" for i in range(count))


def _arm(side: str, joints: int) -> tuple[str, ...]:
    return *_numbered(f"{side}_joint", joints), f"{side}_gripper"


def _but_grippers(joints: tuple[str, ...]) -> tuple[bool, ...]:
    return tuple("gripper" not in joint for joint in joints)


def _comet_state(state: Floats) -> Floats:
    """The grippers come last, as the sum of two fingers that travel 0.05 m each."""
    grippers = [i for i, joint in enumerate(_R1PRO) if "gripper" in joint]
    return np.concatenate([np.delete(state, grippers), (state[grippers] + 1) * 0.05])


def _aloha_state(state: Floats) -> Floats:
    """ALOHA gives a finger's travel. Pi05 knows the angle of the horn that pushes it by a link."""
    horn_m, link_m, finger_m = 0.022, 0.036, 0.01844 + 0.03956 * state[6::7]
    sine = (horn_m**2 + finger_m**2 - link_m**2) / (2 * horn_m * finger_m)
    adapted: Floats = state * np.tile([*_ALOHA_SIGNS, 1], 2)
    adapted[6::7] = (np.arcsin(sine.clip(-1, 1)) - _HORN_SHUT_RAD) / _HORN_TRAVEL_RAD
    return adapted


_ALOHA_SIGNS = (1, -1, -1, 1, 1, 1)
_HORN_SHUT_RAD, _HORN_TRAVEL_RAD = 0.5476, 1.082  # on the arms that Pi05 was trained on
_ALOHA_SHUT_RAD, _ALOHA_TRAVEL_RAD = -0.6213, 2.1123
_ONE_ARM = _arm("left", 6)
_TWO_ARMS = _ONE_ARM + _arm("right", 6)
_R1PRO = (
    *("base_x", "base_y", "base_yaw", *_numbered("trunk_joint", 4)),
    *(_arm("left", 7) + _arm("right", 7)),
)
_R1PRO_CAMERAS = ("head", "left_wrist", "right_wrist")
_HAND = ("x", "y", "z", "rx", "ry", "rz")
PRESETS = {
    "yam": Preset(_TWO_ARMS, _but_grippers(_TWO_ARMS), CAMERAS, asset_id="yam"),
    "yam_single": Preset(_ONE_ARM, _but_grippers(_ONE_ARM), CAMERAS[:2], asset_id="yam_single"),
    "aloha": Preset(
        joints=_TWO_ARMS,
        deltas=_but_grippers(_TWO_ARMS),
        cameras=CAMERAS,
        state=_aloha_state,
        gain=(*_ALOHA_SIGNS, 1 / _ALOHA_TRAVEL_RAD) * 2,
        bias=(*[0.0] * 6, (_HORN_SHUT_RAD - _ALOHA_SHUT_RAD) / _ALOHA_TRAVEL_RAD) * 2,
        optional=CAMERAS[1:],
        asset_id="trossen",
    ),
    "droid": Preset(
        joints=(*_numbered("velocity", 7), "gripper"),
        deltas=(False,) * 8,
        cameras=CAMERAS[:2],
        state_names=(*_numbered("joint", 7), "gripper"),
        asset_id="droid",
    ),
    "libero": Preset(
        joints=(*(f"delta_{axis}" for axis in _HAND), "gripper"),
        deltas=(False,) * 7,
        cameras=CAMERAS[:2],
        state_names=(*_HAND, *_numbered("finger", 2)),
        asset_id="physical-intelligence/libero",
        state_in_prompt=False,
    ),
    "r1pro": Preset(
        joints=_R1PRO,
        deltas=tuple("joint" in joint and joint != "trunk_joint4" for joint in _R1PRO),
        cameras=_R1PRO_CAMERAS,
        staged=True,
    ),
    "r1pro_comet": Preset(
        joints=_R1PRO,
        deltas=(False,) * len(_R1PRO),
        cameras=_R1PRO_CAMERAS,
        state=_comet_state,
        state_names=tuple(sorted(_R1PRO, key=lambda joint: "gripper" in joint)),
    ),
}


def robot_of(asset_id: str) -> str | None:
    return next((robot for robot, found in PRESETS.items() if found.asset_id == asset_id), None)


def find_preset(robot: str, delta_actions: bool | None) -> Preset:
    """With `delta_actions`, DROID's actions are joint positions instead of velocities."""
    if robot not in PRESETS:
        raise ConfigError(f"policy.robot: no preset {robot!r}; there are {', '.join(PRESETS)}")
    found = PRESETS[robot]
    if delta_actions and robot == "droid":
        return found._replace(joints=found.observed, deltas=_but_grippers(found.observed))
    return found


def preset(robot: str, horizon: int | None = None, delta_actions: bool | None = None) -> Preset:
    found = find_preset(robot, delta_actions)
    if delta_actions and not any(found.deltas):
        raise ConfigError(
            f"policy.delta_actions is true, but no action of {robot} is an offset from its state"
        )
    deltas = (False,) * len(found.joints) if delta_actions is False else found.deltas
    return found._replace(horizon=horizon or HORIZONS.get(robot, USUAL_HORIZON), deltas=deltas)
