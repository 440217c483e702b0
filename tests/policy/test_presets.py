"""The robots' conventions, against openpi's transforms."""

import json
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import policy
from policy.service import Service
from rtcore import wire
from rtcore.cli import main
from rtcore.config import PolicyConfig
from rtcore.config_file import load_config
from rtcore.local_policy import ready_service
from tests.policy.published import OTHER, UPSTREAM, load, orbax_folder, request
from tests.policy.test_goldens import PROMPT, YAM, error
from tests.support.links import at, serving

ROBOTS = ("aloha", "droid", "libero")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return orbax_folder(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def models(folder):
    return {robot: load(folder, robot) for robot in ROBOTS}


@pytest.mark.parametrize("robot", ROBOTS)
def test_a_whole_request(models, robot):
    pi, state, expected = models[robot], OTHER[f"{robot}_state"], OTHER[f"{robot}_actions"]
    assert (
        pi.tokens(PROMPT, state) == OTHER[f"{robot}_tokens"][OTHER[f"{robot}_token_mask"]].tolist()
    )
    shown = zip(YAM["images"], OTHER[f"{robot}_image_mask"], strict=True)
    masked = [image if keep else None for image, keep in shown]
    for images in [masked] if robot == "aloha" else [masked, masked[:2], YAM["images"]]:
        actions = pi.infer(images, state, PROMPT, YAM["noise"][: len(expected)]).actions
        assert error(actions, expected) < 5e-5


@pytest.mark.parametrize("robot", ROBOTS)
@pytest.mark.parametrize("sampler", [policy.Paint, lambda rows: policy.Rtc(rows, delay=2)])
def test_a_prefix_reaches_the_sampler_as_the_model_gave_it(models, robot, sampler):
    rows, state = OTHER[f"{robot}_actions"][:6], OTHER[f"{robot}_state"]
    target, *_ = sampler(rows).condition(lambda x: models[robot].space.to_model(x, state))
    corner = np.s_[:6, : rows.shape[1]]
    assert error(target[corner], OTHER[f"{robot}_actions_normalized"][corner]) < 1e-5


def test_droid_delta_actions_are_joint_positions(folder):
    pi = load(folder, "droid", delta_actions=True)
    chunk = pi.infer(YAM["images_224"][:2], YAM["state"][:8], "fold the towel", YAM["noise"][:15])
    assert error(chunk.actions, UPSTREAM["droid_positions"]) < 5e-5
    assert pi.preset.joints[0] == "joint1"  # playback rescales an action named velocity


def test_lone_statistics_under_a_data_sets_name_serve_any_robot(folder, models, tmp_path):
    (tmp_path / "params").symlink_to(folder / "params")
    shutil.copytree(folder / "assets/droid", tmp_path / "assets/me/my_data")
    assert load(tmp_path, "droid").model == models["droid"].model


def test_one_arm_is_the_left_half_of_two(tiny, folder):
    pi, state = load(folder, "yam_single", asset_id="yam"), YAM["state"][:7]
    assert (pi.preset.joints, pi.preset.cameras) == (tiny.preset.joints[:7], ("base", "left_wrist"))
    assert pi.text("go", state) == ("Task: go, State: -1 206 51 255 210 6 123;\nAction: ",)
    assert error(pi.space.to_robot(YAM["actions_normalized"], state), YAM["actions"][:, :7]) < 1e-5


def test_a_request_may_lack_only_an_optional_camera(models):
    for robot, camera, kind in (
        ("aloha", "left_wrist", wire.Reply),
        ("aloha", "base", wire.Error),
        ("droid", "left_wrist", wire.Error),
    ):
        pi = models[robot]
        images = {name: YAM["images"][0] for name in pi.preset.cameras if name != camera}
        asked = request(pi, images, OTHER[f"{robot}_state"])
        assert isinstance(Service(pi, PolicyConfig()).answer(asked), kind)


@pytest.mark.parametrize(("robot", "horizon"), [("aloha", 50), ("droid", 15), ("libero", 10)])
def test_each_shipped_file_is_served_and_probed(models, robot, horizon, tmp_path, capsys):
    path = f"configs/{robot}.toml"
    config = at("openpi://127.0.0.1:0", load_config(path))
    with serving(Service(models[robot], config.policy).answer, config) as served:
        keys = f"policy.endpoint={served.policy.endpoint}", f"run.output_dir={tmp_path}"
        keys += (f"cameras.endpoint=ipc://{tmp_path}/cameras",)
        assert main(["probe", path, "--json", *(f"--set={key}" for key in keys)]) == 0
    assert json.loads(capsys.readouterr().out)["horizon"] == horizon


def test_a_robot_that_the_file_does_not_describe_is_served(folder, configure):
    keys = "robot=libero", "horizon=10", f"checkpoint={folder}"
    rows = "strategy.execute_rows=5", "strategy.initial_delay_rows=3"
    service = ready_service(configure(*rows, *(f"policy.{key}" for key in keys)))
    images = dict(zip(service.offer.cameras, YAM["images"], strict=False))
    asked = request(service.offer, images, OTHER["libero_state"])
    reply = service.answer(replace(asked, sampler=wire.Sampling("paint", [[0.0] * 7] * 3)))
    assert (np.shape(reply.candidates), reply.extras["compilations"]) == ((1, 10, 7), 0)
