"""All that the daemon asks of a robot."""

from collections.abc import Callable, Iterator
from typing import Protocol, runtime_checkable

from rtcore.arrays import Floats
from rtcore.clock import Clock
from rtcore.finding import Finding
from rtcore.robot.joints import HandPoses, Joint

Sleep = Callable[[float], None]  # while the executor ticks; it raises to call the work off


class Robot(Protocol):
    """A driver that runs inside the tick. Making one touches no hardware."""

    joints: tuple[Joint, ...]
    physical: bool
    guarded: bool  # whether it tells the workspace guard its shape
    can_float: bool  # whether its arms can be guided by hand
    state_bytes: int  # 0 if no standby can take it over

    @property
    def hand_poses(self) -> HandPoses | None:
        """Each in its own arm's frame."""

    def share(self, memory: memoryview) -> None:
        """Keep the live state there, so that another process can go on from it."""

    @property
    def commanded_s(self) -> float | None:
        """When the last command left, from any process. None while the motors are off."""

    @property
    def unreachable(self) -> bool:
        """Whether no bus takes frames any more."""

    def inspect(self, clock: Clock) -> Iterator[Finding]:
        """Changes nothing, and sends nothing on a bus that is being driven."""

    def measure(self, clock: Clock) -> Floats:
        """The pose, after an inspection without failures. NaN where it is not known yet."""

    def round_trips_s(self, clock: Clock) -> list[float]:
        """Times a few questions to the motors, unless they are being driven."""

    def connect(self, clock: Clock) -> tuple[object, ...]:
        """Enables the motors unless they are driven. Returns capsules of `rt_driver`."""

    def calibrate(self, sleep: Sleep) -> None:
        """Finds what is not known yet, such as a gripper's ends."""

    def open_uncalibrated(self, sleep: Sleep) -> None:
        """Pushes open the grippers that no target can reach, as their ends are unknown."""

    def revive(self, sleep: Sleep) -> None:
        """Clears and enables the motors that have stopped driving, and no others."""

    def clear_errors(self, clock: Clock) -> None:
        """While the motors are off."""

    def set_floating(self, floating: bool) -> None: ...

    def is_parked(self, arm: str, pose: Floats) -> bool:
        """Whether that arm would stay put without torque."""

    def disable(self, arm: str) -> None:
        """Requests that one arm's torque go off, while the executor ticks. It can be repeated.

        A motor confirms through the tick: its feedback is no longer `healthy`.
        """

    def shut_down(self, clock: Clock) -> None:
        """Returns once every motor reports no torque, and no other process commands it.

        Otherwise raises `Fault`, naming the motors. No executor may be ticking, and `connect`
        need not have been called.
        """

    def explain(self, joint: int, silent: bool) -> str:
        """Why that joint is silent or not driving, with the remedy."""

    def close(self) -> None: ...


@runtime_checkable
class SagCompensator(Protocol):
    """What `robot.sag_compensation` needs from a `Robot`."""

    def compensate_sag(self, errors: Floats) -> None:
        """Add bounded feed-forward torques that cancel `errors`: each target minus its position."""

    def reset_sag_compensation(self, arm: str) -> None: ...
