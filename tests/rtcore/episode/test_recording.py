import av
import numpy as np
import pytest

from rtcore import cli, records
from rtcore.daemon.daemon import DaemonOptions
from rtcore.episode import read_episode
from rtcore.episode.labels import Labels
from rtcore.episode.reader import EpisodeReader, read_header
from rtcore.episode.recorder import Recorder
from rtcore.episode.video import H264
from rtcore.errors import ConfigError, Fault
from rtcore.lockstep import bench
from rtcore.recording import load_episode
from rtcore.robot import Picture
from tests.support import DATA
from tests.support.scripted import episode, ramp


def test_the_arrays_and_the_summary_are_what_the_daemon_had(configure):
    run = episode(configure(), ramp(3), 2, lambda r: 0.5 if r.number == 2 else 0.1)
    loaded = load_episode(run.summary.episode)
    ticks = [record for record in run.records if isinstance(record, records.Tick)]
    for field in records.Tick.__struct_fields__:
        assert np.array_equal(loaded.ticks[field], [getattr(tick, field) for tick in ticks])
    assert loaded.refused[["number", "refusal"]].tolist() == [(2, "past_prefix")]
    assert loaded.queries["rows"][1].tolist() == run.chunks[1].reply.candidates[0]
    assert loaded.queries["state"][1].tolist() == run.requests[1].request.state
    ours, theirs = loaded.summary, run.summary
    for field in ("chunks", "latency_ms", "success", "underruns", "prefix_error"):
        assert getattr(ours, field) == getattr(theirs, field)
    assert ours.seams.played == theirs.seams.played
    assert (ours.ticks, ours.limited_ticks) == pytest.approx(
        (theirs.ticks, theirs.limited_ticks), abs=1
    )


def test_a_success_survives_a_later_fault(configure, monkeypatch):
    options = DaemonOptions(exit_on_fault=True)
    with bench(configure(), ramp(), options, seconds=5) as (sim, daemon, task):
        get_view = sim.view

        def succeed_and_then_fail():
            if task.success:
                raise Fault("a camera was unplugged")
            return get_view()._replace(success=task.performing)

        monkeypatch.setattr(sim, "view", succeed_and_then_fail)
        daemon.run()
    loaded = load_episode(task.episode)
    assert loaded.summary.faults == ["a camera was unplugged"]
    assert loaded.summary.success is True
    assert Labels.of(loaded.mark, loaded.events, loaded.damage).outcome == "success"


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_every_format_version_loads(version):
    loaded = load_episode(DATA / f"episode_v{version}.mcap")
    assert (loaded.header.format_version, loaded.whole) == (version, True)
    assert loaded.mark == ("failure" if version == 4 else None)
    assert loaded.ticks["measured"].shape[1:] == (14,)
    assert np.isnan(loaded.ticks["temperature_c"]).all() == (version == 1)
    assert len(loaded.plans) == loaded.summary.chunks.accepted > 0
    assert loaded.summary.seconds > 0.3
    assert loaded.summary.success is False


def test_columns_can_be_left_unread():
    whole, bare = (load_episode(DATA / "episode_v4.mcap", x).ticks for x in ([], ["torque"]))
    assert np.isnan(bare["torque"]).all()
    assert np.array_equal(bare["command"], whole["command"])


@pytest.fixture
def filmed(tmp_path):
    """Ten seconds of two cameras, whose brightness is 20 for each second."""
    header = read_header(DATA / "episode_v4.mcap")
    recorder = Recorder(tmp_path / "filmed.mcap", header)
    encoder = H264(10)
    for tenth in range(100):
        recorder.add(records.Event(header.time_s + tenth / 10, "filler", " " * 100_000))
        for camera in ("a", "b"):
            pixels = np.full((32, 48, 3), 2 * tenth, np.uint8)
            recorder.add(encoder.encode(Picture(camera, header.time_s + tenth / 10, pixels)))
    recorder.close()
    return recorder.path


def test_a_film_can_be_entered_anywhere(filmed):
    loaded = load_episode(filmed)
    for tenth in (87, 3, 4, 19, 99, 55):
        pictures = loaded.video.at(loaded.start_s + tenth / 10 + 0.01)
        assert pictures["b"].time_s == loaded.start_s + tenth / 10
        assert pictures["b"].pixels.mean() == pytest.approx(2 * tenth, abs=3)


def test_an_mp4_shows_the_cameras_side_by_side_in_real_time(filmed, tmp_path):
    filmed.write_bytes(filmed.read_bytes()[: filmed.stat().st_size // 4])
    seconds = (loaded := load_episode(filmed)).end_s - loaded.start_s
    assert cli.main(["replay", str(filmed), f"--mp4={tmp_path}/out.mp4"]) == 0
    with av.open(tmp_path / "out.mp4") as container:
        *_, last = container.decode(video=0)
    assert (last.width, last.height, last.time) == (1080, 360, pytest.approx(seconds, abs=0.1))
    assert last.to_ndarray(format="rgb24").mean() == pytest.approx(20 * seconds, abs=5)


@pytest.mark.parametrize("tail", [b"", bytes(100_000)], ids=["killed", "power lost"])
def test_a_file_that_was_cut_off_says_so(filmed, tail):
    whole = list(read_episode(filmed))
    filmed.write_bytes(filmed.read_bytes()[: filmed.stat().st_size // 2] + tail)
    loaded = load_episode(filmed)
    assert not loaded.whole
    assert 10 < len(loaded.events) < 100
    assert loaded.events == [r for r in whole if isinstance(r, records.Event)][: len(loaded.events)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "No such file"), (b"", "not an MCAP"), (b"\x89MCAP0\r\n", "before its header")],
)
def test_what_is_no_episode_is_named(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "x.mcap").write_bytes(content)
    with pytest.raises(ConfigError, match=reason):
        load_episode(tmp_path / "x.mcap")


@pytest.mark.parametrize("into", [33, 42, 53], ids=["its checksum", "its compression", "its data"])
def test_a_file_with_a_damaged_block_is_not_whole(filmed, into):
    offset = list(EpisodeReader(filmed).read_chunks())[3].offset + into
    with filmed.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff\xff")
    loaded = load_episode(filmed)
    assert not loaded.whole
    assert 0 < len(loaded.events) < 100


@pytest.mark.parametrize("command", ["report --output", "replay --mp4"])
def test_an_output_that_is_the_episode_is_refused(filmed, command):
    (name, option), before = command.split(), filmed.read_bytes()
    link = filmed.with_suffix(".html" if name == "report" else ".mp4")
    link.symlink_to(filmed)
    assert cli.main([name, str(filmed), option, str(link)]) == 2
    assert filmed.read_bytes() == before
