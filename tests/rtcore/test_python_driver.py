"""The example's driver, found by its entry point, judged by what its controller is sent."""

import math
import tomllib
from argparse import Namespace
from contextlib import ExitStack, closing, contextmanager, nullcontext
from importlib import import_module
from socket import AF_UNIX, socket
from tempfile import TemporaryFile
from threading import Event, Thread, Timer
from time import monotonic, sleep
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from rtcore import cli, wire
from rtcore.clock import WallClock
from rtcore.commands import run
from rtcore.config_file import load_config
from rtcore.daemon.daemon import Daemon, DaemonOptions
from rtcore.daemon.policy_task import PolicyTask
from rtcore.daemon.preflight import check_robot
from rtcore.daemon.standby import backup_for, lock_buses
from rtcore.daemon.standby_process import StandbyProcess, Wanted
from rtcore.errors import ConfigError, Refused
from rtcore.function import FunctionService
from rtcore.lockstep import SimulatedLink
from rtcore.robot import Joint, View, make_robot
from tests.support import ROOT
from tests.support.links import serving
from tests.support.processes import until
from tests.support.scripted import OFFER, answering

EXAMPLE = ROOT / "examples/desk_arm"
PERIOD, VELOCITY = 0.02, 1
LATE_STEP = 2 * PERIOD * VELOCITY + 1e-9  # a thread that is a tick late skips one target
FAR = answering(lambda _: [[1.4, 0.3, 1]] * 50)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The metadata that pip would write."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (folder := tmp_path / "example-1.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {project['name']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *map(" = ".join, entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)


@pytest.fixture
def device(installed):
    """The stand-in. It notes each pan that it is sent, and `spoil` may answer in its place."""

    class Watched(import_module("stand_in").Controller):
        def answer(self, order, *values):
            self.pans += [float(value) for value in values[:1]]
            return self.spoil(order) or super().answer(order, *values)

    with Watched(0) as controller:
        controller.pans, controller.spoil = [], lambda order: None
        Thread(target=controller.serve_forever, args=(0.01,), daemon=True).start()
        yield controller
        controller.shutdown()


@pytest.fixture
def desk(device, tmp_path):
    given = f"robot.options.port={device.server_address[1]}", f"run.output_dir={tmp_path}"
    patient = "control.feedback_timeout_s=1", "control.priority=0", "robot.start_pose=[0, 0, 1]"
    return lambda *more: load_config(EXAMPLE / "desk_arm.toml", [*given, *patient, *more])


def answer(message):
    if message != wire.Hello():
        return FAR(message)
    settings = OFFER.settings | {"robot": "desk_arm"}
    return replace(OFFER, joints=("pan", "lift", "gripper"), cameras=("base",), settings=settings)


def grey_cameras():
    grey = {"base": np.full((16, 16, 3), 128, np.uint8)}
    return SimpleNamespace(view=lambda: View(monotonic(), lambda: grey, None), close=lambda: None)


@contextmanager
def daemon_of(config, seconds):
    clock, cameras = WallClock(config.control), grey_cameras()
    with closing(make_robot(config)) as robot:
        link = SimulatedLink(config, answer, clock)
        task = PolicyTask(config, robot, cameras, link, clock, seconds)
        daemon = Daemon(
            config, robot, clock, backup_for(config, robot), task, DaemonOptions(is_persistent=True)
        )
        (thread := Thread(target=daemon.run, daemon=True)).start()
        try:
            yield daemon, task, lambda order: daemon.submit(order).error.result(30)
        finally:
            daemon.submit("release"), daemon.submit("terminate")
            thread.join(30)


def test_an_episode_passes_the_limiter_and_ends_at_rest_without_torque(desk, device):
    with daemon_of(desk(), 0.5) as (daemon, task, order):
        assert order("start") is None
        until(lambda: daemon.state == "holding")
        assert "guided by hand" in order("float")
        assert order("home") is None
        until(lambda: daemon.state == "off")
    assert (task.summary().faults, task.summary().chunks.accepted > 0) == ([], True)
    assert 0.05 < max(device.pans) < 1
    assert np.abs(np.diff(device.pans)).max() <= LATE_STEP
    assert (device.pans[-1], device.torque) == (pytest.approx(0, abs=1e-3), False)


def test_a_driver_that_raises_is_a_fault_and_reset_takes_the_arm_up_where_it_is(desk, device):
    with daemon_of(desk(), 30) as (daemon, task, order):
        order("start")
        until(lambda: device.pans[-1:] > [0.05])
        device.spoil = lambda order: "servo 2 is overloaded" * (order == "go")
        until(lambda: daemon.faults)
        assert daemon.faults == task.summary().faults
        (fault,) = daemon.faults
        assert "desk_arm driver failed in write()" in fault
        assert "servo 2 is overloaded" in fault
        device.pans, device.pose, device.spoil = [], ["-0.7", "0", "1"], lambda order: None
        sleep(0.1)
        assert (device.pans, device.torque) == ([], True)
        assert order("reset") is None
        until(lambda: len(device.pans) > 5)
        assert (set(device.pans), daemon.state) == ({-0.7}, "holding")


def test_a_stall_is_a_fault_and_no_target_follows_it(desk, device):
    with daemon_of(desk(), 30) as (daemon, _, order), ExitStack() as stack:
        stack.callback((answering_again := Event()).set)
        order("start")
        until(lambda: device.pans[-1:] > [0.05])
        device.spoil = lambda order: order == "where" and not answering_again.wait()
        until(lambda: daemon.faults)
        assert daemon.faults == ["the desk_arm driver has stalled in read()"]
        sent = len(device.pans)
        answering_again.set()
        sleep(0.1)
        assert len(device.pans) == sent
        assert order("reset") is None
        assert np.abs(np.diff(device.pans)).max() <= LATE_STEP


def test_release_reaches_a_robot_whose_link_has_broken(desk, device):
    with daemon_of(desk(), 30) as (daemon, _, order):
        order("start")
        until(lambda: device.pans)
        device.spoil = lambda order: order == "go" and 1 / 0  # which hangs up
        until(lambda: daemon.faults)
        assert (device.torque, order("release"), device.torque) == (True, None, False)


def test_release_reaches_torque_that_another_daemon_left_on_or_says_that_it_did_not(desk, device):
    device.torque, device.spoil = True, lambda order: "busy" * (order == "off")
    with daemon_of(desk(), 30) as (_, _, order):
        assert "the torque may still be on" in order("release")
        device.spoil = lambda order: None
        assert (device.torque, order("release"), device.torque) == (True, None, False)


@pytest.mark.xdist_group("desk_arm")  # a daemon locks its driver's name, machine-wide
@pytest.mark.parametrize("protocol", ["openpi", "xpolicylab"])
def test_a_function_gets_no_physical_arm_without_the_go(
    desk, device, protocol, tmp_path, monkeypatch, caplog
):
    config = desk("strategy.name=sync", f"policy.endpoint={protocol}://127.0.0.1:0")
    service = FunctionService(lambda seen: np.tile(seen.state, (50, 1)), config)
    monkeypatch.setattr("rtcore.commands.run.CameraReader", lambda *_: grey_cameras())
    for name in ("on_signals", "keep_running"):  # the signals are pytest's
        monkeypatch.setattr(f"rtcore.terminal.{name}", lambda *_: None)
    (tmp_path / "typed").write_text("no\n")
    with serving(service.answer, config) as served, (tmp_path / "typed").open() as typed:
        monkeypatch.setattr("rtcore.terminal.STDIN", typed.fileno())
        options = Namespace(seconds=1, shadow=False, yes=False, daemon=False, exit_on_fault=False)
        with pytest.raises(Refused, match="did not say go"):
            run.main(served, options)
    assert "the server does not state its model" in caplog.text
    assert (device.pans, device.torque) == ([], False)


@pytest.mark.xdist_group("desk_arm")
@pytest.mark.parametrize("typed", ["go\n", ""])
def test_yes_does_not_confirm_a_start_that_had_to_wait(desk, device, typed, tmp_path, monkeypatch):
    config, ready_s = desk("strategy.name=sync"), monotonic() + 2
    link = SimulatedLink(config, answer, WallClock(config.control))
    send, link.close = link.send, lambda: None
    link.send = lambda message: monotonic() > ready_s and send(message)
    monkeypatch.setattr("rtcore.commands.run.connect", lambda _: link)
    monkeypatch.setattr("rtcore.commands.run.CameraReader", lambda *_: grey_cameras())
    monkeypatch.setattr("rtcore.terminal.MAX_UNCONFIRMED_WAIT_S", 0.5)
    for name in ("on_signals", "keep_running"):
        monkeypatch.setattr(f"rtcore.terminal.{name}", lambda *_: None)
    (tmp_path / "typed").write_text(typed)
    options = Namespace(
        seconds=0.1, shadow=True, yes=True, daemon=False, exit_on_fault=False, json=True
    )
    with (tmp_path / "typed").open() as file:
        monkeypatch.setattr("rtcore.terminal.STDIN", file.fileno())
        with nullcontext() if typed else pytest.raises(Refused, match="did not say go"):
            assert run.main(config, options) == 0
    assert bool(device.pans) == bool(typed)


def test_a_driver_that_is_always_late_is_a_fault(desk, device):
    device.spoil = lambda order: sleep(0.1 * (order == "go"))
    with daemon_of(desk(), 30) as (daemon, _, order):
        order("start")
        until(lambda: daemon.faults)
        assert "driver has stalled" in daemon.faults[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _: "ok 0 nan 1", "read [0.0, nan, 1.0], not 3 finite positions"),
        (lambda _: "ok 0 0", "not 3 finite positions"),
        (lambda _: "ok 0 -1 1", "lift is at -1.00"),
        (lambda _: sleep(0.025), "lower control.rate_hz"),
    ],
)
def test_the_preflight_names_what_is_wrong_and_changes_nothing(desk, device, spoil, message):
    config, device.spoil = desk(), spoil
    with closing(make_robot(config)) as robot:
        findings = list(check_robot(config, robot, WallClock(config.control)))
    assert "no standby and no workspace guard" in findings[0].detail
    assert (findings[-1].level, message in str(findings[-1])) == ("failed", True)
    assert (device.pans, device.torque) == ([], False)


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("workspace={table_height = 0, bases = {}}", "nothing would be guarded"),
        ("robot.options={}", "robot.options.port"),
        ("strategy.name=aac", "aac needs kinematics"),
    ],
)
def test_what_cannot_work_is_refused(override, named, tmp_path, caplog):
    private = [f"--set={key}.endpoint=ipc://{tmp_path}/{key}" for key in ("policy", "cameras")]
    assert cli.main(["check", f"{EXAMPLE}/desk_arm.toml", f"--set={override}", *private]) == 2
    assert named in caplog.text


