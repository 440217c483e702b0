"""Two hosts, as two loopback addresses."""

import shutil
import socket
import stat
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from rtcore import wire
from rtcore.cli import main
from rtcore.errors import ConfigError, Refused
from rtcore.exchange import make_request
from rtcore.link.client import ZmqLink
from rtcore.link.handshake import handshake
from rtcore.robot import make_robot
from tests.support.links import answer_to, serving
from tests.support.scripted import MODEL, ramp


@pytest.fixture
def hosts(tmp_path, configure):
    """Each host's configuration. The server lists the robot's key, and not the stranger's."""
    for host, role in [("server", "server"), ("robot", "robot"), ("stranger", "robot")]:
        assert main(["keys", role, str(tmp_path / host)]) == 0
    shutil.copy(next((tmp_path / "robot").glob("*.key")), tmp_path / "server")
    for host in ("robot", "stranger"):
        shutil.copy(tmp_path / "server/server.key", tmp_path / host)
    with socket.create_server(("127.0.0.2", 0)) as free:
        common = f"policy.endpoint=tcp://127.0.0.2:{free.getsockname()[1]}", "run.wait_seconds=1"
    found = {
        host: configure(*common, f"policy.keys={tmp_path / host}")
        for host in ("server", "robot", "stranger")
    }
    return found | {"keyless": configure(*common)}


def test_a_listed_robot_is_served_and_jpeg_gets_through(hosts):
    config, seen = hosts["robot"], []
    config = replace(config, policy=replace(config.policy, jpeg_quality=90))
    picture = np.dstack(np.mgrid[:480, :640, :1][:, ..., 0] // 3).astype(np.uint8)

    def answer(message):
        seen.extend(getattr(message, "images", {}).values())
        return ramp()(message)

    with serving(answer, hosts["server"]), closing(ZmqLink(config.policy)) as link:
        handshake(config, make_robot(config), link)
        link.send(make_request(config, MODEL, 0, [0] * 14, {"base": picture}, wire.Sampling()))
        assert isinstance(answer_to(link), wire.Reply)
    assert len(seen[0].jpeg) < picture.size / 10
    assert np.abs(seen[0].pixels().astype(int) - picture).mean() < 2


@pytest.mark.parametrize("client", ["stranger", "keyless"])
def test_pitfall_16_nobody_else_is_served(hosts, client):
    config = hosts[client]
    with (
        serving(ramp(), hosts["server"]),
        closing(ZmqLink(config.policy)) as link,
        pytest.raises(Refused, match="no policy server answered"),
    ):
        handshake(config, make_robot(config), link)


@pytest.mark.parametrize("key", ["endpoint", "listen"])
def test_pitfall_16_the_link_does_not_leave_loopback_without_keys(configure, key):
    with pytest.raises(ConfigError, match=r"needs policy\.keys"):
        configure(f"policy.{key}=tcp://*:8600")


def test_secrets_are_private_and_never_overwritten(hosts, tmp_path):
    assert stat.S_IMODE((tmp_path / "server/server.key_secret").stat().st_mode) == 0o600
    assert main(["keys", "server", str(tmp_path / "server")]) == 2
