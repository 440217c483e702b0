"""Recording episodes, reading them, and exporting them."""

import json
import subprocess
import time
from contextlib import closing
from operator import attrgetter
from queue import SimpleQueue

import numpy as np
import pytest
from msgspec.structs import replace

from bench.processes import RTCORE
from drivers.sim.lockstep import Lockstep
from rtcore import records
from rtcore.episode import read_episode
from rtcore.episode.recorder import Recorder, new_episode
from rtcore.episode.video import H264, VideoEncoder
from rtcore.exchange import make_request
from rtcore.lockstep import simulate
from rtcore.motion import moves
from rtcore.motion.controller import Controller
from rtcore.robot import Picture, make_robot
from rtcore.strategy.sampling import examples
from tests.support.scripted import OFFER, ramp


@pytest.fixture
def record(benchmark, report, config):
    """Times an episode to which `feed` adds so many seconds. Its threads count too."""

    def timed(feed, seconds):
        joints, costs = make_robot(config).joints, []

        def episode():
            began_s, recorder = (
                time.process_time(),
                Recorder(*new_episode(config, joints, OFFER, 0)),
            )
            feed(recorder)
            recorder.close()
            recorder.check()
            costs.append(
                (1e3 * (time.process_time() - began_s), recorder.path.stat().st_size / 1e3)
            )

        benchmark.pedantic(episode, rounds=3)
        cpu_ms, size_kb = np.median(costs, axis=0) / seconds
        report("for each recorded second", f"{cpu_ms:.1f} ms of CPU, {size_kb:.0f} kB")

    return timed


def filmed(count):
    """A pan over blocks of colour, with sensor noise. Pure noise would be no video."""
    rng = np.random.default_rng(0)
    scene = np.kron(
        rng.integers(248, size=(30, 40, 3), dtype=np.uint8), np.ones((16, 16, 1), np.uint8)
    )
    return [
        np.roll(scene, 2 * i, 1) + rng.integers(8, size=scene.shape, dtype=np.uint8)
        for i in range(count)
    ]


def test_recording_ticks(record, config):
    batches = []
    with Lockstep(config) as sim, closing(make_robot(sim.config)) as robot:
        controller = Controller(sim.config, robot, sim)
        controller.start()
        robot.calibrate(controller.sleep)
        controller.on_ticks = batches.append
        moves.to_start(controller)
    seconds = sum(map(len, batches)) / config.control.rate_hz
    record(lambda recorder: list(map(recorder.add, batches)), seconds)


def test_recording_requests(record, config):
    """With their replies, at the strategy's pace."""
    asked, sampler = [], examples(config)[-1]
    for number, frame in enumerate(filmed(25)):
        pictures = dict.fromkeys(OFFER.cameras, frame)
        request = make_request(
            config, OFFER.model, number, config.robot.start_pose, pictures, sampler
        )
        asked += records.Request(0, 0, 0, request), records.Chunk(0, number, None, ramp()(request))
    seconds = 25 * config.strategy.execute_rows / config.policy.row_rate_hz
    record(lambda recorder: list(map(recorder.add, asked)), seconds)


def test_recording_three_cameras_of_640x480(record, config):
    rate_hz = config.cameras.rate_hz
    frames = filmed(2 * rate_hz)

    def feed(recorder):
        encoded = SimpleQueue()
        with closing(VideoEncoder(rate_hz, encoded.put)) as encoder:
            for i, frame in enumerate(frames):
                for camera in OFFER.cameras:
                    encoder.add(Picture(camera, i / rate_hz, frame))
                    recorder.add(encoded.get(timeout=10))  # or the encoder would drop pictures

    record(feed, 2)


@pytest.mark.parametrize("minutes", [1, 60])
def test_reading_an_episode(benchmark, config, tmp_path, minutes):
    header, *minute = read_episode(simulate(config, ramp(0.02), 49).episode)  # with both moves
    recorder = Recorder(tmp_path / "long.mcap", header)
    for record in minute * minutes:
        recorder.add(record)
    recorder.close()
    count = benchmark.pedantic(lambda: sum(1 for _ in read_episode(recorder.path)), rounds=2)
    assert count == 1 + len(minute) * minutes


def test_exporting_a_minute_of_three_cameras_of_640x480(benchmark, report, config, tmp_path):
    header, *found = read_episode(simulate(config, ramp(0.02), 60).episode)
    rate_hz, first_s = config.cameras.rate_hz, header.time_s
    h264, frames = H264(rate_hz), filmed(rate_hz)
    for camera in OFFER.cameras:  # a second begins with a key frame, so it can be repeated
        second = [h264.encode(Picture(camera, i / rate_hz, x)) for i, x in enumerate(frames)]
        for began_s in np.arange(first_s, first_s + 75).tolist():  # with both moves
            found += [replace(video, time_s=began_s + video.time_s) for video in second]
    recorder = Recorder(tmp_path / "filmed.mcap", header)
    for record in sorted(found, key=attrgetter("time_s")):
        recorder.add(record)
    recorder.close()

    line = [*RTCORE, "export", recorder.path, "--json", f"--output={tmp_path / 'dataset'}"]
    exported = json.loads(benchmark.pedantic(subprocess.check_output, [line]))
    report("times real time", round(60 / benchmark.stats["median"], 1))
    assert exported["frames"] == pytest.approx(60 * rate_hz, rel=0.01)
    assert exported["repeated_pictures"] < rate_hz
