"""Damaged episodes. The `mcap` library's index of the intact file gives the expected records."""

import json
import math
import random
import struct
from collections import Counter
from itertools import batched

import numpy as np
import pytest
from mcap.writer import CompressionType
from msgspec.structs import replace

from rtcore import cli, records, wire
from rtcore.decode_limits import MAX_ELEMENTS
from rtcore.episode import mcap_chunks, read_episode
from rtcore.episode.mark import write_mark
from rtcore.episode.video import H264
from rtcore.errors import ConfigError
from rtcore.recording import load_episode
from rtcore.robot import Picture
from tests.support import DATA
from tests.support.datasets import read_columns, read_film
from tests.support.mcap_files import TOPIC_BY_TYPE, encode_episode, get_chunk_ranges

PAGE_BYTES, RECORDS_PER_CHUNK = 4096, 12
FPS, DURATION_S = 10, 8


@pytest.fixture(scope="module")
def recorded():
    return list(read_episode(DATA / "episode_v5.mcap"))


def zero_page(data, rng):
    offset = rng.randrange(0, len(data), PAGE_BYTES)
    data[offset : offset + PAGE_BYTES] = bytes(len(data[offset : offset + PAGE_BYTES]))


def flip_bit(data, rng):
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)


def flip_framing_bit(data, rng):
    """In the first bytes of a record: its opcode, lengths, times or CRC."""
    offsets = [8]
    while offsets[-1] + 9 < len(data):
        offsets.append(offsets[-1] + 9 + struct.unpack_from("<Q", data, offsets[-1] + 1)[0])
    offset = rng.choice(offsets[:-1]) + rng.randrange(rng.choice([2, 9, 53]))
    data[min(offset, len(data) - 1)] ^= 1 << rng.randrange(8)


def truncate(data, rng):
    del data[rng.randrange(1, len(data)) :]


@pytest.mark.parametrize(
    "mutations",
    [
        [zero_page],
        [flip_bit],
        [flip_framing_bit],
        [truncate],
        [flip_framing_bit, zero_page, flip_bit, truncate],
    ],
    ids=lambda mutations: "+".join(mutation.__name__ for mutation in mutations),
)
def test_every_intact_chunk_is_recovered_and_every_loss_is_reported(recorded, tmp_path, mutations):
    intact, path = encode_episode(recorded, RECORDS_PER_CHUNK), tmp_path / "damaged.mcap"
    chunks = [recorded[:1], *batched(recorded[1:], RECORDS_PER_CHUNK, strict=False)]
    ranges = get_chunk_ranges(intact)
    for seed in range(200):
        data, rng, reports = bytearray(intact), random.Random(seed), []
        for mutate in mutations:
            mutate(data, rng)
        path.write_bytes(data)
        is_untouched = [data[byte_range] == intact[byte_range] for byte_range in ranges]
        try:
            actual = list(read_episode(path, reports.append))
        except ConfigError:
            assert not any(is_untouched), seed
            continue

        is_recovered = [chunk[0] in actual for chunk in chunks]
        assert all(np.greater_equal(is_recovered, is_untouched)), seed
        expected, missing = [], []
        for chunk, recovered in zip(chunks, is_recovered, strict=True):
            (expected if recovered else missing).extend(chunk)
        assert actual == expected, seed
        if missing:
            (damage,) = reports
            counts = Counter(TOPIC_BY_TYPE[type(record)] for record in missing)
            assert damage.missing_records in (counts, None), seed
            for byte_range, recovered in zip(ranges, is_recovered, strict=True):
                start = min(byte_range.start, len(data))
                assert recovered or any(g.offset <= start <= g.end_offset for g in damage.gaps)

        if not is_recovered[0]:
            with pytest.raises(ConfigError, match="has lost its header"):
                load_episode(path)
            continue
        episode = load_episode(path)
        tick_times_s = [record.time_s for record in actual if isinstance(record, records.Tick)]
        assert episode.ticks["time_s"].tolist() == tick_times_s, seed
        assert episode.end_s == pytest.approx(max(record.time_s for record in actual)), seed
        assert episode.whole == (not reports), seed


def test_a_length_that_skips_exactly_one_chunk_loses_nothing(recorded, tmp_path):
    data = bytearray(encode_episode(recorded, RECORDS_PER_CHUNK))
    ranges = get_chunk_ranges(data)
    struct.pack_into("<Q", data, ranges[1].stop + 1, ranges[3].start - ranges[1].stop - 9)
    (path := tmp_path / "damaged.mcap").write_bytes(data)
    assert list(read_episode(path)) == recorded
    assert load_episode(path).damage.missing_records == {}


