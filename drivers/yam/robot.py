"""YAM arms, one on each bus, as an `rtcore.robot.Robot`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from drivers.yam import calibration, model
from drivers.yam._arm import grasp_frames
from drivers.yam._state import STATE_BYTES, ArmState, Mode, Trouble
from drivers.yam._stream import Stream
from drivers.yam.arm import Arm
from drivers.yam.bus import unix_address
from drivers.yam.gripper import GRIPPER, MOTORS
from drivers.yam.protocol import ENABLED, Register
from drivers.yam.spec import ArmSpec, get_arm_setting, get_arm_specs
from drivers.yam.startup import LISTEN_S
from drivers.yam.travel import ReferenceMode
from drivers.yam.tuning import (
    MAX_SAG_COMPENSATION_NM,
    apply_gains,
    check_collision_torques,
    describe_joints,
)
from rtcore.arrays import Floats
from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.errors import ConfigError, Fault, Refused
from rtcore.finding import Finding, require_no_failure
from rtcore.motion.limits import check_joint_positions
from rtcore.robot import Sleep

MAX_RATE_HZ = 250  # 14 frames take up to 1.9 ms
MAX_RATE_ONE_AT_A_TIME_HZ = 100
PARKED_RAD = 0.125  # a joint may settle 0.1 rad from its stop, and a payload adds 0.01
GAIN_RAMP_S = 0.25  # for a gripper's gains to reach zero


class Yam:
    guarded = can_float = True

    def __init__(self, config: Config, remeasures_travel: bool = False) -> None:
        """`remeasures_travel` stores the grippers' travels as their references: they are empty."""
        fastest = MAX_RATE_ONE_AT_A_TIME_HZ if config.robot.one_frame_at_a_time else MAX_RATE_HZ
        if config.control.rate_hz > fastest:
            raise ConfigError(f"control.rate_hz: this bus allows {fastest} at most")
        if config.robot.options:
            raise ConfigError("robot.options is for a driver of your own, not yam")
        self._config, buses = config, config.robot.buses
        self._specs = get_arm_specs(config.robot)
        self.physical = any(unix_address(bus) is None for bus in buses.values())
        self.joints = tuple(
            joint
            for arm, spec in self._specs.items()
            for joint in describe_joints(config.robot, arm, spec)
        )
        self.hand_poses = partial(compute_grasp_poses, list(self._specs.values()))
        self._remeasures_travel = remeasures_travel
        self._motor_types = bytes(
            list(model.MOTOR_TYPES).index(joint.motor)
            for spec in self._specs.values()
            for joint in spec.joints
        )
        self.state_bytes = len(buses) * STATE_BYTES + len(self._motor_types)
        self.share(memoryview(bytearray(self.state_bytes)))

    def share(self, memory: memoryview) -> None:
        self._arms: dict[str, Arm] = {}
        for i, (name, channel) in enumerate(self._config.robot.buses.items()):
            state = ArmState(memory[i * STATE_BYTES : (i + 1) * STATE_BYTES])
            mode = ReferenceMode.STORE if self._remeasures_travel else ReferenceMode.COMPARE
            if unix_address(channel) or self._config.robot.bench:
                mode = ReferenceMode.NONE
            self._arms[name] = Arm(name, channel, self._specs[name], state, mode)
        # A process that takes the arms over cannot read their registers, so it compares these.
        self._enabled_motor_types = memory[-len(self._motor_types) :]

    def get_gripper_travels(self) -> dict[str, float]:
        """The calibrated travel in radians, by arm, while the motors are on."""
        return {name: arm.gripper_travel_rad for name, arm in self._arms.items()}

    def save(self) -> dict[str, dict[str, object]]:
        return {name: arm.state.save() for name, arm in self._arms.items()}

    def restore(self, saved: dict[str, dict[str, object]]) -> None:
        """For a simulator's snapshots, before `connect`."""
        self._enabled_motor_types[:] = self._motor_types
        for name, arm in self._arms.items():
            arm.state.restore(saved[name])

    @property
    def commanded_s(self) -> float | None:
        return next(iter(self._arms.values())).state.commanded_s

    @property
    def unreachable(self) -> bool:
        return all(arm.state.trouble == Trouble.GONE for arm in self._arms.values())

    def inspect(self, clock: Clock) -> Iterator[Finding]:
        for name, arm in self._arms.items():
            yield from arm.inspect(clock)
            yield from check_collision_torques(self._config.robot, name, self._specs[name])

    def measure(self, clock: Clock) -> Floats:
        return np.concatenate([arm.get_joint_positions() for arm in self._arms.values()])

    def round_trips_s(self, clock: Clock) -> list[float]:
        if self.commanded_s is not None:
            return []
        stamps = [clock.now()]
        for motor in [motor for arm in self._arms.values() for motor in arm.motors(clock)] * 10:
            motor.read(Register.GEAR_RATIO)
            stamps.append(clock.now())
        return list(np.diff(stamps))

    def connect(self, clock: Clock) -> tuple[object, ...]:
        if self.commanded_s is None:
            require_no_failure(self.inspect(clock))
            self._enabled_motor_types[:] = self._motor_types
            try:
                for arm in self._arms.values():
                    arm.enable(clock)
                # Some firmware reports positions only now. The gains are still zero.
                positions = self.measure(clock)
                require_no_failure([check_joint_positions(self._config, self.joints, positions)])
            except BaseException:
                with suppress(Fault):  # a motor that misses the frame times out
                    self.shut_down(clock)  # none has had a command, so none holds anything up
                raise
        elif self._enabled_motor_types != self._motor_types:
            raise Refused(
                "the held arms have other motor types than robot.model and robot.gripper select; "
                "use the values with which they were enabled"
            )
        return tuple(self._stream(arm).capsule() for arm in self._arms.values())

    def calibrate(self, sleep: Sleep) -> None:
        if self._remeasures_travel:  # also of grippers that were taken over calibrated
            for arm in self._arms.values():
                arm.state.set_mode(GRIPPER, Mode.PUSH)
            sleep(GAIN_RAMP_S)
        if unknown := self._uncalibrated():
            calibration.calibrate(unknown, sleep)

    def open_uncalibrated(self, sleep: Sleep) -> None:
        if unknown := self._uncalibrated():
            calibration.push_to_ends(unknown, -calibration.PUSH_NM, sleep)

    def revive(self, sleep: Sleep) -> None:
        for arm in self._arms.values():
            arm.revive(sleep)

    def clear_errors(self, clock: Clock) -> None:
        for arm in self._arms.values():
            arm.clear_errors(clock)

    def set_floating(self, floating: bool) -> None:
        """Grippers keep their hold."""
        for arm in self._arms.values():
            for index in range(GRIPPER):
                arm.state.set_mode(index, Mode.FLOAT if floating else Mode.HOLD)

    def compensate_sag(self, errors: Floats) -> None:
        for arm, arm_errors in zip(self._arms.values(), errors.reshape(-1, MOTORS), strict=True):
            joints = apply_gains(self._config.robot, arm.name, arm.spec)
            for index, limit_nm in enumerate(MAX_SAG_COMPENSATION_NM):
                torque_nm = (
                    arm.state.get_torque_offset(index) + joints[index].kp * arm_errors[index]
                )
                arm.state.set_torque_offset(index, np.clip(torque_nm, -limit_nm, limit_nm))

    def reset_sag_compensation(self, arm: str) -> None:
        for index in range(GRIPPER):
            self._arms[arm].state.set_torque_offset(index, 0)

    def is_parked(self, arm: str, pose: Floats) -> bool:
        """Shoulder and elbow are on their stops, and the wrist has no higher to fall from."""
        _, shoulder, elbow, wrist, *_ = pose[list(self._arms).index(arm) * MOTORS :]
        return bool(max(shoulder, elbow, wrist) < PARKED_RAD)

    def disable(self, arm: str) -> None:
        self._arms[arm].disable()

    def shut_down(self, clock: Clock) -> None:
        """Sends nothing while another process drives an arm, which would fall."""
        arms = self._arms.values()
        for arm in arms:
            arm.state.clear_command_time()  # or the standby would take the silence for a crash
            arm.read_commanded_motors()  # discards old frames
        clock.sleep(LISTEN_S)
        if names := [name for arm in arms for name in arm.read_commanded_motors()]:
            raise Fault(
                f"the torque is still on: another process commands {', '.join(names)}; "
                "support the arms, and stop that process"
            )
        if self.commanded_s is not None:  # even if its frames are late, or its buses are gone
            raise Fault(f"the torque is still on: the standby holds {', '.join(self._arms)}")
        if errors := [error for arm in arms for error in arm.shut_down(clock)]:
            raise Fault(f"the torque may still be on: {'; '.join(errors)}")

    def explain(self, joint: int, silent: bool) -> str:
        return self._arms[self.joints[joint].arm].explain(joint % MOTORS, silent)

    def close(self) -> None:
        for arm in self._arms.values():
            arm.close()

    def _stream(self, arm: Arm) -> Stream:
        robot, workspace = self._config.robot, self._config.workspace
        gravity_factors = robot.gravity_factors or arm.spec.model.gravity_factors
        arm.stream = Stream(
            arm.descriptor,
            arm.state,
            spec=arm.spec,
            joints=apply_gains(robot, arm.name, arm.spec),
            gravity_factors=get_arm_setting(gravity_factors, arm.name),
            payload_kg=get_arm_setting(robot.payload_kg, arm.name),
            base=workspace.bases[arm.name] if workspace else None,
            velocity_feedforward=robot.velocity_feedforward,
            one_at_a_time=robot.one_frame_at_a_time,
        )
        return arm.stream

    def _uncalibrated(self) -> list[Arm]:
        return [
            arm
            for arm in self._arms.values()
            if arm.state.mode(GRIPPER) == Mode.PUSH
            and arm.state.feedback(GRIPPER).status == ENABLED
        ]


def compute_grasp_poses(specs: Sequence[ArmSpec], positions: Floats) -> tuple[Floats, Floats]:
    """`rtcore.robot.HandPoses` for the arms `specs`, each in its own base frame."""
    by_arm = np.asarray(positions, np.float64).reshape(-1, len(specs), MOTORS)
    frames = np.stack(
        [grasp_frames(by_arm[:, index].copy(), spec) for index, spec in enumerate(specs)], axis=1
    ).reshape(*positions.shape[:-1], len(specs), 4, 3)
    return frames[..., 0, :], frames[..., 1:, :].mT
