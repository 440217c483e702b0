import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from rtcore import records
from rtcore.cli import main
from rtcore.config_file import load_config
from rtcore.episode.mark import write_mark
from rtcore.episode.reader import read_header
from rtcore.episode.recorder import Recorder
from rtcore.episode.video import H264
from rtcore.lerobot.reader import Dataset
from rtcore.recording.mp4 import Mp4Writer
from rtcore.robot import Picture
from rtcore.wire import Request
from tests.support import DATA
from tests.support.behavior import RESTING, observation, scripted_pilot
from tests.support.datasets import read_columns, read_film

HEADER = read_header(DATA / "episode_v4.mcap")
CAMERAS = HEADER.config["cameras"]["names"]
WHOLE = {0.5: "running", 1.5: "finished success"}


def gauge(number, height=32):
    """That many columns are bright, which no compression changes."""
    pixels = np.full((height, 96, 3), 40, np.uint8)
    pixels[:, :number] = 200
    return pixels


def reading(pixels):
    return (pixels[..., 8, :, 1] > 120).sum(axis=-1).tolist()


def record(path, events=WHOLE, lost=(0, 0), plan=1, size=32, **run):
    """Three seconds in which the joints tell the time, and each picture its number."""
    config = HEADER.config | {"run": HEADER.config["run"] | {"prompt": "wave"} | run}
    request = Request(0, "", 1, 0, config["run"]["prompt"], [0] * 14, {})
    found = [records.Request(0.5, 0, 0, request), records.Chunk(0.6, 0, None, plan=plan, spent_s=9)]
    found += [records.Event(t, *words.split()) for t, words in events.items()]
    for t in np.arange(0, 3, 0.01).tolist():
        joints = [[x] * 14 for x in (t - 0.004, 0, 0, 9, t + 1)]  # feedback is 4 ms old
        found.append(records.Tick(t, 0, 0, 0, t - 0.004, plan, 0, False, *joints))
    h264 = H264(30)
    for c, camera in enumerate(CAMERAS):
        for number in range(90):
            t = number / 30 + (0.002, 0.014, -0.01)[c]
            if t > 0 and not (c == 1 and lost[0] < t < lost[1]):
                found.append(h264.encode(Picture(camera, t, gauge(number, size))))
    recorder = Recorder(path, replace(HEADER, time_s=0, config=config))
    for item in sorted(found, key=lambda item: item.time_s):
        recorder.add(item)
    recorder.close()
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "dataset"


