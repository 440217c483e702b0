"""UVC is tested through FFmpeg's V4L2 input on an ioctl mock, and RealSense on a fake library."""

import errno
import io
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import av
import numpy as np
import pytest

from drivers.cameras.reader import CameraReader
from drivers.cameras.timestamps import WallTimeConverter
from drivers.sim.lockstep import Lockstep
from rtcore.cli import main
from rtcore.clock import WallClock
from rtcore.daemon.policy_task import PolicyTask
from rtcore.daemon.preflight import check_frame_rates
from rtcore.episode.video import VideoEncoder
from rtcore.errors import Fault, Refused
from rtcore.lockstep import SimulatedLink
from rtcore.robot import Picture, View, make_robot
from tests.support import can_checker
from tests.support.cameras import MockCameras, Mode, build_v4l2_mock, make_image, make_overrides
from tests.support.processes import until
from tests.support.scripted import OFFER, play, ramp

SMALL_MODES = (Mode("MJPG", 64, 48),)
SMALL_SIZE = "cameras.width=64", "cameras.height=48"


@pytest.fixture(scope="module")
def mock_library(tmp_path_factory):
    return build_v4l2_mock(tmp_path_factory.mktemp("v4l2"))


@pytest.fixture
def mocks(tmp_path, mock_library, monkeypatch):
    return MockCameras(tmp_path / "dev", mock_library, monkeypatch)


@pytest.fixture
def open_reader(configure, mocks):
    """Opens a reader of the devices given as keyword arguments, and collects its frames."""
    with ExitStack() as stack:

        def open_devices(*overrides, **devices):
            config = configure(*make_overrides(devices), *overrides)
            reader = stack.enter_context(closing(CameraReader(config, physical=True)))
            reader.config, reader.frames = config, []
            reader.listener = reader.frames.append
            return reader

        yield open_devices
    assert mocks.find_capture_pids() == []


def get_error(reader):
    try:
        reader.view()
    except Fault as fault:
        return str(fault)
    return ""


def wait_for_error(reader, expected_text):
    until(lambda: expected_text in get_error(reader), 30)
    return get_error(reader)


def wait_for_view(reader):
    until(lambda: not get_error(reader), 30)


def assert_shows_scene(pixels, width, height):
    assert (pixels.shape, pixels.dtype) == ((height, width, 3), np.uint8)
    assert np.abs(pixels.astype(int) - make_image(width, height)).mean() < 4


@pytest.mark.parametrize(
    "modes",
    [
        [Mode("MJPG", 64, 48)],
        [Mode("YUYV", 64, 48), Mode("MJPG", 128, 96)],
        [Mode("YUYV", 128, 96), Mode("UYVY", 64, 48, step=16)],
    ],
    ids=["mjpeg", "only yuyv has the size", "stepwise sizes"],
)
def test_uvc_frames_are_rgb_with_the_kernels_timestamps(mocks, open_reader, modes):
    started_s = time.monotonic()
    reader = open_reader(*SMALL_SIZE, "cameras.rate_hz=20", base=mocks.add_uvc(modes=modes))
    until(lambda: len(reader.frames) >= 3)
    times_s = [frame.time_s for frame in reader.frames[:3]]
    assert started_s < times_s[0] < time.monotonic()
    assert np.diff(times_s) == pytest.approx(1 / 20, abs=2e-6)
    assert_shows_scene(reader.view().pictures()["base"], 64, 48)
    assert not np.shares_memory(reader.frames[0].pixels, reader.frames[1].pixels)


@pytest.mark.parametrize("fourcc", ["MJPG", "YUYV"])
def test_damaged_frames_are_skipped_without_reopening(mocks, open_reader, fourcc):
    script = "et.e.tt.z." if fourcc == "MJPG" else "et.e.tt."  # zeroed YUYV is a valid frame
    modes = [Mode(fourcc, 640, 480, 100)]
    reader = open_reader("cameras.rate_hz=100", base=mocks.add_uvc(modes=modes, script=script))
    intact_indices = [index for index, action in enumerate(script + "..") if action == "."]
    until(lambda: len(reader.frames) >= len(intact_indices))
    frames = reader.frames[: len(intact_indices)]
    periods = np.diff([frame.time_s for frame in frames]) * 100
    assert periods == pytest.approx(np.diff(intact_indices), abs=0.01)
    for frame in frames:
        assert_shows_scene(frame.pixels, 640, 480)


