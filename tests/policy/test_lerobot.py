"""LeRobot's folders. Where its pipeline agrees with openpi's, openpi's goldens apply."""

import json
import shutil

import jax
import numpy as np
import pytest

from policy.loading import load_configured
from policy.pictures import pictures
from rtcore.config import PolicyConfig
from rtcore.errors import ConfigError
from rtcore.images import fit_floats
from tests.policy.published import (
    NORMALIZER,
    SHORT_CHUNK,
    STATISTICS,
    TOKENIZER,
    UPSTREAM,
    VARIANTS,
    act,
    infer_variant,
    lerobot_folder,
    load,
    save_statistics,
    write_pipeline,
)
from tests.policy.test_goldens import TINY, YAM, error

NAMES = [f"{arm}_{part}.pos" for arm in "lr" for part in (*"abcdef", "Gripper")]
SQUARE = YAM["images_224"]  # which no resizing changes
PREPROCESSOR, POSTPROCESSOR = "policy_preprocessor.json", "policy_postprocessor.json"
NORMALIZER_STEP = {"state_file": NORMALIZER}


def test_a_folder_that_lerobot_saved_gives_what_lerobot_computed(tmp_path):
    folder = shutil.copytree(VARIANTS / "lerobot", tmp_path / "copy")
    shutil.copy(VARIANTS / "pytorch/model.safetensors", folder)
    chunk = load(folder).infer(YAM["images"], YAM["state"], "fold the_towel", YAM["noise"][:20])
    assert error(chunk.actions, np.load(TINY / "goldens/lerobot.npy")) < 5e-5


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, "actions_no_delta"),
        ({"use_relative_actions": True, "action_feature_names": NAMES}, "actions"),
        ({"cameras": ("wrist_left", "empty_camera_0", "wrist_right", "cam_high")}, None),
    ],
)
def test_it_gives_the_goldens(tmp_path, config, expected):
    pi = load(lerobot_folder(tmp_path, **config))
    images = SQUARE if expected else SQUARE[[2, 0, 1]]  # its first slot is the left wrist's
    assert error(act(pi, images), YAM[expected or "actions_no_delta"]) < 5e-5


def test_relative_actions_without_names_include_the_grippers(tmp_path):
    pi = load(lerobot_folder(tmp_path, use_relative_actions=True))
    assert error(act(pi, SQUARE), YAM["actions_no_delta"] + YAM["state"]) < 5e-5


def test_cameras_that_fit_no_preset_keep_their_own_names_and_order(tmp_path):
    preset = load(lerobot_folder(tmp_path, ("camera2", "camera1"))).preset
    shown = pictures([*SQUARE[:2], None], preset, 224)
    assert (*shown, *preset.cameras) == ("camera2", "camera1") * 2
    assert np.array_equal(shown["camera1"], SQUARE[1])
    with pytest.raises(ValueError, match="expected images from camera2, camera1"):
        pictures(SQUARE, preset, 224)


def test_alohas_conversion_is_openpis_alone(tmp_path):
    pi = load(lerobot_folder(tmp_path), "aloha")
    assert error(act(pi, SQUARE), YAM["actions_no_delta"]) < 5e-5


@pytest.mark.parametrize(
    ("shape", "rows", "columns"),
    [((480, 640), slice(28, 196), slice(224)), ((100, 61), slice(224), slice(44, 180))],
)
def test_its_resize_is_bilinear_without_antialiasing(tmp_path, shape, rows, columns):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = np.zeros((224, 224, 3))
    size = expected[rows, columns].shape
    expected[rows, columns] = jax.image.resize(image * 1.0, size, "linear", antialias=False)
    preset = load(lerobot_folder(tmp_path)).preset
    assert error(pictures([image] * 3, preset, 224)["base"], expected) < 0.02
    assert error(fit_floats(image.transpose(2, 0, 1) / 255, 224, 0, None), expected) < 0.02


