"""The daemon's life cycle, as a pure function from a state and an event to a state and actions."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from rtcore.lifecycle import COMMAND_DESCRIPTIONS, MOVING, State


class Mode(Enum):
    """The condition of the arms between activities."""

    OFF = auto()
    OFF_UNCONFIRMED = auto()  # no frames are sent, but a motor has not reported that it is off
    IDLE = auto()  # held after an episode's normal end
    STOPPED = auto()  # held for any other reason, so a person may be in reach
    PAUSED = auto()
    FLOATING = auto()
    FAULTED = auto()
    FAULTED_FLOATING = auto()


class Activity(Enum):
    """The routine that the daemon's thread executes. The value completes "the daemon is"."""

    HOLD = "idle"
    PREFLIGHT = "running the preflight of a start"
    WAIT = "waiting to start"  # the same routine as PREFLIGHT, once it is delayed
    CONFIRM = "waiting for the confirmation of a start"
    START = "starting"
    RUN = "running"
    HOME = "homing"
    LOWER = "lowering"
    RESET = "resetting"
    OPEN = "opening the grippers"
    FLOAT = "braking to float"
    RELEASE = "taking the torque off"
    EXIT = "exiting"


class Event(StrEnum):
    # The operator's commands
    CHECK = auto()
    START = auto()
    PAUSE = auto()
    STOP = auto()
    HOME = auto()
    RESET = auto()
    FLOAT = auto()
    OPEN = auto()
    RELEASE = auto()
    # Requests to exit
    INTERRUPT = auto()  # Ctrl-C
    TERMINATE = auto()  # any other signal
    EXIT = auto()  # this one never starts a move
    # The results of activities
    DONE = auto()
    REFUSED = auto()  # a failed check, which moved nothing
    FAULT = auto()
    DELAYED = auto()  # the preflight waits
    UNCONFIRMED = auto()  # the preflight passed, and the operator must confirm the start
    OVERHEATED = auto()
    PARKED = auto()  # an exiting daemon has all arms at rest
    HANDED_BACK = auto()  # a new daemon found the arms held by a standby


class Action(Enum):
    """A transition lists its actions in this order. If one raises, the state is not entered."""

    CHECK_FLOATING = auto()
    CHECK_WORKSPACE = auto()
    CHECK_ROBOT = auto()
    BEGIN_EPISODE = auto()
    ENABLE_MOTORS = auto()
    START_FLOATING = auto()
    STOP_FLOATING = auto()
    CLEAR_FAULTS = auto()
    LATCH_FAULT = auto()
    FAIL_PENDING = auto()  # the commands that await the previous activity have not taken effect
    SWITCH_ACTIVITY = auto()  # cancel the present routine, and begin that of the new state
    DEFER_RESPONSE = auto()  # until the activity ends, or a hold has braked


UNPOWERED = frozenset({Mode.OFF, Mode.OFF_UNCONFIRMED})
FAULTED = frozenset({Mode.FAULTED, Mode.FAULTED_FLOATING})
FLOATING = frozenset({Mode.FLOATING, Mode.FAULTED_FLOATING})
START_PENDING = frozenset({Activity.PREFLIGHT, Activity.WAIT, Activity.CONFIRM})
DRIVING = frozenset({Activity.START, Activity.RUN})
# These have no effect unless they complete.
_ATOMIC = START_PENDING | {Activity.RESET, Activity.FLOAT}
_WITHOUT_PREFLIGHT = frozenset({Activity.HOME, Activity.OPEN, Activity.FLOAT})

_REPORTED_STATES = {
    Mode.OFF: State.OFF,
    Mode.OFF_UNCONFIRMED: State.FAULTED,
    Mode.IDLE: State.HOLDING,
    Mode.STOPPED: State.HOLDING,
    Mode.PAUSED: State.PAUSED,
    Mode.FLOATING: State.FLOATING,
    Mode.FAULTED: State.FAULTED,
    Mode.FAULTED_FLOATING: State.FLOATING,
    Activity.WAIT: State.WAITING,
    Activity.CONFIRM: State.WAITING,
    Activity.START: State.STARTING,
    Activity.RUN: State.RUNNING,
    Activity.HOME: State.HOMING,
    Activity.LOWER: State.LOWERING,
}


class MachineState(NamedTuple):
    mode: Mode
    activity: Activity = Activity.HOLD
    is_exiting: bool = False  # the process exits at the next hold

    @property
    def reported(self) -> State:
        return _REPORTED_STATES.get(self.activity) or _REPORTED_STATES[self.mode]

    @property
    def is_in_episode(self) -> bool:
        """From the preflight until the policy's last action, pauses included."""
        return self.activity in START_PENDING | DRIVING or self.mode is Mode.PAUSED


