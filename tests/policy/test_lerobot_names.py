"""The camera and joint names of a LeRobot checkpoint, against the chunks that LeRobot computed."""

import numpy as np
import pytest

import policy
from policy.formats.camera_names import BASE_SLOTS, match_cameras
from policy.presets import CAMERAS, PRESETS
from rtcore.errors import ConfigError
from rtcore.joint_names import flatten_names, match_joints
from tests.policy.published import (
    NORMALIZER,
    SHORT_CHUNK,
    UPSTREAM,
    infer_variant,
    lerobot_folder,
    load,
    save_statistics,
    write_pipeline,
)
from tests.policy.test_goldens import YAM, error

ARM = [*(f"joint_{number}" for number in range(1, 7)), "gripper"]
LEFT, RIGHT = ([f"{side}_{joint}.pos" for joint in ARM] for side in ("left", "right"))
ALOHA_ARM = ["waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper"]
IN_ORDER, RIGHT_FIRST = list(range(14)), [*range(7, 14), *range(7)]
PREFIX = "observation.images."


@pytest.mark.parametrize("has_image_statistics", [False, True])
@pytest.mark.parametrize(
    ("variant", "robot", "rename_map", "cameras"),
    [
        ("rename3", "yam_single", {"top": 0, "front": 1, "wrist": 2}, ("top", "front", "wrist")),
        ("rename2", "yam_single", {"top": 2, "wrist": 0}, ("base", "left_wrist")),
        ("rename_empty", "yam", {"a": 0, "b": 1, "c": 2, "d": 3}, ("a", "b", "c", "d")),
    ],
)
def test_rename_map_fills_the_slots(
    tmp_path, variant, robot, rename_map, cameras, has_image_statistics
):
    slots = [*BASE_SLOTS, "empty_camera_0"]
    renamed = {source: slots[index] for source, index in rename_map.items()}
    lerobot_folder(tmp_path, BASE_SLOTS, empty_cameras=1, **SHORT_CHUNK)
    save_statistics(
        tmp_path / NORMALIZER,
        joint_count=len(PRESETS[robot].joints),
        cameras=renamed.values() if has_image_statistics else (),
    )
    write_pipeline(
        tmp_path / "policy_preprocessor.json",
        rename_observations={"rename_map": {PREFIX + k: PREFIX + v for k, v in renamed.items()}},
        normalizer={"state_file": NORMALIZER},
    )
    pi = load(tmp_path, robot)
    assert pi.preset.cameras == cameras
    assert error(infer_variant(pi), UPSTREAM[variant]) < 5e-5


def test_a_camera_that_the_dataset_lacks_is_masked(tmp_path):
    lerobot_folder(tmp_path, BASE_SLOTS)
    save_statistics(tmp_path / NORMALIZER, cameras=BASE_SLOTS[::2])
    assert load(tmp_path).preset.slots == ("base", "right_wrist")


@pytest.mark.parametrize(
    ("features", "rename_map", "camera_count", "expected"),
    [
        (BASE_SLOTS, {}, 2, ("base", "left_wrist")),
        (("top", "right"), {}, 2, ("top", "right")),
        (("top", "left", "right"), {}, 2, ("top", "left", "right")),
        (("Right", "Top", "Left"), {}, 3, ("right_wrist", "base", "left_wrist")),
        (("right.rgb", "top.rgb", "left.rgb"), {}, 3, ("right_wrist", "base", "left_wrist")),
        (BASE_SLOTS, {"cam1": BASE_SLOTS[0], "cam2": BASE_SLOTS[1]}, 3, ("base", "left_wrist")),
        (("left", "right"), {"left": "right", "right": "left"}, 3, ("right_wrist", "left_wrist")),
        (("top", "image2"), {"wrist": "image2", "side": "unused"}, 3, ("base", "left_wrist")),
    ],
)
def test_cameras_are_matched_by_name(features, rename_map, camera_count, expected):
    assert match_cameras(features, rename_map, set(), CAMERAS[:camera_count]) == expected


def test_two_cameras_for_one_slot_are_rejected():
    with pytest.raises(ConfigError, match="rename_map maps a and b to top"):
        match_cameras(["top"], {"a": "top", "b": "top"}, set(), CAMERAS)