def test_each_unusable_device_is_rejected_with_its_cause(mocks, open_reader):
    """Each device replaces the previous one at the path that the capture process reopens."""
    reader = open_reader("cameras.rate_hz=240", base=f"uvc:{mocks.directory}/video0")
    other_sizes = [Mode("YUYV", 320, 240), Mode("MJPG", 320, 240), Mode("MJPG", 800, 600, step=200)]
    fast_modes = [Mode("MJPG", 640, 480, 240)]
    for device, expected_text in [
        (
            {"modes": other_sizes},
            "video0 does not support 640x480; set cameras.width and cameras.height to one of "
            "320x240, 200x200 to 800x600 in steps of 200x200",
        ),
        ({"modes": []}, "video0 has no video capture format"),
        ({"modes": fast_modes, "errno": errno.ENOSPC}, "the USB bus has no bandwidth left"),
    ]:
        mocks.add_uvc(**device)
        wait_for_error(reader, expected_text)
    (mocks.directory / "video0").write_text("not a device")
    wait_for_error(reader, "video0 is not a Video4Linux device")
    assert reader.frames == []
    mocks.add_uvc(modes=fast_modes, script=".e")
    wait_for_error(reader, "30 consecutive frames")


@pytest.mark.parametrize("device", ["uvc:{}/video9", "realsense:999"])
def test_a_missing_camera_lists_the_connected_ones(mocks, open_reader, device):
    for node, model, modes, links in [
        ("video0", "C920", SMALL_MODES, ["v4l/by-id/c920-index0", "v4l/by-path/port1-index0"]),
        ("video1", "C920", [], ["v4l/by-id/c920-index1"]),  # its metadata node
        ("video2", "Twin", SMALL_MODES, ["v4l/by-path/port2-index0"]),
        ("video3", "Twin", SMALL_MODES, ["v4l/by-id/twin-index0", "v4l/by-path/port3-index0"]),
        ("video4", "Unlinked", SMALL_MODES, []),
    ]:
        mocks.add_uvc(node, modes, model=model, links=links)
    mocks.add_realsense("0123")
    device, directory = device.format(mocks.directory), mocks.directory
    assert wait_for_error(open_reader(base=device), device) == (
        f"camera base has delivered no frame: {device} is not connected; connected cameras: "
        f'"uvc:{directory}/v4l/by-id/c920-index0" (C920), '
        f'"uvc:{directory}/v4l/by-path/port2-index0" (Twin), '
        f'"uvc:{directory}/v4l/by-path/port3-index0" (Twin), '
        f'"uvc:{directory}/video4" (Unlinked), "realsense:0123" (D405)'
    )