class Transition(NamedTuple):
    state: MachineState
    actions: tuple[Action, ...] = ()
    rejection: str | None = None  # why the event is not accepted; nothing changes then


def get_transition(state: MachineState, event: Event) -> Transition:
    """Return the state that follows `event`, and the actions to perform before entering it."""
    if state.activity is Activity.EXIT:
        return _reject(state, event)
    match event:
        case Event.INTERRUPT | Event.TERMINATE | Event.EXIT:
            return _handle_exit_request(state, event)
        case Event.REFUSED | Event.FAULT:
            return _handle_failure(state, event)
        case Event.DONE:
            return _handle_completion(state)
    return _handle_progress(state, event) or _handle_command(state, event) or _reject(state, event)


def list_effective_commands(state: MachineState) -> list[str]:
    """Return the commands that would begin an activity in `state`."""
    return [
        event
        for event in Event
        if event in COMMAND_DESCRIPTIONS
        and Action.SWITCH_ACTIVITY in get_transition(state, event).actions
    ]


def _handle_command(state: MachineState, event: Event) -> Transition | None:
    """A command that is already in effect succeeds and changes nothing, as in a double click."""
    mode, activity, _ = state
    held = _get_held_mode(mode)
    defer = Action.DEFER_RESPONSE
    match event, activity:
        case _, Activity.RELEASE:
            return None
        case Event.CHECK, _ if state.reported not in MOVING:
            return Transition(state, (Action.CHECK_ROBOT,))
        case Event.STOP, _:
            return _switch(state, mode if mode in UNPOWERED else held, Activity.HOLD, defer)
        case Event.RELEASE, _:
            return _switch(state, mode, Activity.RELEASE, defer)
        case (Event.START, Activity.WAIT | Activity.START | Activity.RUN) | (
            Event.HOME,
            Activity.HOME,
        ):
            return Transition(state)
        case (
            (Event.START, Activity.PREFLIGHT)
            | (Event.RESET, Activity.RESET)
            | (Event.OPEN, Activity.OPEN)
            | (Event.FLOAT, Activity.FLOAT)
        ):
            return Transition(state, (defer,))
        case Event.HOME, _ if activity is not Activity.LOWER:
            return _switch(state, held, Activity.HOME, Action.CHECK_WORKSPACE)
        case Event.START, Activity.CONFIRM:
            return _begin_episode(state)
        case Event.START, Activity.HOLD if mode in FAULTED:
            return Transition(state, rejection="a fault is latched; `rtcore ctl reset` clears it")
        case Event.START, Activity.HOLD if mode is Mode.PAUSED:
            return _switch(state, Mode.STOPPED, Activity.RUN)
        case Event.START, Activity.HOLD:
            return _switch(state, mode, Activity.PREFLIGHT, defer)
        case Event.PAUSE, _ if state.reported in (State.RUNNING, State.PAUSED):
            return _switch(state, Mode.PAUSED, Activity.HOLD, defer)
        case Event.RESET, Activity.HOLD if mode in UNPOWERED:
            return _switch(state, mode, Activity.RESET, defer)
        case Event.RESET, Activity.HOLD if mode in FAULTED:
            return _switch(state, Mode.FAULTED, Activity.RESET, defer)
        case Event.RESET, Activity.HOLD:
            return Transition(state)
        case Event.OPEN, Activity.HOLD:
            return _switch(state, _get_attended_mode(mode), Activity.OPEN, defer)
        case Event.FLOAT, Activity.HOLD:
            attended = _get_attended_mode(mode)
            return _switch(state, attended, Activity.FLOAT, Action.CHECK_FLOATING, defer)
    return None


def _handle_exit_request(state: MachineState, event: Event) -> Transition:
    """A signal homes only arms that the daemon drives, or holds after an episode's normal end."""
    mode, activity, is_exiting = state
    if is_exiting and event is Event.INTERRUPT and activity is Activity.HOME:
        return _switch(state, mode, Activity.HOLD)  # the second Ctrl-C is a stop
    if is_exiting or activity in (Activity.HOME, Activity.LOWER, Activity.RELEASE):
        return Transition(state._replace(is_exiting=True))
    if event is not Event.EXIT and (activity in DRIVING or mode is Mode.IDLE):
        return _switch(state, Mode.STOPPED, Activity.HOME, is_exiting=True)
    held = mode if mode in UNPOWERED else _get_held_mode(mode)
    return _switch(state, held, Activity.HOLD, is_exiting=True)


