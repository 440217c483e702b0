"""Start-up against firmware, buses and adapters that behave as real ones are reported to."""

import json
import re
from contextlib import closing

import numpy as np
import pytest

from drivers.sim.lockstep import Lockstep
from drivers.yam import interface
from drivers.yam.robot import Yam
from rtcore.config_file import overridden
from rtcore.daemon.preflight import check_robot
from tests.support import can_checker
from tests.support.scripted import play, recorded_faults, running

NO_REFRESH = "sim.unanswered_frames=['refresh', 'clear_error']"
MINIMAL = "sim.unanswered_frames=['refresh', 'clear_error', 'command_while_disabled']"
ENABLE = "#FFFFFFFFFFFFFFFC"
RESTART = "sudo ip link set can9 down && sudo ip link set can9 up type can bitrate 1000000"
# CAN_ERR_FLAG with: no acknowledgement; status bits that equal motor 4's reply id.
ERROR_FRAME_IDS = 0x20000020, 0x20000014


@pytest.fixture
def log(tmp_path):
    return tmp_path / "can.log"


@pytest.fixture
def make_config(configure, log):
    return lambda *overrides: configure(f"sim.can_log={log}", *overrides)


def get_failures(sim, *overrides):
    """Run the arms' part of `rtcore check`."""
    config = overridden(sim.config, overrides)
    with closing(Yam(config)) as robot:
        return [str(f) for f in check_robot(config, robot, sim) if f.level == "failed"]


def get_command_frames(log):
    return re.findall(r" 00[1-7]#(\w+)", log.read_text())


@pytest.mark.parametrize("firmware", [NO_REFRESH, MINIMAL])
def test_start_and_home_succeed_without_the_unconfirmed_responses(make_config, firmware):
    def script(run):
        run.motors[1].offset = 2 * np.pi
        for motor in run.motors[2:]:
            motor.stop(0xD)  # as the vendor's driver leaves them
        yield from running(run)
        assert run.world.angles[:5] == pytest.approx([0, 1.45, 1.45, -1.25, 0], abs=0.03)
        yield "home"
        yield lambda: run.daemon.state == "off"

    assert recorded_faults(play(make_config(firmware), script)) == []


@pytest.mark.parametrize(
    ("overrides", "expected_frames"),
    [((), set()), ((NO_REFRESH,), {"7FFF7FF0000007FF"}), ((MINIMAL,), {"7FFF7FF0000007FF"})],
)
def test_check_sends_at_most_a_zero_command(make_config, log, overrides, expected_frames):
    with Lockstep(make_config(*overrides)) as sim:
        assert get_failures(sim) == []
        assert not sim.simulator.powered
    assert set(get_command_frames(log)) == expected_frames


@pytest.mark.parametrize("timeout_ticks", [0, 1_200_000])
def test_no_zero_command_reaches_a_motor_that_may_still_hold_the_arm(
    make_config, log, timeout_ticks
):
    with Lockstep(make_config(NO_REFRESH)) as sim:
        for motor in sim.simulator.motors[1], sim.simulator.motors[8]:
            motor.registers[9], motor.status = timeout_ticks, 1
        failures = get_failures(sim)
    assert get_command_frames(log) == []
    assert all("set_timeout.py --timeout" in failure for failure in failures)
    assert len(failures) == 2


@pytest.mark.parametrize(
    ("offset_rad", "overrides", "message"),
    [
        (-1.0, (), "right_joint2: no whole turn"),
        (3.0, ("limits.upper=[3, 2, 3, 1.5, 1.5, 2]",), "outside the limits: right_joint2"),
    ],
)
def test_checks_that_need_an_enabled_motor_precede_the_gains(
    make_config, log, offset_rad, overrides, message
):
    def script(run):
        run.motors[8].offset = offset_rad
        assert message in (yield "start")
        assert not run.sim.simulator.powered

    play(make_config(MINIMAL, *overrides), script)
    assert ENABLE in log.read_text()
    assert can_checker.streams(log) == {}


@pytest.mark.parametrize("firmware", [NO_REFRESH, MINIMAL])
def test_a_motor_fault_is_reported_and_cleared_only_by_reset(make_config, firmware):
    def script(run):
        run.motors[2].stop(0xC)
        assert "left_joint3: motor status C" in (yield "start")
        assert run.motors[2].status == 0xC
        assert (yield "reset") is None
        assert (yield "start") is None

    play(make_config(firmware), script)


