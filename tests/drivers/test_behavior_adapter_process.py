"""`Environment` with OmniGibson's stand-in in a child process of Python 3.10 with NumPy 1."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

from drivers.behavior import adapter_process
from drivers.behavior.environment import Environment, SimulatorCrashed
from drivers.behavior.protocol import SCENE_REFERENCE, read_message, write_message
from drivers.behavior.snapshot import Snapshot
from rtcore.errors import ConfigError
from tests.support import DATA, ROOT
from tests.support import evaluator as stand_in
from tests.support.evaluator import LIFT, PROPRIO, SLICE, SWITCH, TASK
from tests.support.omnigibson_python import get_python_310
from tests.support.process_exit import have_exited

ACTIONS = np.eye(23)
WAIT = 22
NUMPY_DIRECTORY = Path(np.__file__).parents[1]
# The child reports on itself, and forks a process that keeps all of its file descriptors.
REPORT_AND_FORK = """
import json, os, signal, sys, time, numpy
if not (forked_pid := os.fork()):
    time.sleep(60)
    os._exit(0)
report = {"pids": [os.getpid(), forked_pid], "path": sys.path, "stdin": sys.stdin.read()}
report["versions"] = sys.version, numpy.__version__
report["adapter"] = sys.modules["drivers.behavior.adapter"].__file__
with open(os.path.dirname(__file__) + "/report.json", "w") as file:
    json.dump(report, file)