def _handle_failure(state: MachineState, event: Event) -> Transition:
    mode, activity, is_exiting = state
    actions = [Action.FAIL_PENDING] * (activity is not Activity.HOLD)
    if activity is Activity.RELEASE:
        mode, actions = Mode.OFF_UNCONFIRMED, [Action.CLEAR_FAULTS, Action.LATCH_FAULT, *actions]
    elif mode not in UNPOWERED and (event is Event.FAULT or state.reported in MOVING):
        mode, actions = Mode.FAULTED, [Action.LATCH_FAULT, *actions]
    return _switch(state, mode, Activity.HOLD, *actions, is_exiting=is_exiting)


def _handle_completion(state: MachineState) -> Transition:
    mode, activity, is_exiting = state
    next_activity, actions = Activity.HOLD, list[Action]()
    match activity:
        case Activity.PREFLIGHT | Activity.WAIT | Activity.CONFIRM:
            return _begin_episode(state)
        case Activity.HOLD if is_exiting:
            next_activity = Activity.EXIT
        case Activity.START:
            next_activity = Activity.RUN
        case Activity.RUN:
            mode = Mode.IDLE
        case Activity.HOME:
            next_activity = Activity.RELEASE
        case Activity.RESET if mode in UNPOWERED:
            next_activity = Activity.RELEASE if mode is Mode.OFF_UNCONFIRMED else Activity.HOLD
        case Activity.RESET:
            mode, actions = Mode.STOPPED, [Action.CLEAR_FAULTS]
        case Activity.FLOAT:
            mode = Mode.FAULTED_FLOATING if mode in FAULTED else Mode.FLOATING
        case Activity.RELEASE:
            mode, actions = Mode.OFF, [Action.CLEAR_FAULTS]
    return _switch(state, mode, next_activity, *actions, is_exiting=is_exiting, is_complete=True)


def _handle_progress(state: MachineState, event: Event) -> Transition | None:
    mode, activity, is_exiting = state
    match event, activity:
        case Event.DELAYED, Activity.PREFLIGHT | Activity.WAIT:
            return Transition(state._replace(activity=Activity.WAIT))
        case Event.UNCONFIRMED, Activity.PREFLIGHT | Activity.WAIT:
            return _switch(state, mode, Activity.CONFIRM)
        case Event.OVERHEATED, Activity.HOLD if mode is Mode.FAULTED:
            return _switch(state, mode, Activity.LOWER, is_exiting=is_exiting)
        case Event.PARKED, Activity.HOLD if is_exiting and mode not in UNPOWERED:
            return _switch(state, mode, Activity.RELEASE, is_exiting=True)
        case Event.HANDED_BACK, Activity.HOLD if mode is Mode.OFF:
            return _switch(state, Mode.STOPPED, Activity.HOLD)
    return None


def _begin_episode(state: MachineState) -> Transition:
    return _switch(state, Mode.STOPPED, Activity.START, Action.BEGIN_EPISODE, is_complete=True)


def _get_held_mode(mode: Mode) -> Mode:
    return Mode.FAULTED if mode in FAULTED else Mode.STOPPED


def _get_attended_mode(mode: Mode) -> Mode:
    """Return the mode after a command that brings a person to the arms."""
    return Mode.STOPPED if mode in UNPOWERED or mode is Mode.IDLE else mode


def _switch(
    state: MachineState,
    mode: Mode,
    activity: Activity,
    *actions: Action,
    is_exiting: bool = False,
    is_complete: bool = False,
) -> Transition:
    """Begin `activity`, with `actions` and those that the change of mode implies.

    `is_complete` says that the previous activity reached its end.
    """
    is_enabling = state.mode in UNPOWERED and mode not in UNPOWERED
    was_floating, is_floating = state.mode in FLOATING, mode in FLOATING
    implied = {
        Action.CHECK_ROBOT: is_enabling and activity in _WITHOUT_PREFLIGHT,
        Action.ENABLE_MOTORS: is_enabling,
        Action.CLEAR_FAULTS: is_enabling and state.mode is Mode.OFF_UNCONFIRMED,
        Action.START_FLOATING: is_floating and not was_floating,
        Action.STOP_FLOATING: was_floating and not is_floating and mode not in UNPOWERED,
        Action.FAIL_PENDING: state.activity in _ATOMIC and not is_complete,
        Action.SWITCH_ACTIVITY: True,
    }
    selected = {*actions, *filter(implied.__getitem__, implied)}
    ordered = tuple(action for action in Action if action in selected)
    return Transition(MachineState(mode, activity, is_exiting), ordered)


def _reject(state: MachineState, event: Event) -> Transition:
    condition = state.reported if state.activity is Activity.HOLD else state.activity.value
    return Transition(state, rejection=f"{event} is not accepted while {condition}")
