"""The wording of a child process's exit status."""

import signal


def describe_exit(status: int) -> str:
    """Return a predicate such as "exited with 1". `status` is a `Popen.returncode`."""
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with {status}"
