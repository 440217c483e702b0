"""Runs as root inside the virtual machine: daemon and emulator on real SocketCAN interfaces."""

import subprocess

from rtcore.config_file import load_config
from tests.support import can_checker
from tests.support.scripted import play, recorded_faults, running

LOG = "/run/can.log"


def ip(*words):
    subprocess.run(["ip", "link", *words], check=True)


def script(run):
    ip("set", "can_right", "down")
    assert "can_right: it is down. To fix: run `sudo ip link set can_right" in (yield "start")
    ip("set", "can_right", "up")
    yield from running(run)
    assert abs(run.world.angles[1] - 1.45) < 0.02
    assert run.world.angles[5] > 0.05  # the policy's ramp
    assert can_checker.violations(LOG) == []
    ip("set", "can_left", "down")
    yield 1
    assert (run.motors[1].status, run.motors[8].status) == (0xD, 1)
    assert abs(run.world.angles[8] - 1.45) < 0.02
    ip("set", "can_left", "up")
    yield 1
    assert (yield "reset") is None
    assert run.motors[1].status == 1


for name in ("can_left", "can_right"):
    ip("add", name, "up", "type", "vcan")
overrides = [
    "robot.buses={left = 'can_left', right = 'can_right'}",
    "robot.bench=true",
    "run.output_dir=/run",
    f"sim.can_log={LOG}",
]
faults = recorded_faults(play(load_config("configs/sim.toml", overrides), script))
assert "can_left has vanished" in faults[0], faults
print("SocketCAN passed")