@pytest.fixture
def export(out, capsys):
    def run(*arguments, status=0):
        assert main(["export", *map(str, arguments), f"--output={out}", "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_pictures_state_and_action_are_of_one_time_and_no_episode_spans_a_pause(
    tmp_path, export, out, version
):
    events = {0.5: "running", 1.5: "paused", 2: "running", 2.5: "finished success"}
    said = export(record(tmp_path / "a.mcap", events), tmp_path, f"--format={version}")
    assert (said["episodes"], said["frames"], said["repeated_pictures"]) == (2, 45, 0)
    for episode, (first_s, frames) in enumerate([(0.502, 30), (2.002, 15)]):
        columns, times_s = read_columns(out, episode), first_s + np.arange(frames) / 30
        assert columns["observation.state"][:, 3] == pytest.approx(times_s, abs=1e-5)
        assert columns["action"][:, 3] == pytest.approx(times_s + 1, abs=1e-5)
        assert columns["timestamp"] == pytest.approx(times_s - first_s, abs=1e-6)
        assert columns["index"].tolist() == list(range(30 * episode, 30 * episode + frames))
        for camera in CAMERAS:
            assert reading(read_film(out, camera, episode)) == (30 * times_s).round().tolist()
    for moment in Dataset(out).moments(5, {"base": "observation.images.base"}, 3):
        assert reading(moment.pictures["base"]) == round(30 * moment.state[0])
        assert moment.prompt == "wave"


def test_the_statistics_are_of_all_frames(tmp_path, export, out):
    record(tmp_path / "a.mcap"), record(tmp_path / "b.mcap", {2: "running"})
    export(tmp_path)
    figures = json.loads((out / "meta/stats.json").read_text())
    actions = np.sort(np.concatenate([read_columns(out, e)["action"][:, 0] for e in (0, 1)]))
    expected = {"q01": actions[0], "q10": actions[5], "q50": actions[29], "q99": actions[59]}
    for name, value in (expected | {"mean": actions.mean(), "std": actions.std()}).items():
        assert figures["action"][name] == pytest.approx([value] * 14)
    film = np.concatenate([read_film(out, "base", e) for e in (0, 1)]) / 255
    for name in "min", "max", "mean", "std":
        value = np.full((3, 1, 1), getattr(film, name)())
        assert figures["observation.images.base"][name] == pytest.approx(value, abs=0.04)


def test_labels_follow_goals_and_marks_and_the_unknown_stays_unknown(tmp_path, export, out):
    record(tmp_path / "a.mcap", {0.5: "running", 0.9: "goal", 1.5: "finished failure"})
    record(tmp_path / "b.mcap", {0.5: "running", 1.5: "finished unknown"})
    write_mark(record(tmp_path / "c.mcap", {0.5: "running", 1.5: "finished failure"}), "success")
    write_mark(record(tmp_path / "d.mcap"), "void")
    record(tmp_path / "e.mcap", plan=0)
    (tmp_path / "f.mcap").touch()
    said = export(tmp_path)
    assert sorted(said["left_out"]) == [
        f"{tmp_path}/d.mcap: it is marked void",
        f"{tmp_path}/e.mcap: the policy never drove",
        f"{tmp_path}/f.mcap is not an MCAP file",
    ]
    found = [read_columns(out, episode) for episode in range(said["episodes"])]
    assert [set(columns["outcome"]) for columns in found] == [{"failure"}, {"unknown"}, {"success"}]
    advantages = [columns["advantage"].tolist() for columns in found]
    assert advantages == [[1] * 12 + [-1] * 18, [0] * 30, [1] * 30]


@pytest.mark.parametrize(
    ("lost", "expected"), [((1, 1.1), (1, 75, 3)), ((1, 2), (2, 47, 2))], ids=["briefly", "long"]
)
def test_lost_pictures_are_counted_or_cut_out(tmp_path, export, lost, expected):
    said = export(record(tmp_path / "a.mcap", {0.5: "running"}, lost))
    assert (said["episodes"], said["frames"]) == pytest.approx(expected[:2], rel=0.03)
    assert 0 < said["repeated_pictures"] <= expected[2]


def test_an_episode_without_video_is_refused_by_name(tmp_path, export, out):
    said = export(record(tmp_path / "a.mcap"), DATA / "episode_v1.mcap", status=2)
    assert "episode_v1.mcap: it has no video" in said["error"]
    assert not any(out.parent.iterdir())


def test_a_damaged_episode_in_a_folder_does_not_cost_the_others(tmp_path, export):
    record(tmp_path / "a.mcap")
    recorder = Recorder(tmp_path / "b.mcap", HEADER)
    recorder.add(records.Event(HEADER.time_s, None))
    recorder.close()
    said = export(tmp_path)
    assert (said["episodes"], ["b.mcap is not a readable" in x for x in said["left_out"]]) == (
        1,
        [True],
    )


def test_episodes_that_differ_are_refused(tmp_path, export):
    said = export(record(tmp_path / "a.mcap"), record(tmp_path / "b.mcap", size=16), status=2)
    assert "b.mcap: observation.images." in said["error"]


def test_nothing_is_overwritten_or_left_half_written(tmp_path, export, out, monkeypatch):
    out.mkdir(parents=True)
    export(episode := record(tmp_path / "a.mcap"), "--fps=10")
    assert "already holds files" in export(episode, status=2)["error"]
    assert len(read_columns(out)["index"]) == 10

    def fill_the_disk(*_):
        raise OSError("No space left on device")

    out.rename(tmp_path / "kept")
    monkeypatch.setattr(Mp4Writer, "add", fill_the_disk)
    assert "No space left" in export(episode, status=2)["error"]
    assert not any(out.parent.iterdir())


@pytest.mark.parametrize("ahead", [1, 5])
def test_behavior_gives_a_frame_for_each_step_if_it_saw_them_all(tmp_path, export, out, ahead):
    overrides = [f"run.output_dir={tmp_path}", "behavior.video=true", "behavior.image_size=32"]
    pilot, actions = scripted_pilot(load_config("configs/behavior.toml", overrides)), []
    for step in range(25):
        fields = observation(np.r_[step / 100, RESTING[1:]])
        fields |= {key: np.full((8, 8, 4), 10 * step, np.uint8) for key in fields if "rgb" in key}
        actions.append(pilot.act_ahead(fields, ahead)[0])
    pilot.reset()
    if ahead > 1:
        assert "no video" in export(tmp_path, status=2)["error"]
        return
    assert export(tmp_path)["outcomes"] == {"unknown": 1}
    columns = read_columns(out)
    assert columns["action"] == pytest.approx(np.array(actions), abs=1e-7)
    assert columns["observation.state"][:, 0] == pytest.approx(np.arange(25) / 100)
    assert read_film(out, "head").mean(axis=(1, 2, 3)) == pytest.approx(10 * np.arange(25), abs=4)
    assert pq.read_table(out / "meta/tasks.parquet")["task"].to_pylist() == ["picking_up_trash"]
