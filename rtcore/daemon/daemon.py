"""The daemon's event loop: it feeds the state machine, and executes its actions and activities."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.daemon.command_queue import Command, CommandQueue
from rtcore.daemon.operations import RobotOperations
from rtcore.daemon.preflight import check_robot, check_workspace, require
from rtcore.daemon.standby import Backup
from rtcore.daemon.state_machine import (
    UNPOWERED,
    Action,
    Activity,
    Event,
    MachineState,
    Mode,
    get_transition,
)
from rtcore.daemon.task import Task
from rtcore.errors import Fault, Refused
from rtcore.lifecycle import State
from rtcore.motion.controller import POLL_S, Controller
from rtcore.robot import Robot

log = logging.getLogger(__name__)

RECORDED_HOLD_S = 5.0  # after an episode, until its file is closed
CONFIRMATION_TIMEOUT_S = 60.0  # a preflight's results are not trusted for longer
MAX_FAULT_COUNT = 20
CONFIRMATION = "the operator's confirmation"
STATE_MESSAGES = {
    State.STARTING: "calibrating, and moving to the start pose",
    State.HOMING: "going home",
    State.FLOATING: "the arms can be guided by hand",
    State.FAULTED: "fault: `rtcore ctl --help` lists the commands that can follow",
    State.LOWERING: "lowering the arm that is too hot",
}


@dataclass(frozen=True)
class DaemonOptions:
    is_persistent: bool = False  # it waits for commands, instead of running one episode
    exit_on_fault: bool = False
    # How long the start of a single run may wait without a confirmation. Negative: always confirm.
    max_wait_s: float = math.inf
    # Blocks until a start is confirmed in the terminal, calling its argument. May raise `Refused`.
    read_confirmation: Callable[[Callable[[], None]], None] | None = None
    on_start: Callable[[], None] = lambda: None  # last before the motors are enabled


class Status(NamedTuple):
    """Replaced as a whole, so that other threads see consistent values."""

    machine: MachineState = MachineState(Mode.OFF)
    state: State = State.OFF
    faults: tuple[str, ...] = ()
    waiting_for: str | None = None


class _Cancelled(BaseException):
    """Unwinds an activity that the next transition replaces."""


class Daemon:
    def __init__(
        self, config: Config, robot: Robot, clock: Clock, backup: Backup, task: Task,
        options: DaemonOptions,
    ) -> None:  # fmt: skip
        self.status = Status()
        self.failure_count = 0  # of faults and failed preflights
        self._config, self._robot, self._clock = config, robot, clock
        self._backup, self._task, self._options = backup, task, options
        self._operations = RobotOperations(config, robot, clock, backup, task, self._poll_commands)
        self._commands = CommandQueue()
        self._first_start: Command | None = None

    @property
    def state(self) -> State:
        return self.status.state

    @property
    def faults(self) -> list[str]:
        return list(self.status.faults)

    @property
    def controller(self) -> Controller | None:
        return self._operations.controller

    def submit(self, name: str) -> Command:
        """Queue a command or a signal, from any thread. Braking begins here, without a delay."""
        event = Event(name)
        may_home = self._task.travels or self.state is State.HOMING
        if event in (Event.INTERRUPT, Event.TERMINATE) and not may_home:
            event = Event.EXIT
        if event is Event.STOP or (event is Event.PAUSE and self.state is State.RUNNING):
            self._operations.halt()
        return self._commands.put(event)

    def run(self) -> None:
        """Raises the error that ends a single run while the motors are off."""
        try:
            if self._robot.commanded_s is not None:
                log.info("taking the hold back from the standby")
                self._dispatch(Event.HANDED_BACK)
            if not self._options.is_persistent:
                self._first_start = self.submit(Event.START)
            while self.status.machine.activity is not Activity.EXIT:
                self._run_activity()
        finally:
            self._clock.stop_ticking()
            self._backup.leave()
            self._task.end()
            self._commands.reject_all("the daemon has ended")
        if self.controller:
            log.warning(
                "%s. To park them: `rtcore run CONFIG --daemon`, then `rtcore ctl home`",
                "the standby holds the arms under torque"
                if self._robot.state_bytes
                else "the arms stay under torque",
            )

    def _run_activity(self) -> None:
        """Handle the queued commands, and execute the present activity until its result."""
        try:
            while self.status.machine.activity is not Activity.RELEASE and self._commands.peek():
                self._handle_command()
            self._dispatch(self._execute(self.status.machine.activity))
        except _Cancelled:
            pass
        except Exception as error:  # whatever it is, the arms must go on holding
            if not self.controller and not self._options.is_persistent:
                raise
            log.error("%s", _describe(error), exc_info=not isinstance(error, Fault))
            self.failure_count += 1
            event = Event.REFUSED if isinstance(error, Refused) else Event.FAULT
            self._dispatch(event, _describe(error))
            self._clock.sleep(POLL_S)  # a persistent error must not make this a busy loop

    def _poll_commands(self) -> None:
        """Inside an activity: handle the commands that leave it running, or else cancel it."""
        while command := self._commands.peek():
            if Action.SWITCH_ACTIVITY in get_transition(self.status.machine, command.event).actions:
                raise _Cancelled
            self._handle_command()

    def _handle_command(self) -> None:
        command = self._commands.peek()
        assert command
        _, actions, rejection = get_transition(self.status.machine, command.event)
        try:
            self._dispatch(command.event, f"cancelled by {command.event}")
        except Exception as error:
            self._commands.respond(_describe(error))
            if Action.SWITCH_ACTIVITY in actions:
                raise
        else:
            is_deferred = Action.DEFER_RESPONSE in actions
            self._commands.defer() if is_deferred else self._commands.respond(rejection)

    def _dispatch(self, event: Event, reason: str = "") -> None:
        """Make one transition. `reason` is the fault to latch, and why pending commands fail."""
        previous = self.status
        machine, actions, _ = get_transition(previous.machine, event)
        faults = () if Action.CLEAR_FAULTS in actions else previous.faults
        for action in actions:
            self._perform(action)
        if event is Event.FAULT or Action.LATCH_FAULT in actions:
            self._task.on_event("fault", reason)
        if Action.LATCH_FAULT in actions:
            faults = tuple(dict.fromkeys([*faults, reason]))[-MAX_FAULT_COUNT:]
        waiting_for = previous.waiting_for if machine.activity is Activity.WAIT else None
        if event is Event.DELAYED:
            waiting_for = reason
        elif machine.activity is Activity.CONFIRM:
            waiting_for = CONFIRMATION
            reason = "the start had to wait, so physical arms need it again, as a confirmation"
        state = previous.state if machine.activity is Activity.RELEASE else machine.reported
        self.status = Status(machine, state, faults, waiting_for)
        self._announce(previous)
        # A reset that goes on to repeat a failed release gets the result of that release.
        is_continued = event is Event.DONE and machine.activity is Activity.RELEASE
        if Action.SWITCH_ACTIVITY in actions and not is_continued:
            self._commands.resolve_pending(reason if Action.FAIL_PENDING in actions else None)

    def _announce(self, previous: Status) -> None:
        """Log and record what has changed since `previous`."""
        _, state, _, waiting_for = self.status
        if waiting_for and waiting_for != previous.waiting_for:
            log.info("waiting for %s", waiting_for)
        if state is not previous.state:
            if message := STATE_MESSAGES.get(state, ""):
                log.info("%s", message)
            self._task.on_event(state, message)
        if state is State.WAITING or self.status.machine.mode in UNPOWERED:
            self._task.end()

    def _perform(self, action: Action) -> None:
        config, robot = self._config, self._robot
        match action:
            case Action.CHECK_FLOATING if not robot.can_float:
                raise Refused(f"{config.robot.driver} cannot let its arms be guided by hand")
            case Action.CHECK_WORKSPACE:
                require(check_workspace(config, robot))
            case Action.CHECK_ROBOT:
                require(check_robot(config, robot, self._clock))
            case Action.BEGIN_EPISODE:
                self._options.on_start()
                self._task.begin()
            case Action.ENABLE_MOTORS:
                self._operations.enable_motors()
            case Action.START_FLOATING | Action.STOP_FLOATING:
                robot.set_floating(action is Action.START_FLOATING)
            case Action.LATCH_FAULT:
                self._operations.halt()
            case Action.SWITCH_ACTIVITY if controller := self.controller:
                controller.executor.hold()  # the previous activity's plan must not play on

    def _execute(self, activity: Activity) -> Event:
        operations, is_faulted = self._operations, self.status.machine.mode is Mode.FAULTED
        routines: dict[Activity, Callable[[], Event | None]] = {
            Activity.HOLD: self._hold,
            Activity.PREFLIGHT: self._run_preflight,
            Activity.CONFIRM: self._wait_for_confirmation,
            Activity.START: operations.move_to_start,
            Activity.RUN: operations.perform_task,
            Activity.HOME: partial(operations.move_home, is_faulted),
            Activity.LOWER: operations.lower_hot_arms,
            Activity.RESET: operations.reset_faults,
            Activity.OPEN: operations.open_grippers,
            Activity.FLOAT: operations.brake,
            Activity.RELEASE: operations.disable_motors,
        }
        result = routines[activity]() or Event.DONE
        if activity is not Activity.RELEASE:
            self._poll_commands()  # a stop that is already queued comes before the next motion
        return result

    def _hold(self) -> Event:
        start_s = self._clock.now()
        self._operations.brake()
        self._commands.resolve_pending()
        while not (event := self._find_hold_event()):
            self._clock.sleep(POLL_S)
            self._poll()
            if self.state is not State.PAUSED and self._clock.now() - start_s > RECORDED_HOLD_S:
                self._task.end()
        return event

    def _find_hold_event(self) -> Event | None:
        """Return the event that ends a hold without a command, if there is one."""
        (mode, _, is_exiting), operations = self.status.machine, self._operations
        if mode is Mode.FAULTED and self.controller:
            operations.upkeep.back_off()
            if operations.upkeep.to_lower:
                return Event.OVERHEATED
            if not self._robot.physical and self._robot.unreachable:
                operations.controller = None  # the simulator has gone
                return Event.EXIT
        if is_exiting:
            return Event.PARKED if operations.is_parked else Event.DONE
        if mode is Mode.FAULTED and (self._options.exit_on_fault or not self.controller):
            return Event.EXIT
        if not self._options.is_persistent and (mode is Mode.IDLE or mode in UNPOWERED):
            return Event.HOME if mode is Mode.IDLE and self._task.travels else Event.EXIT
        return None

    def _run_preflight(self) -> Event:
        start_s, max_wait_s = self._clock.now(), 0 if self._robot.physical else math.inf
        if self._first_start and not self._first_start.error.done():
            max_wait_s = self._options.max_wait_s

        def on_wait(subject: str, grace_s: float) -> None:
            self._poll()
            if self.state is State.WAITING or self._clock.now() - start_s > grace_s:
                self._dispatch(Event.DELAYED, subject)

        findings = list(self._task.check(on_wait))  # first, as it waits for the simulator
        require([*findings, *check_robot(self._config, self._robot, self._clock)])
        wait_s = self._clock.now() - start_s if self.state is State.WAITING else 0
        return Event.UNCONFIRMED if wait_s > max_wait_s else Event.DONE

    def _wait_for_confirmation(self) -> None:
        """Return once the terminal confirms. A `start` command confirms by cancelling this."""
        if self._options.read_confirmation:
            self._options.read_confirmation(self._poll)
            return
        deadline_s = self._clock.now() + CONFIRMATION_TIMEOUT_S
        while self._clock.now() < deadline_s:
            self._clock.sleep(POLL_S)
            self._poll()
        raise Refused(f"the start was not confirmed within {CONFIRMATION_TIMEOUT_S:g} s")

    def _poll(self) -> None:
        self.controller.poll() if self.controller else self._poll_commands()


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, Fault) else repr(error)
