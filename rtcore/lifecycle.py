"""The states that the daemon reports, and its commands. docs/operating.md describes them."""

from enum import StrEnum, auto


class State(StrEnum):
    OFF = auto()
    WAITING = auto()
    HOLDING = auto()
    STARTING = auto()
    RUNNING = auto()
    PAUSED = auto()
    HOMING = auto()
    FLOATING = auto()
    FAULTED = auto()
    LOWERING = auto()


MOVING = frozenset({State.STARTING, State.RUNNING, State.HOMING, State.LOWERING})

COMMAND_DESCRIPTIONS = {
    "status": "show the state, and any fault",
    "check": "run the preflight of the arms",
    "start": "run an episode, or go on with a paused one",
    "pause": "brake, and keep the episode open",
    "stop": "brake and hold, or cancel a waiting start",
    "home": "go to the rest pose, and take the torque off",
    "reset": "clear a fault, and revive the motors that stopped",
    "float": "let the arms be guided by hand",
    "open": "open the grippers",
    "release": "take the torque off now: arms that are not supported fall",
}