def test_a_chunk_is_found_at_every_position_in_the_search_window(recorded, tmp_path, monkeypatch):
    data = bytearray(encode_episode(recorded[:3], 1))
    data[get_chunk_ranges(data)[1].stop - 1] ^= 1
    (path := tmp_path / "damaged.mcap").write_bytes(data)
    for window_bytes in range(1, 50):
        monkeypatch.setattr(mcap_chunks, "SEARCH_WINDOW_BYTES", window_bytes)
        assert list(read_episode(path)) == [recorded[0], recorded[2]]


def get_brightness(frame_index):
    return 20 + 2 * frame_index


@pytest.fixture(scope="module")
def filmed(recorded):
    """A success whose command and image brightness encode the time. Each second has a request.

    Each tenth of a second is one chunk of five records, and every tenth frame is a key frame.
    """
    by_type = {type(record): record for record in reversed(recorded)}
    header, tick, request = (by_type[k] for k in (records.Header, records.Tick, records.Request))
    config = json.loads(json.dumps(header.config))
    config["cameras"]["names"], config["control"]["rate_hz"] = ["base"], FPS
    result, encoder = [replace(header, time_s=0.0, config=config)], H264(FPS)
    noise = np.random.default_rng(0).integers(16, size=(32, 32, 3), dtype=np.uint8)
    events = {0: ("running", ""), FPS * DURATION_S: ("finished", "success")}
    for index in range(FPS * (DURATION_S + 1)):
        time_s = index / FPS
        result += [
            records.Event(time_s, *events.get(index, ("filler", ""))),
            replace(tick, time_s=time_s, feedback_time_s=time_s, command=[time_s] * 14),
            encoder.encode(Picture("base", time_s, noise + np.uint8(get_brightness(index) - 8))),
        ]
        if index % FPS == 0 and time_s < DURATION_S:
            result += [
                replace(request, time_s=time_s, request=replace(request.request, number=index)),
                replace(by_type[records.Chunk], time_s=time_s, number=index, plan=1),
            ]
        else:
            result += [records.Event(time_s, "filler")] * 2
    return encode_episode(result, 5)


def write_without_frames(path, intact, frame_indices):
    data, ranges = bytearray(intact), get_chunk_ranges(intact)[1:]
    for index in frame_indices:
        data[ranges[index]] = bytes(len(data[ranges[index]]))
    path.write_bytes(data)
    return str(path)


