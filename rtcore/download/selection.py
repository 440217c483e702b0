"""Which of a host's files are wanted."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from rtcore.errors import ConfigError

# An optimiser's state, which is larger than the model.
UNREAD = {"train_state", "training_state", "optimizer.pt"}


def wanted(names: Iterable[str], path: str, source: str) -> list[str]:
    """The file at `path`, or those below it."""
    found = []
    for name in names:
        file = PurePosixPath(name)
        if file.is_absolute() or ".." in file.parts:
            raise ConfigError(f"{source} lists a file outside itself: {name}")
        below = file.is_relative_to(path) and not name.endswith("/")
        if below and UNREAD.isdisjoint(file.relative_to(path).parts):
            found.append(name)
    if not found:
        raise ConfigError(f"there is nothing at {source}")
    return found