def test_a_missing_library_is_a_usage_error_that_names_its_extra(overrides, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    settings = *overrides, *make_overrides({"base": "realsense:0123"})
    assert main(["check", "configs/sim.toml", *(f"--set={key}" for key in settings)]) == 2
    assert "rtcore[realsense]" in caplog.text


def test_a_camera_recovers_from_a_disconnect_a_crash_and_a_stall(mocks, open_reader, monkeypatch):
    monkeypatch.setattr("drivers.cameras.capture.FRAME_TIMEOUT_S", 1.0)
    device = mocks.add_uvc(modes=SMALL_MODES)
    reader = open_reader(*SMALL_SIZE, "cameras.max_age_s=0.2", base=device)
    wait_for_view(reader)
    (mocks.directory / "video0").unlink()
    assert "s old" in wait_for_error(reader, "is not connected; connected cameras: none")
    mocks.add_uvc(modes=SMALL_MODES, script=".s")
    wait_for_error(reader, f"the capture process of {device} was killed by signal 11")
    mocks.add_uvc(modes=SMALL_MODES, script="...b")
    wait_for_error(reader, f"{device} delivered no frame for 1 s")
    mocks.add_uvc(modes=SMALL_MODES)
    wait_for_view(reader)
    assert len(mocks.find_capture_pids()) == 1


def test_a_capture_process_survives_ctrl_c_and_ends_with_a_killed_daemon(mocks, overrides):
    program = """if True:
        import signal, sys
        from drivers.cameras.reader import CameraReader
        from rtcore.config_file import load_config
        signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
        reader = CameraReader(load_config("configs/sim.toml", sys.argv[1:]), physical=True)
        reader.listener = lambda _: print("frame", flush=True)
        sys.stdin.read()
    """
    devices = make_overrides({"base": mocks.add_uvc(modes=SMALL_MODES)})
    command = [sys.executable, "-c", program, *overrides, *devices, *SMALL_SIZE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as daemon:
        assert daemon.stdout.readline() == "frame\n"
        (pid,) = mocks.find_capture_pids()
        os.killpg(daemon.pid, signal.SIGINT)
        assert any("interrupted" in line for line in daemon.stdout)
        for _ in range(5):
            daemon.stdout.readline()
        assert mocks.find_capture_pids() == [pid]
        os.kill(pid, signal.SIGSTOP)  # so that it cannot notice its closed socket
        daemon.kill()
    until(lambda: not mocks.find_capture_pids(), 10)


def test_stop_brakes_within_two_ticks_while_the_readers_are_frozen(mocks, open_reader, tmp_path):
    """Ticks are counted in lockstep. bench/test_cameras.py counts them on the wall clock."""
    log = tmp_path / "can.log"
    devices = {name: mocks.add_uvc(name, SMALL_MODES) for name in OFFER.cameras}
    reader = open_reader(*SMALL_SIZE, "cameras.max_age_s=600", f"sim.can_log={log}", **devices)
    wait_for_view(reader)

    def run_script(run):
        yield "start"
        run.task.cameras = reader
        yield lambda: run.daemon.state == "running"
        yield 0.5
        for pid in (pids := mocks.find_capture_pids()):
            os.kill(pid, signal.SIGSTOP)
        yield 0.5
        assert (len(pids), run.daemon.state) == (3, "running")
        frame_count = len(can_checker.streams(log)["can_left", 6])
        yield "stop"
        yield 0.5
        speeds = np.diff(can_checker.streams(log)["can_left", 6].target[frame_count - 2 :]) * 100
        assert speeds[0] == pytest.approx(1, abs=0.05)
        assert speeds[2] < 0.9
        assert not speeds[15:].any()

    play(reader.config, run_script, ramp(1))


def test_the_preflight_measures_each_rate_and_mjpeg_is_preferred(mocks, open_reader):
    raw_only = [Mode("YUYV", 64, 48, 10)]
    reader = open_reader(
        *SMALL_SIZE,
        "cameras.max_age_s=5",
        base=mocks.add_uvc("video0", [*raw_only, *SMALL_MODES]),
        left_wrist=mocks.add_uvc("video1", raw_only),
        right_wrist=mocks.add_uvc("video2", SMALL_MODES),
    )
    config, clock = reader.config, WallClock(reader.config.control)
    with closing(make_robot(config)) as robot:
        task = PolicyTask(config, robot, reader, SimulatedLink(config, ramp(), clock), clock)
        findings = {finding.subject: finding for finding in task.check(lambda *_: None)}
    assert (findings["camera base"].level, findings["camera base"].detail) == ("ok", "30.0 Hz")
    slow = findings["camera left_wrist"]
    assert (slow.level, slow.detail) == ("warning", "10.0 Hz, but cameras.rate_hz is 30")
    assert (findings["cameras"].level, "delay" in findings) == ("ok", True)


def test_the_preflight_rejects_a_camera_whose_rate_is_never_measured(configure):
    with Lockstep(configure()) as sim:
        cameras = SimpleNamespace(view=lambda: View(sim.now(), dict, None, {"base": None}))
        with pytest.raises(Refused, match="camera base fails repeatedly"):
            list(check_frame_rates(sim.config.cameras, cameras, sim, lambda: None))


def test_uvc_timestamps_of_the_wall_clock_are_replaced(mocks, open_reader):
    wait_for_view(open_reader(*SMALL_SIZE, base=mocks.add_uvc(modes=SMALL_MODES, script="w")))


@pytest.mark.parametrize("timestamp_domain", ["global_time", "hardware_clock"])
def test_realsense_frames_have_monotonic_capture_times(mocks, open_reader, timestamp_domain):
    reader, ages_s = open_reader(base=mocks.add_realsense("0123", timestamp_domain)), []
    reader.listener = lambda frame: ages_s.append(time.monotonic() - frame.time_s)
    until(lambda: len(ages_s) >= 3)
    assert 0.199 < min(ages_s) < 0.4  # the fake's frames are 0.2 s old
    assert (reader.view().pictures()["base"] == (255, 128, 0)).all()
    assert "pyrealsense2" not in sys.modules  # only the child loads it


@pytest.mark.parametrize("step_s", [-3600, -0.05, 0.05, 3600])
def test_capture_times_survive_a_step_of_the_wall_clock(monkeypatch, step_s):
    """The library's timestamps follow the step over 15 s. The frames' age changes after 30 s."""
    now_s, offset_s = 100.0, 1.8e9
    clock = SimpleNamespace(monotonic=lambda: now_s, time=lambda: now_s + offset_s)
    monkeypatch.setattr("drivers.cameras.timestamps.time", clock)
    converter = WallTimeConverter()
    for since_step_s in np.arange(-1, 31, 1 / 30):
        now_s, offset_s = 101 + since_step_s, 1.8e9 + step_s * (since_step_s >= 0)
        captured_s = now_s - (0.04 if since_step_s < 30 else 0.07)
        timestamp_s = captured_s + 1.8e9 + step_s * np.clip(since_step_s / 15, 0, 1)
        assert converter.convert_timestamp(timestamp_s) == pytest.approx(captured_s, abs=1e-5)


def test_video_decodes_to_the_pictures_and_counts_those_dropped():
    found, kept = [], [0, 1, 2, 5, 6, 8]
    encoder = VideoEncoder(30, found.append)
    for index in kept:
        encoder.add(Picture("base", index / 30, np.full((48, 64, 3), 20 * index, np.uint8)))
    encoder.close()
    encoder.check()
    assert [record.dropped for record in found] == [0, 0, 0, 2, 0, 1]
    with av.open(io.BytesIO(b"".join(record.h264 for record in found)), format="h264") as video:
        greys = [frame.to_ndarray(format="rgb24").mean() for frame in video.decode()]
    assert greys == pytest.approx([20 * index for index in kept], abs=4)