@pytest.mark.parametrize(
    ("lost_frames", "expected_frames"),
    [
        ([], range(80)),
        ([23, 24], [*range(23), *range(30, 80)]),
        ([0], range(10, 80)),
        ([80], range(80)),
    ],
    ids=["nothing", "within a group of pictures", "the start", "the finish"],
)
def test_export_has_only_verified_frames_and_names_the_damage(
    filmed, tmp_path, capsys, lost_frames, expected_frames
):
    path = write_without_frames(tmp_path / "episode.mcap", filmed, lost_frames)
    assert cli.main(["export", path, f"--output={tmp_path}/out", f"--fps={FPS}", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["damaged"]) == bool(lost_frames)
    assert all(f"{len(lost_frames)} of /tick" in text for text in result["damaged"])
    episodes = range(result["episodes"])
    actions = np.concatenate([read_columns(tmp_path / "out", e)["action"] for e in episodes])
    images = np.concatenate([read_film(tmp_path / "out", "base", e) for e in episodes])
    indices = np.rint(actions[:, 0] * FPS)
    # The frame at the very end of a span is left out, as at a pause.
    assert set(expected_frames) - {22, 79} <= set(indices) <= set(expected_frames)
    assert images.mean((1, 2, 3)) == pytest.approx(get_brightness(indices), abs=4)


def test_load_report_and_replay_say_what_is_missing(filmed, tmp_path, capsys, caplog):
    path = write_without_frames(tmp_path / "episode.mcap", filmed, [23, 24])
    episode = load_episode(path)
    assert [(gap.first_s, gap.last_s) for gap in episode.damage.gaps] == [(2.2, 2.5)]
    assert episode.driving == [(0, 2.2), (2.5, DURATION_S)]
    assert episode.summary.missed_ticks == 0
    assert episode.video.at(2.95)["base"].time_s == 2.2  # 2.5 to 2.9 depend on the lost frames
    assert cli.main(["replay", path, "--json"]) == 0
    replayed = json.loads(capsys.readouterr().out)["damage"]
    assert cli.main(["report", path]) == 0
    for text in (caplog.text, replayed, (tmp_path / "episode.html").read_text()):
        assert "from 2.20 s to 2.50 s" in text
        assert "2 of /tick" in text


def test_a_truncated_file_has_a_gap_up_to_its_end(filmed, tmp_path):
    (path := tmp_path / "episode.mcap").write_bytes(filmed[: get_chunk_ranges(filmed)[31].start])
    damage = load_episode(path).damage
    assert [(gap.first_s, gap.last_s) for gap in damage.gaps] == [(2.9, math.inf)]
    assert damage.missing_records is None


def test_a_corrupt_mark_is_reported_and_does_not_fall_back_to_the_simulator(
    filmed, tmp_path, capsys
):
    (path := tmp_path / "episode.mcap").write_bytes(filmed)
    write_mark(path, "failure")
    path.write_bytes(path.read_bytes().replace(b"failure", b"fajlure", 1))
    assert cli.main(["export", str(path), f"--output={tmp_path}/out", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["outcomes"] == {"unknown": 1}
    assert "mark is unreadable" in result["damaged"][0]
    write_mark(path, "failure")
    assert load_episode(path).whole


def test_a_chunk_over_a_limit_is_skipped_and_the_limit_is_named(recorded, tmp_path, monkeypatch):
    wide = records.Chunk(recorded[0].time_s, 0, None, played=[[]] * (MAX_ELEMENTS + 1))
    (path := tmp_path / "episode.mcap").write_bytes(encode_episode([recorded[0], wide], 1))
    assert f"limit of {MAX_ELEMENTS}" in load_episode(path).damage.gaps[0].reason
    monkeypatch.setattr(mcap_chunks, "MAX_CHUNK_BYTES", 2**20)
    assert f"limit of {2**20} bytes" in load_episode(path).damage.gaps[0].reason
    monkeypatch.setattr(mcap_chunks, "MAX_CHUNK_RECORDS", 10)
    path.write_bytes(encode_episode(recorded[:12], 11))
    assert "limit of 10" in load_episode(path).damage.gaps[0].reason


@pytest.mark.parametrize(
    ("original", "replacement", "expected"),
    [
        (b'"horizon":50', b'"horizon":-5', "horizon"),
        (b'"row_rate_hz"', b'"row_rate_Hz"', "contradict its header.*row_rate_hz"),
        (b'"late_s"', b'"late_S"', "missing required field `late_s`"),
    ],
)
def test_invalid_content_without_a_crc_is_an_error_that_names_it(
    recorded, tmp_path, original, replacement, expected
):
    data = encode_episode(recorded, 100, compression=CompressionType.NONE, enable_crcs=False)
    (path := tmp_path / "episode.mcap").write_bytes(data.replace(original, replacement))
    with pytest.raises(ConfigError, match=expected):
        load_episode(path)


def test_an_undecodable_jpeg_is_an_error_that_names_its_time(recorded, tmp_path):
    jpeg = wire.Image.of(np.zeros((8, 8, 3), np.uint8), 50).jpeg
    images = {"base": wire.Image(8, 8, jpeg=jpeg[:-6])}
    request = next(record for record in recorded if isinstance(record, records.Request))
    request = replace(request, request=replace(request.request, images=images))
    (path := tmp_path / "episode.mcap").write_bytes(encode_episode([recorded[0], request], 1))
    with pytest.raises(ConfigError, match=f"image at time_s={request.time_s}"):
        load_episode(path).seen.at(request.time_s)


def test_an_lz4_episode_is_read_and_recovered(recorded, tmp_path):
    data = bytearray(encode_episode(recorded, RECORDS_PER_CHUNK, compression=CompressionType.LZ4))
    (path := tmp_path / "episode.mcap").write_bytes(data)
    assert list(read_episode(path)) == recorded and load_episode(path).whole
    data[get_chunk_ranges(data)[1].start + 52] ^= 1  # the magic of the lz4 frame
    path.write_bytes(data)
    assert list(read_episode(path)) == [recorded[0], *recorded[1 + RECORDS_PER_CHUNK :]]
    assert not load_episode(path).whole
