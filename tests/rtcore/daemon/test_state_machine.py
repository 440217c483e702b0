"""The transition function against a table, for every reachable state and every event."""

import re

import pytest

from rtcore.daemon.state_machine import (
    UNPOWERED,
    Action,
    Activity,
    Event,
    MachineState,
    Mode,
    get_transition,
)
from rtcore.lifecycle import COMMAND_DESCRIPTIONS, MOVING

# A state is written MODE/ACTIVITY, with "!" if it is exiting. The first row that matches an event
# and a state applies, and a pair without a row is rejected. In the next state, "=" keeps a field.
# The last column has the actions that do not follow from a change of mode.
TABLE = """
.*                       .*/EXIT!                                 rejected
interrupt                .*/HOME!                                 =/HOLD
interrupt|terminate|exit .*!|.*/(HOME|LOWER|RELEASE)              =/=!
interrupt|terminate      IDLE/.*|.*/(START|RUN)                   STOPPED/HOME!
interrupt|terminate|exit OFF.*                                    =/HOLD!
interrupt|terminate|exit FAULTED.*                                FAULTED/HOLD!
interrupt|terminate|exit .*                                       STOPPED/HOLD!

fault|refused            .*/RELEASE!?                             OFF_UNCONFIRMED/HOLD= CLEAR_FAULTS,LATCH_FAULT
fault|refused            OFF.*                                    =/HOLD=
fault                    .*                                       FAULTED/HOLD=   LATCH_FAULT
refused                  .*/(START|RUN|HOME|LOWER)!?              FAULTED/HOLD=   LATCH_FAULT
refused                  .*                                       =/HOLD=

done                     .*/(PREFLIGHT|WAIT|CONFIRM)              STOPPED/START   BEGIN_EPISODE
done                     .*/START                                 =/RUN
done                     .*/RUN                                   IDLE/HOLD
done                     .*/HOME!?|OFF_UNCONFIRMED/RESET          =/RELEASE=
done                     .*/RELEASE!?                             OFF/HOLD=       CLEAR_FAULTS
done                     FAULTED/RESET                            STOPPED/HOLD    CLEAR_FAULTS
done                     FAULTED.*/FLOAT                          FAULTED_FLOATING/HOLD
done                     .*/FLOAT                                 FLOATING/HOLD
done                     .*/HOLD!                                 =/EXIT!
done                     .*                                       =/HOLD=
delayed                  .*/(PREFLIGHT|WAIT)                      =/WAIT
unconfirmed              .*/(PREFLIGHT|WAIT)                      =/CONFIRM
overheated               FAULTED/HOLD!?                           =/LOWER=
parked                   (STOPPED|FAULTED)/HOLD!                  =/RELEASE!
handed_back              OFF/HOLD!?                               STOPPED/HOLD

.*                       .*/RELEASE!?                             rejected
check                    .*/(START|RUN|HOME|LOWER)!?              rejected
check                    .*                                       =/==            CHECK_ROBOT
stop                     OFF.*                                    =/HOLD          DEFER_RESPONSE
stop                     FAULTED.*                                FAULTED/HOLD    DEFER_RESPONSE
stop                     .*                                       STOPPED/HOLD    DEFER_RESPONSE
release                  .*                                       =/RELEASE       DEFER_RESPONSE
home                     .*/LOWER!?                               rejected
home                     .*/HOME!?                                =/==
home                     OFF.*                                    STOPPED/HOME    CHECK_WORKSPACE,CHECK_ROBOT
home                     FAULTED.*                                FAULTED/HOME    CHECK_WORKSPACE
home                     .*                                       STOPPED/HOME    CHECK_WORKSPACE
start                    .*/PREFLIGHT                             =/=             DEFER_RESPONSE
start                    .*/(WAIT|START|RUN)                      =/=
start                    .*/CONFIRM                               STOPPED/START   BEGIN_EPISODE
start                    PAUSED/HOLD                              STOPPED/RUN
start                    (?!FAULTED).*/HOLD!?                     =/PREFLIGHT     DEFER_RESPONSE
pause                    .*/RUN|PAUSED/.*                         PAUSED/HOLD     DEFER_RESPONSE
reset                    .*/RESET                                 =/=             DEFER_RESPONSE
reset                    OFF.*/HOLD!?                             =/RESET         DEFER_RESPONSE
reset                    FAULTED.*/HOLD!?                         FAULTED/RESET   DEFER_RESPONSE
reset                    .*/HOLD!?                                =/==
open                     .*/OPEN                                  =/=             DEFER_RESPONSE
open                     OFF.*/HOLD!?                             STOPPED/OPEN    CHECK_ROBOT,DEFER_RESPONSE
open                     IDLE/HOLD                                STOPPED/OPEN    DEFER_RESPONSE
open                     .*/HOLD!?                                =/OPEN          DEFER_RESPONSE
float                    .*/FLOAT                                 =/=             DEFER_RESPONSE
float                    OFF.*/HOLD!?                             STOPPED/FLOAT   CHECK_FLOATING,CHECK_ROBOT,DEFER_RESPONSE
float                    IDLE/HOLD                                STOPPED/FLOAT   CHECK_FLOATING,DEFER_RESPONSE
float                    .*/HOLD!?                                =/FLOAT         CHECK_FLOATING,DEFER_RESPONSE
"""  # noqa: E501
ROWS = [line.split() for line in TABLE.splitlines() if line]
IMPLIED_ACTIONS = {
    Action.ENABLE_MOTORS, Action.START_FLOATING, Action.STOP_FLOATING, Action.FAIL_PENDING,
    Action.SWITCH_ACTIVITY,
}  # fmt: skip


