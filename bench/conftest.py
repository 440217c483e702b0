import pytest

from rtcore.config_file import load_config

FIGURES = pytest.StashKey[list[str]]()


@pytest.fixture
def config(tmp_path):
    return load_config("configs/sim.toml", [f"run.output_dir={tmp_path}"])


@pytest.fixture
def report(request, benchmark):
    """Puts a figure in pytest-benchmark's JSON, and prints it at the end of the run."""

    def add(name, value):
        benchmark.extra_info[name] = value
        request.config.stash.setdefault(FIGURES, []).append(f"{request.node.name}: {name}: {value}")

    return add


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("figures")
    for line in config.stash.get(FIGURES, []):
        terminalreporter.line(line)
