import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader

from rtcore import records
from rtcore.episode import read_episode
from rtcore.episode.mark import read_mark, write_mark
from rtcore.episode.recorder import Recorder
from rtcore.errors import Fault, Refused
from tests.support import DATA
from tests.support.scripted import OFFER, episode, ramp


def test_an_episode_holds_the_whole_run_with_its_refusals(configure):
    run = episode(configure("run.seed=7"), ramp(), 3, lambda r: 0.5 if r.number == 2 else 0.1)
    header = run.records[0]
    assert (header.format_version, header.config["run"]["seed"]) == (5, 7)
    assert header.policy.model == OFFER.model
    assert len(run.ticks) == pytest.approx(run.summary.ticks, abs=1)
    ticks = [record.time_s for record in run.records if isinstance(record, records.Tick)]
    assert np.diff(ticks) == pytest.approx(0.01)
    assert [chunk.number for chunk in run.chunks] == list(range(len(run.chunks)))
    assert run.chunks[2].refusal == "past_prefix"
    assert np.shape(run.chunks[2].reply.candidates) == (1, 50, 14)
    request = run.requests[2].request
    assert (request.seed, request.images["base"].pixels().shape) == (7, (64, 64, 3))
    events = [record.name for record in run.records if isinstance(record, records.Event)]
    assert events == ["starting", "running", "finished", "holding", "homing", "off"]


def test_standard_tools_find_json_and_its_schemas(configure):
    with Path(episode(configure(), ramp(), 1).summary.episode).open("rb") as file:
        found = {c.topic: (s, m) for s, c, m in make_reader(file).iter_messages()}
    assert found.keys() == records.TOPICS.keys() - {"/video"}
    for schema, message in found.values():
        described = json.loads(schema.data)["$defs"][json.loads(schema.data)["$ref"].split("/")[-1]]
        assert json.loads(message.data).keys() == described["properties"].keys()


def test_format_version_1_still_opens():
    found = list(read_episode(DATA / "episode_v1.mcap"))
    assert {type(record) for record in found} == set(records.TOPICS.values()) - {records.Video}


@pytest.mark.parametrize("lost_bytes", [1, 500, 3000, 5000])
def test_a_file_that_was_cut_off_gives_what_it_has(tmp_path, lost_bytes):
    whole = DATA / "episode_v1.mcap"
    (tmp_path / "cut.mcap").write_bytes(whole.read_bytes()[:-lost_bytes])
    found = list(read_episode(tmp_path / "cut.mcap"))
    assert found
    assert found == list(read_episode(whole))[: len(found)]


def header(version=1):
    return records.Header(0, version, "", {}, OFFER.joints, OFFER)


def test_format_version_2_still_opens():
    found = list(read_episode(DATA / "episode_v2.mcap"))
    assert {type(record) for record in found} == set(records.TOPICS.values())
    asked = [record.request.sampler for record in found if isinstance(record, records.Request)]
    assert all((sampler.name == "paint") == bool(sampler.prefix) for sampler in asked)


def test_format_version_3_still_opens():
    *_, last = (r for r in read_episode(DATA / "episode_v3.mcap") if getattr(r, "seam", None))
    assert (len(last.reply.candidates), len(last.seam.position_jump), len(last.played)) == (
        2,
        14,
        6,
    )


def test_format_version_4_still_opens_with_its_mark():
    assert next(read_episode(DATA / "episode_v4.mcap")).format_version == 4
    assert read_mark(DATA / "episode_v4.mcap") == "failure"


def test_format_version_5_still_opens_with_its_unknown_model():
    first = next(read_episode(DATA / "episode_v5.mcap"))
    assert (first.format_version, first.policy.model.origin) == (5, "unknown")


def test_a_mark_can_be_changed_and_leaves_the_file_whole(tmp_path):
    path = shutil.copy(DATA / "episode_v4.mcap", tmp_path)
    write_mark(path, "void")
    assert read_mark(path) == "void"
    with Path(path).open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert [found.metadata for found in reader.iter_metadata()] == [{"outcome": "void   "}]
        assert len(list(reader.iter_messages())) == len(list(read_episode(path)))


def test_an_older_episode_refuses_a_mark_and_is_left_alone(tmp_path):
    path = Path(shutil.copy(DATA / "episode_v3.mcap", tmp_path))
    with pytest.raises(Refused, match="no place for a mark"):
        write_mark(path, "success")
    assert path.read_bytes() == (DATA / "episode_v3.mcap").read_bytes()
    assert read_mark(path) is None


def test_a_newer_format_is_named(tmp_path):
    Recorder(tmp_path / "new.mcap", header(99)).close()
    with pytest.raises(ValueError, match="format version 99"):
        list(read_episode(tmp_path / "new.mcap"))


def test_a_stalled_disk_is_a_fault_and_never_a_hang(tmp_path, monkeypatch):
    unstuck = threading.Event()
    monkeypatch.setattr(Recorder, "_write", lambda *_: unstuck.wait())
    recorder = Recorder(tmp_path / "stalled.mcap", header())
    for _ in range(2000):
        recorder.add(records.Event(0, "event"))
    recorder.close()
    unstuck.set()
    with pytest.raises(Fault, match="does not keep up"):
        recorder.check()


def test_a_full_disk_is_a_fault_and_never_a_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "open", lambda *_: open("/dev/full", "wb"))  # noqa: PTH123, SIM115
    recorder = Recorder(tmp_path / "full.mcap", header())
    for _ in range(2000):
        recorder.add(records.Event(0, "event"))
    recorder.close()
    with pytest.raises(Fault, match="No space"):
        recorder.check()