"""


@pytest.fixture
def install_stand_in(tmp_path, monkeypatch):
    """Returns the interpreter, which can import NumPy and the stand-in, but not msgspec."""

    def install(generation="3.9.3", on_step=None, on_import=""):
        code = REPORT_AND_FORK + on_import
        if on_step:
            code += f"\ndef play(self, action): {on_step}\nstand_in.World.play = play"
        stand_in.write_package(tmp_path, generation, stand_in.World, code)
        (tmp_path / "msgspec.py").write_text("raise ImportError('OmniGibson has no msgspec')")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        return get_python_310()

    return install


@pytest.fixture
def read_report(tmp_path):
    return lambda: json.loads((tmp_path / "report.json").read_text())


def run_episode(environment):
    """Returns the observations, the snapshot and the score of an episode with a restart."""
    observations = [environment.reset(np.int64(301))]
    observations += [environment.step(ACTIONS[index]) for index in (LIFT, SLICE)]
    snapshot = environment.snapshot(b"stage 3")
    environment.reset(302)
    observations.append(environment.restore(Snapshot.decode(snapshot.encode()))[0])
    observations.append(environment.offset_base(0.15, 0.05, 0.25))
    while not environment.score.done:
        observations.append(environment.step(ACTIONS[WAIT]))
    return observations, snapshot, environment.score


@pytest.mark.parametrize("generation", stand_in.GENERATIONS)
def test_a_child_gives_the_same_episode_as_this_process(install_stand_in, monkeypatch, generation):
    python = install_stand_in(generation)
    stand_in.install(monkeypatch, generation)
    with Environment(TASK, python=python) as environment:
        environment.reset(301)
        initial_snapshot = environment.snapshot(b"")
        observations, snapshot, score = run_episode(environment)
    local_environment = Environment(TASK)
    local_environment.restore(initial_snapshot)  # takes over the child's random states
    expected_observations, expected_snapshot, expected_score = run_episode(local_environment)

    assert (score, score.q, score.steps) == (expected_score, 2 / 4, 11)
    assert snapshot == expected_snapshot
    for observation, expected in zip(observations, expected_observations, strict=True):
        np.testing.assert_equal(observation, expected, strict=True)


def test_a_child_restores_a_snapshot_of_format_1_and_saves_the_same_state(install_stand_in):
    stored = Snapshot.load(DATA / "behavior_snapshot_v1.msgpack")
    with Environment(TASK, "direct", python=install_stand_in("3.9.2")) as environment:
        assert environment.restore(stored)[1] == b"stage 3"
        scene = environment.snapshot(b"").scene
        assert (scene.metrics, scene.generators) == (stored.scene.metrics, stored.scene.generators)
        environment.step(ACTIONS[SWITCH])
        assert environment.score.success


def test_a_child_does_not_see_the_site_packages_of_an_installed_rtcore(
    install_stand_in, read_report, tmp_path, monkeypatch
):
    python, site_packages = install_stand_in(), tmp_path / "site-packages"
    for package in "drivers/behavior", "rtcore":
        ignored = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / package, site_packages / package, ignore=ignored)
    (site_packages / "numpy").symlink_to(NUMPY_DIRECTORY / "numpy")
    script_path = site_packages / "drivers/behavior/adapter_main.py"
    monkeypatch.setattr(adapter_process, "SCRIPT_PATH", script_path)
    monkeypatch.setenv("PYTHONPATH", str(NUMPY_DIRECTORY), prepend=os.pathsep)
    monkeypatch.chdir(site_packages)
    with Environment(TASK, python=python):
        report = read_report()
    assert report["versions"][0].startswith("3.10.") and report["versions"][1].startswith("1.")
    assert Path(report["adapter"]).is_relative_to(site_packages)
    for entry in report["path"]:
        assert not Path(entry).resolve().is_relative_to(site_packages)
        assert Path(entry) != NUMPY_DIRECTORY


def test_output_goes_to_the_log_and_the_simulator_shuts_down(
    install_stand_in, read_report, tmp_path, capfd
):
    python = install_stand_in(
        on_step="os.write(1, b'x' * 200_000); print('warning', file=sys.stderr)",
        on_import="stand_in.Official.__exit__ = lambda *_: (print('shut down'), os._exit(0))",
    )
    log_path = tmp_path / "logs/omnigibson.log"
    with Environment(TASK, python=python, log_path=log_path) as environment:
        environment.reset(301)
        assert environment.step(ACTIONS[WAIT])[PROPRIO].flat[0] == np.float32(3.01)
    assert log_path.read_text() == "x" * 200_000 + "warning\nshut down\n"
    assert capfd.readouterr() == ("", "")
    assert read_report()["stdin"] == "" and have_exited(read_report()["pids"])


def test_python_may_be_a_wrapper_or_a_path_with_spaces(install_stand_in, tmp_path, monkeypatch):
    python = install_stand_in()
    # Like `conda run`, it prints, and closes all file descriptors but the standard three.
    wrapper = "import subprocess, sys; print('activating'); subprocess.run(sys.argv[1:])"
    (tmp_path / "conda env").symlink_to(Path(python).parents[1])
    monkeypatch.setenv("HOME", str(tmp_path))
    for command in shlex.join([python, "-c", wrapper, python]), Path("~/conda env/bin/python"):
        with Environment(TASK, python=command) as environment:
            assert environment.reset(301)["task_id"].item() == 22


@pytest.mark.parametrize(
    ("on_step", "message"),
    [
        ("print('out of memory'); os._exit(3)", r"exited with 3 during apply_action.*\nout of mem"),
        ("os.kill(os.getpid(), signal.SIGKILL)", r"killed by signal 9 .*printed nothing"),
        ("raise RuntimeError('PhysX error')", r"(?s)Traceback.*RuntimeError: PhysX error"),
    ],
    ids=["exit", "signal", "exception"],
)
def test_a_crash_is_reported_and_leaves_no_process(install_stand_in, read_report, on_step, message):
    python = install_stand_in(on_step=on_step)
    with Environment(TASK, python=python, response_timeout_s=30) as environment:
        environment.reset(301)
        with pytest.raises(SimulatorCrashed, match=message):
            environment.step(ACTIONS[WAIT])
        assert have_exited(read_report()["pids"])
        with pytest.raises(SimulatorCrashed, match="create a new Environment"):
            environment.reset(301)


def test_a_hang_times_out_and_leaves_no_process(install_stand_in, read_report):
    python = install_stand_in(on_step="time.sleep(60)")
    environment = Environment(TASK, python=python, response_timeout_s=3)
    environment.reset(301)
    with pytest.raises(SimulatorCrashed, match="did not respond within 3 s during apply_action"):
        environment.step(ACTIONS[WAIT])
    assert have_exited(read_report()["pids"])


def test_a_hang_at_shutdown_leaves_no_process(install_stand_in, read_report, monkeypatch):
    python = install_stand_in(on_import="stand_in.Official.__exit__ = lambda *_: time.sleep(60)")
    monkeypatch.setattr(adapter_process, "EXIT_TIMEOUT_S", 0.1)
    with Environment(TASK, python=python):
        pass
    assert have_exited(read_report()["pids"])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_the_child_ends_with_its_parent(install_stand_in, read_report, signal_number):
    python = install_stand_in(on_step=f"os.kill(os.getppid(), {signal_number}); time.sleep(60)")
    program = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path[:] = [{str(ROOT)!r}, *sys.path[2:]]  # without the stand-in's directory
from drivers.behavior.environment import Environment
with Environment({TASK!r}, python={python!r}) as environment:
    environment.reset(301)
    environment.step([0] * 23)
"""
    parent = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=25)
    assert parent.returncode == -signal_number, parent.stderr
    assert have_exited(read_report()["pids"])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("numpy", r"(?s)behavior.python = .* with NumPy.*No module named 'absent'"),
        ("omnigibson", r"python310/bin/python cannot import .*'absent'.*set behavior.python"),
    ],
)
def test_a_missing_module_is_a_configuration_error(install_stand_in, tmp_path, module, message):
    python = install_stand_in()
    (tmp_path / f"{module}.py").write_text("import absent")
    with pytest.raises(ConfigError, match=message):
        Environment(TASK, python=python)


