"""Other people's datasets, and a policy that is a formula."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from policy.presets import PRESETS
from rtcore import wire
from rtcore.cli import main
from rtcore.commands.asking import joints_of
from rtcore.config_file import load_config
from rtcore.errors import ConfigError
from rtcore.lerobot.matching import joint_columns
from rtcore.lerobot.open_loop import OpenLoop
from rtcore.lerobot.reader import Dataset
from rtcore.lerobot.verdict import judge
from rtcore.robot import make_robot
from tests.support.datasets import FRAMES, IS_ARM, KEYS, SPEED, grey, pose, write_foreign
from tests.support.links import serving
from tests.support.scripted import OFFER, answering


def demonstrator(rate_hz=30, then=lambda rows, state: rows):
    steps = np.outer(np.arange(50) * SPEED / rate_hz, IS_ARM)
    return answering(lambda request: then(request.state + steps, np.array(request.state)))


@pytest.fixture
def probe(configure):
    def run(folder, answer=None, cameras=()):
        config = configure()
        trial = OpenLoop(config, make_robot(config).joints, Dataset(folder), cameras, 12)
        return trial.run(OFFER, answer or demonstrator())

    return run


@pytest.mark.parametrize(
    ("version", "pictures", "options"),
    [
        ("v3.0", "libsvtav1", {}),
        ("v3.0", "libx265", {"g": "2", "x265-params": "log-level=none"}),
        ("v2.1", "libx265", {"x265-params": "log-level=none"}),
        ("v2.1", "libx264", {}),
        ("v3.0", "libx264", {"x264-params": "open-gop=1:b-adapt=0:keyint=6"}),
        ("v3.0", "JPEG", {}),
        ("v2.0", "PNG", {}),
        ("v2.1", "TIFF", {}),
    ],
)
def test_each_moment_has_its_own_pictures_state_and_prompt(tmp_path, version, pictures, options):
    check_moments(write_foreign(tmp_path, version, pictures, options=options))


def check_moments(directory):
    dataset = Dataset(directory)
    moments = list(dataset.moments(1000, dict(enumerate(KEYS)), 5))
    assert len(moments) == 2 * FRAMES
    for index, moment in enumerate(moments):
        episode, frame = divmod(index, FRAMES)
        assert moment.prompt == f"task {episode}"
        assert moment.state == pytest.approx(pose(episode, frame / 30))
        assert moment.actions == pytest.approx(pose(episode, np.arange(frame, FRAMES)[:5] / 30))
        for camera, pixels in moment.pictures.items():
            assert pixels.mean() == pytest.approx(grey(episode, frame, camera), abs=1.5)


def test_a_frame_that_is_sampled_twice_has_its_own_image_each_time(tmp_path):
    moments = list(Dataset(write_foreign(tmp_path, "v3.0", "PNG")).moments(70, {0: KEYS[0]}, 1))
    assert len({moment.state[0] for moment in moments}) < len(moments)
    for moment in moments:
        episode, angle = divmod(moment.state[0], 1)
        assert moment.pictures[0].mean() == grey(episode, round(angle / SPEED * 30), 0)


def rewrite_table(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def rewrite_info(directory, change):
    info = json.loads((path := directory / "meta/info.json").read_bytes())
    change(info)
    path.write_text(json.dumps(info))


def test_what_lerobots_loader_does_not_read_may_be_stale_or_absent(tmp_path):
    def change_info(info):
        del info["data_path"]
        info["features"][KEYS[0]]["info"] = {"video.fps": float("nan")}

    rewrite_info(write_foreign(tmp_path), change_info)
    rows = pq.read_table(path := tmp_path / "data/0/000.parquet")
    pq.write_table(rows[:50], path)
    pq.write_table(rows[50:], path.with_stem("001"))
    rewrite_table(
        tmp_path / "meta/episodes/0/0.parquet",
        lambda table: table.drop_columns(["length"]).append_column("length", [[3, 99]]),
    )
    tasks = pa.table({"task_index": [1, 0], "instruction": ["task 0", "task 1"]})
    pandas_metadata = {"pandas": json.dumps({"index_columns": ["instruction"]})}
    pq.write_table(tasks.replace_schema_metadata(pandas_metadata), tmp_path / "meta/tasks.parquet")
    check_moments(tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: rows[:FRAMES], "no data file has episode 1"),
        (lambda rows: pa.concat_tables([rows, rows[-5:]]), "episode 1 repeats a frame_index"),
        (
            lambda rows: rows.drop_columns(["timestamp"]).append_column(
                "timestamp", [rows["timestamp"].to_numpy() - 1 / 30]
            ),
            "has no frame at -0.033 s",
        ),
    ],
)
def test_rows_that_have_no_frame_of_their_own_are_rejected(tmp_path, change, words):
    rewrite_table(write_foreign(tmp_path) / "data/0/000.parquet", change)
    with pytest.raises(ConfigError, match=words):
        check_moments(tmp_path)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([["right_a.pos", "right_gripper.pos", "left_gripper.pos", "left_a.pos"]], [3, 2, 0, 1]),
        ({"r": ["Right_x", "Right_Gripper"], "l": ["Left_Gripper", "Left_x"]}, [3, 2, 0, 1]),
        ({"left_0": 2, "left_1": 3, "right_0": 0, "right_1": 1}, [2, 3, 0, 1]),
        ({"right": ["a", "gripper"], "left": ["a", "gripper"]}, [2, 3, 0, 1]),
        (["R_j0", "R_jaw", "L_jaw", "L_j0"], [3, 2, 0, 1]),
        (["left_a", "left_b", "left_c", "right_a"], [0, 1, 2, 3]),
        (["a", "b", "c", "d"], [0, 1, 2, 3]),
        (None, [0, 1, 2, 3]),
    ],
)
def test_joints_are_matched_by_name_or_by_arm(tmp_path, names, expected):
    write_foreign(tmp_path, "v2.1", "PNG", order=range(4))
    rewrite_info(tmp_path, lambda info: info["features"]["action"].update(names=names))
    joints = ["left_a", "left_gripper", "right_a", "right_gripper"]
    assert joint_columns(Dataset(tmp_path), "action", joints) == expected


def test_another_rate_and_order_of_joints_are_allowed_for_and_said(tmp_path, probe):
    write_foreign(tmp_path, "v2.1", "PNG", fps=50, order=np.roll(range(14), 3))
    report = probe(tmp_path)
    assert (report.verdict, report.error.policy) == ("fits", 0)
    assert report.joints["left_gripper"].hold_still == 0 < report.joints["left_joint1"].hold_still
    assert ["50 fps" in report.notes[0], "order" in report.notes[1]] == [True, True]
    assert "row_rate_hz should be 50" in probe(tmp_path, demonstrator(50)).likely_cause


@pytest.mark.parametrize(
    ("mistake", "verdict", "words"),
    [
        (lambda rows, state: rows + state * IS_ARM, "does not fit", "should be false"),
        (lambda rows, state: rows * (np.arange(14) != 13), "does not fit", "right_gripper"),
        (lambda rows, state: rows + (np.arange(14) == 2), "does not fit", "for left_joint3"),
        (lambda rows, state: rows - 0.05 * ~IS_ARM, "fits", "beats holding still"),
        (lambda rows, state: 0 * rows + state, "inconclusive", "holding still"),
    ],
)
def test_a_mistake_is_named(tmp_path, probe, mistake, verdict, words):
    report = probe(write_foreign(tmp_path, "v2.1", "PNG"), demonstrator(then=mistake))
    assert report.verdict == verdict
    assert words in (report.likely_cause or report.reason)


@pytest.mark.parametrize(("undone", "verdict"), [(0.049, "fits"), (0.045, "inconclusive")])
def test_a_counter_test_that_is_a_little_closer_rules_out_a_fit(undone, verdict):
    ours, still, other = (np.full((8, 1), error) for error in (0.05, 0.08, undone))
    found = judge(["joint"], ours, still, {"a swap": other})
    assert (found.verdict, found.likely_cause) == (verdict, None)


def foreign_trial(folder, robot):
    config, offer = (
        load_config(f"configs/{robot}.toml"),
        replace(OFFER, joints=PRESETS[robot].joints),
    )
    dataset = Dataset(write_foreign(folder, "v2.1", "PNG", fps=15, order=[*range(5), 7, 8, 6]))
    return OpenLoop(config, joints_of(config, offer), dataset, (), 4), offer


def test_velocities_hold_still_at_zero_and_are_never_offsets(tmp_path):
    trial, offer = foreign_trial(tmp_path, "droid")
    report = trial.run(offer, answering(lambda _: np.tile([0.0] * 7 + [1], (15, 1))))
    assert (report.verdict, report.error.policy) == ("inconclusive", report.error.hold_still)
    assert not any("delta_actions" in cause for cause in report.counter_tests)


def test_actions_that_are_not_of_the_state_get_no_verdict(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot judge.*delta_x"):
        foreign_trial(tmp_path, "libero")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"data/', '"../', "outside"),
        ('"videos/', '"/videos/', "outside"),
        ("{chunk_index}", "{chunk_index.real}", "not a template"),
        ('"videos/', '"gone/', "cannot read .*gone"),
        ('"fps"', '"storage_format": "lance", "fps"', "storage_format = 'lance'"),
        ('"video",', '"video", "info": {"is_depth_map": true},', "none of .* colour cameras"),
        ("v3.0", "v1.6", "v2 and v3"),
        ("cam_base", "cam_high", "cam_high.*--camera base=KEY"),
        ('"action"', '"deed"', "no action"),
        ("[14]", "[12]", "14 joints"),
        ('"fps": 30', '"fps": 0', "fps"),
    ],
)
def test_what_is_wrong_with_a_dataset_is_named(tmp_path, probe, old, new, words):
    info = write_foreign(tmp_path) / "meta/info.json"
    info.write_text(info.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=words):
        probe(tmp_path)


@pytest.fixture
def command(tmp_path, configure, overrides):
    """Runs `rtcore probe --dataset` beside a server that gives those answers."""
    line = ["probe", "configs/sim.toml", *(f"--set={override}" for override in overrides)]
    line += [f"--dataset={write_foreign(tmp_path / 'data')}", "--samples=8"]

    def run(answer, *arguments):
        with serving(answer, configure()):
            return main([*line, *arguments])

    return run


def test_no_other_policy_is_judged_in_place_of_a_server_that_refuses(command, capsys):
    assert command(lambda _: wire.Error(None, "it wants a key"), "--json") == 1
    assert "it wants a key" in capsys.readouterr().out


def test_the_command_asks_a_running_server_which_need_not_know_the_strategy(command, capsys):
    def answer(message):
        plain = replace(OFFER, samplers=("plain",))
        return plain if isinstance(message, wire.Hello) else demonstrator()(message)

    statuses = command(answer, "--json"), command(answer), command(answer, "--camera=top=cam_base")
    as_json, in_words = capsys.readouterr().out.split("\n", 1)
    assert statuses == (0, 0, 2)
    assert json.loads(as_json)["cameras"] == dict(zip(OFFER.cameras, KEYS, strict=True))
    assert "fits: the policy beats holding still" in in_words