def test_the_advice_after_a_power_cycle_recovers_an_arm_with_minimal_firmware(make_config):
    def script(run):
        yield from running(run)
        run.ports["left"].cut_power()
        yield 1
        run.ports["left"].restore_power()
        assert "`ctl release` and start again" in (yield "reset")
        assert (yield "release") is None
        yield 4
        yield from running(run)
        assert run.world.angles[:5] == pytest.approx([0, 1.45, 1.45, -1.25, 0], abs=0.05)

    play(make_config(MINIMAL, "sim.winding_damping=true"), script)


def test_error_frames_are_neither_traffic_nor_responses(make_config):
    with Lockstep(make_config()) as sim:

        def send_error_frames():
            for can_id in ERROR_FRAME_IDS:
                sim.simulator.ports["left"].bus.send(can_id, bytes.fromhex("c430000000008000"))
            sim.after(0.0005, send_error_frames)

        send_error_frames()
        assert get_failures(sim) == []


def test_an_unpowered_arm_is_one_finding_and_passes_once_it_is_on(make_config, log):
    with Lockstep(make_config()) as sim:
        sim.simulator.ports["left"].cut_power()
        (failure,) = get_failures(sim)
        assert "no motor answers. To fix: switch the arm on" in failure
        assert log.read_text().count("can_left") <= 10  # the kernel's queue length
        sim.simulator.ports["left"].restore_power()
        assert get_failures(sim) == []


@pytest.fixture
def fake_ip(tmp_path, monkeypatch):
    """Puts an `ip` on the path that reports one CAN state, or no interface for None."""

    def install(state):
        data = {"state": state, "bittiming": {"bitrate": 1_000_000}}
        links = json.dumps([{"flags": ["UP"], "txqlen": 10, "linkinfo": {"info_data": data}}])
        (tmp_path / "ip").write_text(f"#!/bin/sh\necho '{links}'\nexit {int(state is None)}\n")
        (tmp_path / "ip").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


@pytest.mark.parametrize(
    ("state", "level"),
    [("ERROR-WARNING", "warning"), ("ERROR-PASSIVE", "warning"), ("BUS-OFF", "failed")],
)
def test_a_degraded_interface_gets_the_exact_command(fake_ip, state, level):
    fake_ip(state)
    (finding,) = interface.check_interface("can9")
    assert (finding.level, RESTART in finding.remedy) == (level, True)


@pytest.mark.parametrize(("usb_id", "is_dfu"), [("0483:df11", True), ("1d50:606f", False)])
def test_an_adapter_in_dfu_mode_is_named(fake_ip, tmp_path, monkeypatch, usb_id, is_dfu):
    fake_ip(None)
    for name in "1-2", "1-2:1.0":
        (tmp_path / "usb" / name).mkdir(parents=True)
    for name, value in zip(("idVendor", "idProduct"), usb_id.split(":"), strict=True):
        (tmp_path / "usb/1-2" / name).write_text(value + "\n")
    monkeypatch.setattr(interface, "USB_DEVICES", tmp_path / "usb")
    (finding,) = interface.check_interface("can9")
    assert bool(re.search("port 1-2 is in DFU mode.*unplug.*10 s", str(finding))) == is_dfu


@pytest.mark.parametrize(
    ("fitted", "configured", "remedy"),
    [
        ("yam_ultra_v2", "yam", "set robot.model to yam_ultra_v2"),
        ("yam_pro", "yam_ultra_v2", "set robot.model to yam or yam_pro or yam_ultra"),
    ],
)
def test_a_model_mismatch_names_the_model_and_no_register_write(
    make_config, fitted, configured, remedy
):
    with Lockstep(make_config(f"robot.model={fitted}")) as sim:
        failures = get_failures(sim, f"robot.model={configured}")
    assert [failure.partition("To fix: ")[2] for failure in failures] == [remedy] * 2


def test_a_big_yam_is_rejected_by_name(make_config):
    with Lockstep(make_config("robot.model={left = 'yam_ultra_v2', right = 'yam'}")) as sim:
        for motor in sim.simulator.motors[:2]:
            motor.registers |= {20: 48.0, 22: 20.0, 23: 120.0}
        sim.simulator.motors[1].offset = -1.0  # its joint 2 is reversed
        (failure,) = get_failures(sim, "robot.model=yam")
    assert "Big YAM" in failure
