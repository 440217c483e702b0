import json
import subprocess
import sys
import time

import pytest


def wait_for(process, words):
    seen = ""
    for line in process.stderr:
        if words in line:
            return
        seen += line
    pytest.fail(f"it ended without saying {words!r}:\n{seen}")


def result(process, status=0):
    output, errors = process.communicate(timeout=180)
    assert process.returncode == status, errors
    return json.loads(output)


def ctl(order, status=0):
    command = [sys.executable, "-m", "rtcore", "ctl", order, "--json"]
    done = subprocess.run(command, capture_output=True, timeout=120)
    assert status is None or done.returncode == status, done.stdout
    return json.loads(done.stdout)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def until_state(state):
    until(lambda: ctl("status", None).get("state") == state)