def format_state(state):
    return f"{state.mode.name}/{state.activity.name}{'!' * state.is_exiting}"


def find_reachable_states():
    states = [MachineState(Mode.OFF)]
    for state in states:
        states += {get_transition(state, event).state for event in Event} - set(states)
    return states


STATES = find_reachable_states()
PAIRS = [(state, event, get_transition(state, event)) for state in STATES for event in Event]


def find_row_index(state, event):
    for index, (events, states, *_) in enumerate(ROWS):
        if re.fullmatch(events, event) and re.fullmatch(states, format_state(state)):
            return index
    return None


@pytest.mark.parametrize("event", Event)
def test_every_pair_follows_the_table(event):
    for state in STATES:
        actual, index = get_transition(state, event), find_row_index(state, event)
        target, *actions = ["rejected"] if index is None else ROWS[index][2:]
        if target == "rejected":
            assert actual.rejection, format_state(state)
            assert (actual.state, actual.actions) == (state, ())
            continue
        mode, activity, suffix = re.fullmatch(r"(=|\w+)/(=|\w+)([=!]?)", target).groups()
        expected = MachineState(
            state.mode if mode == "=" else Mode[mode],
            state.activity if activity == "=" else Activity[activity],
            state.is_exiting if suffix == "=" else suffix == "!",
        )
        expected_actions = {Action[name] for names in actions for name in names.split(",")}
        if state.mode is Mode.OFF_UNCONFIRMED and expected.mode not in UNPOWERED:
            expected_actions.add(Action.CLEAR_FAULTS)
        assert (actual.state, actual.rejection) == (expected, None), format_state(state)
        assert set(actual.actions) - IMPLIED_ACTIONS == expected_actions, format_state(state)


def test_every_row_mode_and_activity_is_reached():
    assert {find_row_index(state, event) for state, event, _ in PAIRS} >= set(range(len(ROWS)))
    assert {state.mode for state in STATES} == set(Mode)
    assert {state.activity for state in STATES} == set(Activity)


def test_actions_follow_the_change_of_mode_and_activity():
    for state, event, (after, actions, _) in PAIRS:
        is_powered = after.mode not in UNPOWERED
        was_floating, is_floating = ("FLOATING" in s.mode.name for s in (state, after))
        assert (Action.ENABLE_MOTORS in actions) == (state.mode in UNPOWERED and is_powered)
        assert (Action.START_FLOATING in actions) == (is_floating > was_floating)
        assert (Action.STOP_FLOATING in actions) == (is_powered and was_floating > is_floating)
        if after.activity is not state.activity and event is not Event.DELAYED:
            assert Action.SWITCH_ACTIVITY in actions


def test_a_pending_start_fails_exactly_when_it_will_not_move_the_arms():
    for state, _, (after, actions, _) in PAIRS:
        if state.activity in (Activity.PREFLIGHT, Activity.WAIT):
            is_alive = after.activity in (Activity.PREFLIGHT, Activity.WAIT, Activity.START)
            assert (Action.FAIL_PENDING in actions) != is_alive


def test_motion_begins_only_with_a_command_overheating_or_a_signal_after_an_episode():
    for state, event, (after, _, _) in PAIRS:
        if state.reported not in MOVING and after.reported in MOVING:
            assert (
                event in COMMAND_DESCRIPTIONS
                or event is Event.OVERHEATED
                or (event in (Event.INTERRUPT, Event.TERMINATE) and state.mode is Mode.IDLE)
                or (event is Event.DONE and after.activity is Activity.START)
            )
