"""One arm alone, from the shipped experiment to its report."""

import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest
from msgspec.structs import replace
from websockets.sync.client import connect

from drivers.sim.demonstrations import demonstrations
from drivers.sim.lockstep import Lockstep
from rtcore import cli, wire
from rtcore.commands.ui import FIGURES
from rtcore.config_file import load_config
from rtcore.errors import ConfigError, Refused
from rtcore.link.handshake import require_fit
from rtcore.recording import load_episode
from rtcore.robot import make_robot
from rtcore.web.page import Page
from rtcore.web.playback import Playback
from tests.support import can_checker
from tests.support.processes import result, until
from tests.support.scripted import ALLOW_JUMPS, OFFER, answering, episode

FILE = "configs/yam_single.toml"


@pytest.fixture
def alone(overrides):
    """The overrides for a simulated arm of that name."""
    bus = next(given for given in overrides if "buses.left" in given).partition("=")[2]
    return lambda arm: [
        *(given for given in overrides if "buses" not in given),
        f"robot.buses={{{arm} = '{bus}'}}",
        f"workspace={{table_height = 0, bases = {{{arm} = [0, 0, 0, 0]}}}}",
    ]


def offer_for(config):
    settings = {key: getattr(config.policy, key) for key in ("robot", "checkpoint", "tokenizer")}
    single = {"joints": OFFER.joints[:7], "cameras": ("base", "left_wrist")}
    return replace(OFFER, settings=OFFER.settings | settings, **single)


def test_an_episode_is_guarded_recorded_reported_and_drawn(alone, tmp_path):
    config = load_config(FILE, [*alone("arm"), ALLOW_JUMPS])
    dive = answering(lambda _: [[0.8, 2.6, 1.45, -1.25, 0, 0, 1]] * 50)
    run = episode(config, lambda m: offer_for(config) if m == wire.Hello() else dive(m), 1.5)
    assert (run.summary.faults, run.summary.guarded_ticks > 20) == ([], True)
    assert list(run.requests[0].request.images) == ["base", "left_wrist"]

    recording = load_episode(run.summary.episode)
    assert recording.joints[::6] == ("arm_joint1", "arm_gripper")
    assert np.abs(recording.ticks["measured"][-1, :6]).max() < 0.05  # it went home
    assert cli.main(["report", run.summary.episode, f"--output={tmp_path}/r.html"]) == 0
    assert "arm_joint6" in (tmp_path / "r.html").read_text()
    with closing(Page(Playback(recording, {}), FIGURES, 0)) as page:
        origin = f"http://{urlsplit(page.url).netloc}"
        with connect(page.url.replace("http", "ws") + "socket", origin=origin, proxy=None) as link:
            link.send('{"type": "look", "wish": {"time_s": 4}}')
            assert '"drawn":true' in link.recv()


def test_only_a_lone_arm_may_have_another_name_than_the_policys(alone, configure):
    config = load_config(FILE, alone("right"))
    joints, offer = make_robot(config).joints, offer_for(config)
    require_fit(config, joints, offer, physical=False)
    for theirs in (OFFER.joints, offer.joints[::-1], OFFER.joints[1:8], ()):
        with pytest.raises(Refused, match="the list of joints"):
            require_fit(config, joints, replace(offer, joints=theirs), physical=False)
    swapped = replace(OFFER, joints=OFFER.joints[7:] + OFFER.joints[:7])
    with pytest.raises(Refused, match="the list of joints"):
        require_fit(configure(), make_robot(configure()).joints, swapped, physical=False)


def test_the_simulator_names_its_camera_as_asked_and_refuses_work_for_two(alone):
    with Lockstep(load_config(FILE, [*alone("arm"), "cameras.names=['base', 'wrist']"])) as sim:
        assert list(sim.view().pictures()) == ["base", "wrist"]
    with pytest.raises(ConfigError, match="relay needs two arms"):
        Lockstep(load_config(FILE, ["run.task=relay"]))
    with pytest.raises(ConfigError, match="demonstrations need two arms"):
        next(demonstrations(load_config(FILE), [0]))


@pytest.mark.usefixtures("launch")  # which keeps it apart from other tests with processes
def test_a_jog_moves_the_first_joint_and_the_standby_holds_if_it_is_killed(alone, tmp_path):
    log = tmp_path / "can.log"
    settings = [f"--set={given}" for given in (*alone("right"), f"sim.can_log={log}")]

    def start(command, *more):
        line = [sys.executable, "-m", "rtcore", command, FILE, *settings, *more]
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def base():
        return can_checker.streams(log).get(("can_right", 1))

    with start("sim") as sim:
        try:
            sim.stderr.readline()
            with start("jog", "--by=1") as jog:
                until(lambda: jog.poll() or (base() is not None and base().target[-1] > 0.02))
                jog.kill()
            struck = time.time()
            until(lambda: base().time[-1] > struck + 0.6)
            assert " 011#D" not in log.read_text()
            assert np.ptp(base().target[-20:]) == 0
            found = result(start("jog", "--json", "--by=-0.03"))  # which takes the hold back
        finally:
            sim.kill()
    assert (found["joint"], found["faults"]) == ("right_joint1", [])
    assert found["moved"] == pytest.approx(-0.03, abs=0.01)
