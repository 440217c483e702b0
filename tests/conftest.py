import os
import subprocess
import sys
import tempfile
import uuid

import jax
import pytest

import policy
from policy.loading import load_configured
from policy.service import Service
from rtcore.config import PolicyConfig
from rtcore.config_file import load_config
from tests.support import DATA

if jax.default_backend() == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests with real processes go to one worker, so that only one set of them runs at a time."""
    for item in items:
        if "launch" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("processes"))


@pytest.fixture(autouse=True)
def private_control_sockets(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        monkeypatch.setenv("RTCORE_SOCKET_DIR", folder)
        yield


@pytest.fixture(autouse=True, scope="session")
def private_compilation_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def overrides(tmp_path):
    """Keeps a test's sockets and files to itself."""
    private = f"@rtcore-test-{uuid.uuid4()}"
    return [
        f"run.output_dir={tmp_path}",
        f"policy.endpoint=ipc://{private}-policy",
        f"cameras.endpoint=ipc://{private}-cameras",
        f"robot.buses.left=unix:{private}-left",
        f"robot.buses.right=unix:{private}-right",
    ]


@pytest.fixture
def configure(overrides):
    return lambda *more: load_config("configs/sim.toml", [*overrides, *more])


@pytest.fixture
def launch(overrides, tmp_path):
    """Starts `rtcore COMMAND configs/sim.toml ...`, away from the checkout."""
    started = []

    def start(command, *arguments):
        line = [sys.executable, "-m", "rtcore", command, *arguments]
        if command not in ("ui", "replay", "ctl"):  # which take no configuration
            line[4:4] = ["configs/sim.toml", *(f"--set={override}" for override in overrides)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(
            subprocess.Popen(line, cwd=tmp_path, text=True, start_new_session=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def tiny():
    folder = DATA / "pi05_tiny"
    return policy.load(folder, robot="yam", tokenizer=folder / "tokenizer.model", dtype="float32")


@pytest.fixture(scope="session")
def shipped():
    return Service(load_configured(PolicyConfig()), PolicyConfig())