def test_a_checkpoint_with_the_right_arm_first_is_reordered(tmp_path):
    config = {"action_feature_names": RIGHT + LEFT, "use_relative_actions": True}
    pi = load(lerobot_folder(tmp_path, **config, **SHORT_CHUNK))
    assert pi.preset.joints == PRESETS["yam"].joints
    assert error(infer_variant(pi), UPSTREAM["right_first"]) < 5e-5


def test_an_action_prefix_is_reordered_too(tmp_path):
    names = [LEFT[6], *RIGHT, *LEFT[:6]]  # a permutation that is not its own inverse
    pi = load(lerobot_folder(tmp_path, action_feature_names=names, use_relative_actions=True))
    order, state = [6, *range(7, 14), *range(6)], YAM["state"]
    stored = pi.groups.loaded.statistics.actions.restore(YAM["actions_normalized"][:, :14])
    expected = np.empty((50, 14))
    expected[:, order] = stored + state[order] * ["gripper" not in name for name in names]
    assert error(pi.space.to_robot(YAM["actions_normalized"], state), expected) < 1e-6
    target, _ = policy.Inpaint(expected[:5]).condition(lambda x: pi.space.to_model(x, state))
    assert error(target[:5, :14], YAM["actions_normalized"][:5, :14]) < 1e-6


def test_nested_names_exclude_what_lerobot_excludes_from_relative_actions(tmp_path):
    config = {"action_feature_names": [LEFT + RIGHT], "use_relative_actions": True}
    pi = load(lerobot_folder(tmp_path, **config, **SHORT_CHUNK))
    assert error(infer_variant(pi), UPSTREAM["nested_rel"]) < 5e-5


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, IN_ORDER),
        (["motors"], IN_ORDER),
        ([f"motor_{i}" for i in range(14)], IN_ORDER),
        (ARM * 2, IN_ORDER),
        ([f"arm{i}_{joint}" for i in (1, 2) for joint in ARM], IN_ORDER),
        ([RIGHT, LEFT], RIGHT_FIRST),
        ({"motors": RIGHT + LEFT}, RIGHT_FIRST),
        ({"right": ARM, "left": ARM}, RIGHT_FIRST),
        (dict(zip(LEFT + RIGHT, RIGHT_FIRST, strict=True)), RIGHT_FIRST),
        ([f"{side}_{joint}" for side in ("right", "left") for joint in ALOHA_ARM], RIGHT_FIRST),
        ([f"arm{side}Joint{i}" for side in ("Right", "Left") for i in range(7)], RIGHT_FIRST),
        ([f"{joint}_{side}" for side in "RL" for joint in ARM], RIGHT_FIRST),
        ([*LEFT[:6], *RIGHT[:6], LEFT[6], RIGHT[6]], [*range(6), *range(7, 13), 6, 13]),
        ([f"{side}arm_{joint}" for side in ("right", "left") for joint in ARM], RIGHT_FIRST),
        (
            sorted(f"{side}_{joint}" for side in ("left", "right") for joint in ALOHA_ARM),
            [2, 3, 6, 1, 0, 4, 5, 9, 10, 13, 8, 7, 11, 12],
        ),
        (sorted(LEFT + RIGHT), [6, *range(6), 13, *range(7, 13)]),
        (
            [f"{s}_j{i}" for i in range(7)[::-1] for s in "lr"],
            [6, 13, 5, 12, 4, 11, 3, 10, 2, 9, 1, 8, 0, 7],
        ),
    ],
)
def test_joints_are_matched_by_name(names, expected):
    assert list(match_joints(flatten_names(names), PRESETS["yam"].joints)) == expected


@pytest.mark.parametrize(
    "names",
    [
        LEFT + LEFT,
        RIGHT + LEFT[:6],
        ["right_arm", "left_arm"],
        [f"{side}_{axis}" for side in "lr" for axis in (*"xyz", "roll", "pitch", "yaw", "gripper")],
        [name.replace(".pos", ".vel") for name in LEFT + RIGHT],
    ],
)
def test_names_of_other_joints_are_rejected(names):
    with pytest.raises(ConfigError, match="action_feature_names"):
        match_joints(names, PRESETS["yam"].joints)
