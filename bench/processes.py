"""The processes that benchmarks time, and the load that they are timed under."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

RTCORE = sys.executable, "-m", "rtcore"


@contextmanager
def started(*command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def busy_cores(*wrapper):
    """A spinning process for each core, started through a `wrapper` such as `nice`."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(started(*wrapper, sys.executable, "-c", "while True: pass"))
        yield
