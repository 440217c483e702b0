"""One YAM on its bus, outside the tick."""

import math
from collections.abc import Iterator
from contextlib import suppress

import can

from drivers.yam import interface, startup, travel
from drivers.yam._state import ArmState, Mode, Trouble
from drivers.yam._stream import Stream
from drivers.yam.bus import open_bus, read_pending_frames, unix_address
from drivers.yam.gripper import GRIPPER, MOTORS
from drivers.yam.motor import Motor
from drivers.yam.protocol import DISABLED, ENABLED, Special, describe_status
from drivers.yam.spec import ArmSpec
from rtcore.clock import Clock
from rtcore.errors import Fault, Refused
from rtcore.finding import Finding
from rtcore.robot import Sleep

ANSWERING_S = 0.05


class Arm:
    def __init__(
        self, name: str, channel: str, spec: ArmSpec, state: ArmState, mode: travel.ReferenceMode
    ) -> None:
        self.name, self.channel, self.spec, self.state = name, channel, spec, state
        self.travel_validator = travel.TravelValidator(
            f"{name}_gripper", channel, spec.gripper_name, mode
        )
        self.stream: Stream | None = None
        self._motor_names = [f"{name}_{joint.name}" for joint in spec.joints]
        self._bus: can.BusABC | None = None
        self._inspection = startup.Inspection([])

    @property
    def gripper_travel_rad(self) -> float:
        """As calibrated, or the nominal value until then."""
        return -self.state.mapping(GRIPPER)[1]

    @property
    def bus(self) -> can.BusABC:
        try:
            self._bus = self._bus or open_bus(self.channel)
        except (OSError, can.CanError) as error:
            raise Refused(
                f"cannot open robot.buses.{self.name} = {self.channel!r}: {error}"
            ) from error
        return self._bus

    @property
    def descriptor(self) -> int:
        """-1 for a bus that has gone, which must not keep the other arms from being held."""
        try:
            return self.bus.fileno()
        except Refused:
            return -1

    def motors(self, clock: Clock) -> list[Motor]:
        joints = enumerate(self.spec.joints)
        return [Motor(self.bus, clock, self.name, index, joint) for index, joint in joints]

    def inspect(self, clock: Clock) -> Iterator[Finding]:
        if self.state.commanded_s is not None:
            yield Finding("ok", self.channel, "held; turns and gripper ends are the holder's")
            gripper = self.spec.gripper_name
            if not travel.is_plausible_travel(gripper, self.gripper_travel_rad):
                detail = f"it travels {self.gripper_travel_rad:.2f} rad, so it is not a {gripper}"
                yield Finding("failed", f"{self.name}_gripper", detail, "correct robot.gripper")
            return
        self._inspection = self._inspect_bus(clock)
        detail = "seven motors, registers and turns"
        if None in self._inspection.feedback:
            detail = "seven motors and registers; status and turns are checked after enabling"
        yield from self._inspection.findings or [Finding("ok", self.channel, detail)]
        yield from self.travel_validator.inspect()

    def _inspect_bus(self, clock: Clock) -> startup.Inspection:
        self.close()  # it may have been away, or have gathered old frames
        findings = [] if unix_address(self.channel) else [*interface.check_interface(self.channel)]
        if any(finding.level == "failed" for finding in findings):
            return startup.Inspection(findings)
        try:
            inspection = startup.inspect_motors(self.channel, self.bus, self.motors(clock), clock)
        except (Fault, can.CanError, OSError) as error:
            return startup.Inspection(
                [interface.describe_unavailable_bus(self.channel, str(error))]
            )
        return inspection._replace(findings=findings + inspection.findings)

    def get_joint_positions(self) -> list[float]:
        """From the last inspection while the motors are off. NaN where they are unknown."""
        feedback = self._inspection.feedback
        if self.state.commanded_s is not None:
            feedback = [self.state.feedback(index) for index in range(MOTORS)]
        positions = [
            reading.position - startup.whole_turns(joint, reading.position) if reading else math.nan
            for joint, reading in zip(self.spec.model.joints, feedback[:GRIPPER], strict=True)
        ]
        return [*positions, math.nan]

    def enable(self, clock: Clock) -> None:
        """No stale frame can follow an enable: the requests before it emptied the queue."""
        self.state.clear()
        feedback = []
        for index, motor in enumerate(self.motors(clock)):
            feedback.append(reading := motor.enable())
            try:
                self._anchor(index, reading.position)
            except Fault as fault:
                raise Fault(f"{motor.name}: {fault}; {startup.MOTOR_REMEDY}") from fault
            self.state.begin(index, reading, clock.now())
        self._inspection = startup.Inspection([], feedback)

    def clear_errors(self, clock: Clock) -> None:
        """Clearing also disables, so it skips any motor that another program may have enabled."""
        findings, feedback, is_idle = self._inspect_bus(clock)
        if not (is_idle or any(feedback)):
            raise Refused("; ".join(map(str, findings)))
        for motor, reading in zip(self.motors(clock), feedback, strict=True):
            if reading.status != ENABLED if reading else is_idle:
                motor.clear_error()

    def revive(self, sleep: Sleep) -> None:
        """The tick reads the answers. A silent motor gets nothing that could wait in a queue."""
        if self.stream and self.state.trouble == Trouble.GONE:
            self.stream.use_socket(-1)
            sleep(ANSWERING_S)  # until no tick can still have the old one
            self.close()
            self.stream.use_socket(self.descriptor)
            sleep(2 * ANSWERING_S)
        for index in range(MOTORS):
            feedback = self.state.feedback(index)
            if feedback.status == ENABLED or not self._answers(index):
                continue
            if feedback.status == DISABLED:  # it may have lost power, and with it its turns
                self._anchor(index, feedback.position)
                sleep(ANSWERING_S)
            self._tell(index, Special.CLEAR_ERROR)
            self._tell(index, Special.ENABLE)
            sleep(ANSWERING_S)

    def disable(self) -> None:
        for index in range(MOTORS):
            self._tell(index, Special.DISABLE)

    def read_commanded_motors(self) -> list[str]:
        """Return the names of the motors that other senders have addressed since the last read."""
        try:
            can_ids = {frame.arbitration_id for frame in read_pending_frames(self.bus)}
        except (can.CanError, OSError, Refused):
            self.close()  # the next use reopens a bus that has come back
            return []
        return [name for can_id, name in enumerate(self._motor_names, 1) if can_id in can_ids]

    def shut_down(self, clock: Clock) -> list[str]:
        """Disable every motor. Return one message for each cause of a missing confirmation."""
        self.state.clear()
        names_by_error: dict[str, list[str]] = {}
        try:
            motors = self.motors(clock)
        except Refused as error:
            motors, names_by_error = [], {str(error): self._motor_names}
        for motor in reversed(motors):
            try:
                motor.disable()
            except Fault as error:  # the other motors still need the frame
                names_by_error.setdefault(str(error), []).insert(0, motor.name)
        return [f"{', '.join(names)}: {error}" for error, names in names_by_error.items()]

    def explain(self, index: int, silent: bool) -> str:
        name = self._motor_names[index]
        if not silent:
            return f"{name}: {describe_status(self.state.feedback(index).status)}"
        if self.state.trouble == Trouble.NONE and any(map(self._answers, range(MOTORS))):
            return f"{name} has stopped answering; check its cable"
        restart = interface.get_restart_remedy(self.channel)
        problem = {
            Trouble.NONE: f"is silent; check the arm's power, and if it is on, {restart}",
            Trouble.FULL: f"takes no frames; check the arm's power, and if it is on, {restart}",
            Trouble.GONE: f"has vanished; {restart}, or if that fails, {interface.REPLUG_REMEDY}",
            Trouble.BUS_OFF: f"is bus-off; check the wiring, and {restart}",
        }[self.state.trouble]
        # `reset` needs a disabled motor to answer commands, and a new start does not.
        recovery = "`rtcore ctl reset`, or else support the arms, `ctl release` and start again"
        return f"the {self.name} arm's bus {self.channel} {problem}. Then {recovery}"

    def close(self) -> None:
        if self._bus:
            self._bus.shutdown()
            self._bus = None

    def _anchor(self, index: int, angle: float) -> None:
        if index == GRIPPER:
            self.state.set_mapping(index, angle, -travel.get_nominal_travel(self.spec.gripper_name))
            self.state.set_mode(index, Mode.PUSH)
        else:
            self.state.set_mapping(index, startup.whole_turns(self.spec.joints[index], angle), 1)

    def _answers(self, index: int) -> bool:
        return (self.state.commanded_s or 0) - self.state.feedback_s(index) < 2 * ANSWERING_S

    def _tell(self, index: int, special: Special) -> None:
        with suppress(can.CanError, OSError, Refused):  # the motor's status will show it
            self.bus.send(
                can.Message(arbitration_id=index + 1, data=special.data, is_extended_id=False)
            )
