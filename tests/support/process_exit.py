import time
from contextlib import suppress
from pathlib import Path


def have_exited(pids, timeout_s=5):
    """Waits until each process is gone or a zombie. Returns False after `timeout_s`."""

    def is_running(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"

    deadline = time.monotonic() + timeout_s
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(is_running, pids))
