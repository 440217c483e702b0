import pytest


@pytest.fixture
def log(tmp_path):
    return tmp_path / "can.log"


@pytest.fixture
def config(configure, log):
    return configure(f"sim.can_log={log}")