@pytest.mark.parametrize(
    "joints", [(), [Joint("a", "desk", 0, 1, 0)] * 2, [Joint("a", "desk", 0, math.inf, 0)], None]
)
def test_bad_joints_are_refused(desk, monkeypatch, joints):
    monkeypatch.setattr("desk_arm.DeskArm.joints", joints)
    with pytest.raises(ConfigError, match="desk_arm"):
        make_robot(desk())


def test_a_standby_holds_whatever_a_drivers_status_codes_are(desk, monkeypatch):
    """A relay's are all 0, where a YAM's enabled motor says 1."""
    monkeypatch.setattr("rtcore.daemon.standby_process.LIMP_S", 0.3)
    with socket(AF_UNIX) as listener, TemporaryFile(buffering=0) as memory:
        listener.bind("")
        listener.listen()
        memory.write(b"state")
        standby = StandbyProcess(desk(), listener, memory.fileno())
        Timer(0.8, setattr, [standby, "_claimant", listener]).start()
        with pytest.raises(Wanted):
            standby._hold()


def test_without_buses_one_daemon_has_the_driver(desk, tmp_path):
    config = desk(f"robot.driver={tmp_path}")  # a name that no other test can be holding
    with lock_buses(config), pytest.raises(Refused, match="another daemon"):
        lock_buses(config)