@pytest.mark.parametrize(
    ("mode", "fields", "expected"),
    [
        ("QUANTILES", ("q01", "q99"), [-1, 0, -1, 1]),
        ("QUANTILE10", ("q10", "q90"), [-1, 0, -1, 1]),
        ("MIN_MAX", ("min", "max"), [-1, 0, -1, 1]),
        ("MEAN_STD", ("mean", "std"), [0, 1 / 3, 0, 1]),
        ("IDENTITY", (), [1, 2, 0, 1e-8]),
    ],
)
def test_each_normalisation_and_its_epsilon(tmp_path, mode, fields, expected):
    part = dict(zip(fields, ([1, 1, *[0] * 12], [3, 3, *[0] * 12]), strict=False))
    modes = {"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode}
    statistics = {"state": part, "actions": part}
    pi = load(lerobot_folder(tmp_path, statistics=statistics, normalization_mapping=modes))
    x, scales = np.array([1, 2, 0, 1e-8, *[0] * 10]), pi.groups.loaded.statistics
    assert scales.state.normalise(x)[:4] == pytest.approx(expected, rel=1e-7, abs=0)
    assert scales.actions.restore(np.pad(expected, (0, 10)))[:4] == pytest.approx(x[:4])


def test_mean_std_statistics_keep_the_hash_that_stored_studies_have(tmp_path):
    modes = {"STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    pi = load(lerobot_folder(tmp_path, normalization_mapping=modes))
    assert pi.model.statistics == "a51a2a32de11c214"


def test_its_settings_are_used_and_its_saved_pipeline_wins(tmp_path):
    lerobot_folder(tmp_path, chunk_size=20, num_inference_steps=4, tokenizer_max_length=90)
    pi = load(tmp_path)
    assert (pi.shape, pi.steps, pi.preset.prompt_slots) == ((20, 32), 4, 90)
    write_pipeline(
        tmp_path / PREPROCESSOR, normalizer=NORMALIZER_STEP, tokenizer={"max_length": 60}
    )
    with pytest.raises(ValueError, match=r"take 75 tokens.*room for 60"):
        load(tmp_path).tokens("Pick the red ball up and place it into the box", YAM["state"])


def test_a_stored_step_count_is_not_replaced_by_the_default(tmp_path):
    lerobot_folder(tmp_path, num_inference_steps=4)
    with pytest.raises(ConfigError, match=r"num_inference_steps is 4: set policy\.steps = 4"):
        load_configured(PolicyConfig(checkpoint=str(tmp_path), vision_heads=2))


def test_each_processor_uses_the_statistics_that_it_names(tmp_path):
    modes = {"STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    lerobot_folder(tmp_path, statistics={"state": {}, "actions": {}}, **SHORT_CHUNK)
    actions = {key: np.array(x) * 2 + 0.1 for key, x in STATISTICS["actions"].items()}
    save_statistics(tmp_path / "input")
    save_statistics(tmp_path / "output", {"state": {}, "actions": actions})
    write_pipeline(tmp_path / PREPROCESSOR, normalizer={"state_file": "input", "norm_map": modes})
    write_pipeline(
        tmp_path / POSTPROCESSOR, unnormalizer={"state_file": "output", "norm_map": modes}
    )
    assert error(infer_variant(load(tmp_path)), UPSTREAM["post_stats"]) < 5e-5


@pytest.mark.parametrize("selection", [{"features": {}}, {"normalize_observation_keys": []}])
def test_a_state_that_the_normalizer_skips_is_unchanged(tmp_path, selection):
    write_pipeline(lerobot_folder(tmp_path) / PREPROCESSOR, normalizer=NORMALIZER_STEP | selection)
    state = load(tmp_path).groups.loaded.statistics.state.normalise(YAM["state"])
    assert np.array_equal(state, YAM["state"])


@pytest.mark.parametrize(
    ("file", "steps", "message"),
    [
        (PREPROCESSOR, {"image_crop_resize": {}}, "unknown step: image_crop_resize_processor"),
        (POSTPROCESSOR, {"joint_affine": {}}, "unknown step: joint_affine_processor"),
        (PREPROCESSOR, {"normalizer": {}, "relative_actions": {}}, "misplaced step: relative"),
        (PREPROCESSOR, {"normalizer": {"clip": True}}, "unknown field `clip`"),
        (PREPROCESSOR, {"tokenizer": {"task_key": "subtask"}}, "task_key"),
        (PREPROCESSOR, {"normalizer": {"state_file": "absent"}}, "cannot read .*absent"),
        (PREPROCESSOR, {"tokenizer": {}}, "no observation.state.q01"),
        (POSTPROCESSOR, {"device": {}}, "no action.q01"),
        (POSTPROCESSOR, {"absolute_actions": {"enabled": True}}, "absolute_actions_processor"),
    ],
)
def test_a_pipeline_that_cannot_be_honoured_is_rejected(tmp_path, file, steps, message):
    write_pipeline(lerobot_folder(tmp_path) / file, **steps)
    with pytest.raises(ConfigError, match=message):
        load(tmp_path)


def test_openpi_statistics_follow_the_stored_mode(tmp_path):
    modes = {"STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    (lerobot_folder(tmp_path, normalization_mapping=modes) / NORMALIZER).unlink()
    shutil.copytree(TINY / "assets", tmp_path / "assets")
    assert load(tmp_path).model == load(TINY, normalization="zscore").model


def test_another_tokenizer_must_be_configured(tmp_path):
    directory = lerobot_folder(tmp_path, text_tokenizer_name="me/other")
    with pytest.raises(ConfigError, match=r"me/other: set policy\.tokenizer"):
        load_configured(PolicyConfig(str(directory), vision_heads=2))


@pytest.mark.parametrize(
    ("config", "train_config", "keys", "expected"),
    [
        ({"paligemma_variant": "gemma_2b"}, None, {}, "legacy"),  # before 0.4.3
        ({"use_peft": False}, {"seed": 1}, {}, "legacy"),  # 0.4.3 or 0.4.4
        ({"use_peft": False}, {"cudnn_deterministic": False}, {}, "plain"),  # 0.5.0
        ({"use_peft": False}, None, {"pad_state": True, "border": -3}, "legacy"),
        ({"paligemma_variant": "gemma_2b"}, None, {"pad_state": False, "border": -1}, "plain"),
    ],
)
def test_the_version_sets_state_padding_and_border(tmp_path, config, train_config, keys, expected):
    lerobot_folder(tmp_path, use_relative_actions=None, **SHORT_CHUNK, **config)
    if train_config:
        (tmp_path / "train_config.json").write_text(json.dumps(train_config))
    assert error(infer_variant(load(tmp_path, **keys)), UPSTREAM[expected]) < 5e-5


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ({"type": "smolvla"}, {}, "its type is smolvla"),
        ({"use_visual_memory": True}, {}, "use_visual_memory"),
        ({"use_proprioceptive_memory": True}, {}, "use_proprioceptive_memory"),
        ({"input_features": {"observation.images.top": {"type": "visual"}}}, {}, "'visual'"),
        ({"image_resolution": [448, 448]}, {}, "image_resolution"),
        ({"normalization_mapping": {"VISUAL": "MEAN_STD"}}, {}, "normalization_mapping.VISUAL"),
        ({"normalization_mapping": {"STATE": "MIN_MAX"}}, {}, "no observation.state.min"),
        ({"statistics": STATISTICS | {"actions": {"q01": [np.nan] * 14}}}, {}, "not finite"),
        ({"use_advantage": True}, {}, "unknown field `use_advantage`"),
        ({"max_action_dim": 16}, {}, "max_action_dim is 16"),
        ({"max_state_dim": 16}, {"pad_state": True}, "max_state_dim is 16"),
        ({"output_features": {"action": {"type": "ACTION", "shape": [7]}}}, {}, "14 values of act"),
        ({"input_features": {"depth": {"type": "VISUAL", "shape": [1, 8, 8]}}}, {}, "not RGB"),
        ({"input_features": {}}, {}, "no camera"),
        ({}, {"normalization": "zscore"}, "policy.normalization is set"),
        ({"chunk_size": 20}, {}, "the checkpoint has 20: set policy.horizon = 20"),
        ({}, {"delta_actions": True}, "set policy.delta_actions = false"),
        ({}, {"state_in_prompt": False}, "policy.state_in_prompt"),
        ({}, {"robot": "yam_single"}, "policy.robot needs 7 values"),
    ],
)
def test_another_model_or_a_contradiction_is_refused(tmp_path, config, keys, message):
    folder = str(lerobot_folder(tmp_path, **config))
    with pytest.raises(ConfigError, match=message):
        load_configured(PolicyConfig(folder, tokenizer=str(TOKENIZER), vision_heads=2, **keys))


def test_a_folder_without_statistics_is_refused(tmp_path):
    (lerobot_folder(tmp_path) / NORMALIZER).unlink()
    with pytest.raises(ConfigError, match=r"no observation\.state\.q01"):
        load(tmp_path)
