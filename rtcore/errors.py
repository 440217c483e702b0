"""The ways in which a command fails."""


class ConfigError(ValueError):
    """Bad usage or configuration. Commands exit with 2."""


class Fault(RuntimeError):
    """A failed check, or something that went wrong during a run. Commands exit with 1."""


class BadChunk(Fault):
    """The policy responded with actions that must not be executed."""


class Refused(Fault):
    """An order that was not begun. Nothing has moved, and no fault is latched."""
