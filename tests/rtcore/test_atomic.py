"""A command's output appears complete or not at all, and never replaces another's."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rtcore import cli
from rtcore.atomic import stage_command_directory
from rtcore.episode import read_episode
from rtcore.errors import ConfigError
from rtcore.stored import write_whole
from tests.support import DATA, ROOT
from tests.support.mcap_files import encode_episode
from tests.support.processes import until

# The export blocks after its data and video files are written, so the signal finds them there.
BLOCKING_EXPORT = """
import signal, sys, time
from rtcore import cli
from rtcore.lerobot.writer import Writer
def block(_):
    print(flush=True)
    for _ in range(1200):  # a signal just before a sleep is handled only after it
        time.sleep(0.05)
Writer.finish = block
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the test runner may have these two ignored
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(cli.main())
"""
# The worker prints its process id and blocks.
BLOCKING_TRAIN = """
import os, sys, time
from rtcore.commands import train
def block(*_):
    print(os.getpid(), flush=True)
    time.sleep(60)
if __name__ == "__main__":
    from rtcore import cli
    train._record = block
    sys.exit(cli.main())
"""


@contextmanager
def limit_file_size(byte_count):
    """Writes fail partway, as on a full disk. Python ignores the accompanying SIGXFSZ."""
    original = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original)


@contextmanager
def start_script(source, directory, *arguments):
    """Yield the process and its first line of output."""
    (script := directory / "script.py").write_text(source)
    command, environment = [sys.executable, script, *arguments], {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def test_each_list_of_episodes_has_its_own_report(tmp_path, capsys):
    a, b, c = (str(shutil.copy(DATA / "episode_v5.mcap", tmp_path / f"{n}.mcap")) for n in "abc")
    paths = []
    for episodes in ([a], [a, b], [a, c]):
        assert cli.main(["report", *episodes, "--json"]) == 0
        paths.append(Path(json.loads(capsys.readouterr().out)["report"]))
    assert paths[0] == tmp_path / "a.html"
    assert len(set(paths)) == 3


@pytest.mark.parametrize(
    ("command", "option", "name"), [("report", "--output", "a.html"), ("replay", "--mp4", "a.mp4")]
)
def test_a_full_disk_leaves_the_previous_output(tmp_path, capsys, command, option, name):
    (path := tmp_path / name).write_text("previous")
    with limit_file_size(1000):
        status = cli.main([command, str(DATA / "episode_v2.mcap"), f"{option}={path}", "--json"])
    assert status == 2
    assert "File too large" in capsys.readouterr().out
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")


def test_a_full_disk_leaves_no_key_that_blocks_the_next_attempt(tmp_path):
    arguments = ["keys", "server", str(tmp_path)]
    with limit_file_size(100):
        assert cli.main(arguments) == 2
    assert not any(tmp_path.iterdir())
    assert cli.main(arguments) == 0
    assert (tmp_path / "server.key_secret").stat().st_mode & 0o077 == 0


def test_a_replaced_file_keeps_its_mode_and_its_symbolic_link(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_whole(link, b"new")
    assert (link.is_symlink(), target.read_bytes()) == (True, b"new")
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_mount_point_is_rejected_before_any_work(tmp_path, monkeypatch):
    (path := tmp_path / "volume").mkdir()
    monkeypatch.setattr(Path, "is_mount", lambda other: other == path)
    with pytest.raises(ConfigError, match="mount point"), stage_command_directory("--output", path):
        pytest.fail("the directory was staged")
    assert list(tmp_path.iterdir()) == [path]


def test_a_special_file_is_never_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    with pytest.raises(OSError, match="not a regular file"):
        write_whole(path, b"new")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_terminated_export_leaves_nothing(tmp_path, number):
    header, *rest = read_episode(DATA / "episode_v2.mcap")
    header.config["cameras"]["names"] = ["base"]  # the only one with video
    (episode_path := tmp_path / "episode.mcap").write_bytes(encode_episode([header, *rest], 100))
    arguments = "export", episode_path, f"--output={tmp_path}/parent/dataset"
    with start_script(BLOCKING_EXPORT, tmp_path, *arguments) as (process, _):
        assert any(tmp_path.rglob("*.parquet"))
        process.send_signal(number)
        assert process.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
    timeout_s = 30 if number == signal.SIGKILL else 0
    until(lambda: not any((tmp_path / "parent").iterdir()), timeout_s)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_terminated_training_run_leaves_no_directory_and_no_worker(tmp_path, number):
    arguments = "train", "--demonstrations=1", f"--output={tmp_path}/parent/checkpoint"
    with start_script(BLOCKING_TRAIN, tmp_path, *arguments) as (process, worker_pid):
        assert is_running(int(worker_pid))
        process.send_signal(number)
        process.wait(30)
    until(lambda: not is_running(int(worker_pid)) and not any((tmp_path / "parent").iterdir()), 30)