def test_an_unknown_task_is_a_configuration_error(install_stand_in, read_report):
    with pytest.raises(ConfigError, match="has no task 'juggling'"):
        Environment("juggling", python=install_stand_in())
    assert have_exited(read_report()["pids"])


@pytest.mark.parametrize(
    ("python", "reason"),
    [
        ("/no/such/python", "No such file"),
        ("/", "Permission denied"),
        ("true", "exited with 0 during start-up"),
        ("'python", "No closing quotation"),
        (" ", "empty"),
    ],
)
def test_a_command_that_is_no_interpreter_is_a_configuration_error(python, reason):
    with pytest.raises(ConfigError, match=f"behavior.python = .*{reason}"):
        Environment(TASK, python=python)


def test_environment_and_snapshot_still_run_in_python_310_itself(tmp_path):
    stand_in.write_package(tmp_path, "3.9.2", stand_in.World)
    program = f"""
from pathlib import Path
from drivers.behavior.environment import Environment
from drivers.behavior.snapshot import Snapshot
with Environment({TASK!r}) as environment:
    environment.restore(Snapshot.load(Path({str(DATA / "behavior_snapshot_v1.msgpack")!r})))
    environment.snapshot(b"new").save(Path("saved"))
"""
    environ = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([get_python_310(), "-c", program], cwd=tmp_path, env=environ, check=True)
    assert Snapshot.load(tmp_path / "saved").score.q == 2 / 4


def encode_message(message):
    write_message(stream := BytesIO(), message)
    return stream.getvalue()


def test_a_message_keeps_its_keys_arrays_and_non_finite_numbers():
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(True), np.zeros((0, 3))]
    message = {SCENE_REFERENCE: {1: float("inf"), (2, "é\n"): float("nan")}, "array": arrays}
    decoded = read_message(BytesIO(encode_message(message)))
    np.testing.assert_equal(decoded, message)
    assert [array.dtype for array in decoded["array"]] == [array.dtype for array in arrays]


def test_a_truncated_message_or_an_array_of_objects_is_rejected():
    data = encode_message([np.arange(3)])
    for length in range(len(data)):
        with pytest.raises(EOFError):
            read_message(BytesIO(data[:length]))
    with pytest.raises(ValueError, match="dtype object"):
        read_message(BytesIO(encode_message(np.array([None]))))
