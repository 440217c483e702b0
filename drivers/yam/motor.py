"""Request and response with one motor, while no commands are streaming.

Only responses that the vendor's software also awaits are required: to register reads, to enable
and disable, and to commands while enabled. Any other may be missing.
"""

from collections.abc import Callable

import can

from drivers.yam import model
from drivers.yam._frames import Feedback, decode_feedback, encode_command
from drivers.yam.bus import read_pending_frames
from drivers.yam.protocol import (
    DISABLED,
    ENABLED,
    REGISTER_ID,
    TIMED_OUT,
    Operation,
    Register,
    Special,
    describe_status,
    register_frame,
    register_value,
)
from rtcore.clock import Clock
from rtcore.errors import Fault

ATTEMPT_COUNT = 3
RESPONSE_TIMEOUT_S = 0.1
OPTIONAL_RESPONSE_TIMEOUT_S = 0.02
FAULT_REMEDY = "remove the cause, then `rtcore ctl reset` or a power cycle"


class Motor:
    def __init__(
        self, bus: can.BusABC, clock: Clock, arm: str, index: int, joint: model.Joint
    ) -> None:
        self.joint = joint
        self.name = f"{arm}_{self.joint.name}"
        self.id = index + 1
        self._clock = clock
        self._bus = bus

    def read(self, register: Register, attempt_count: int = ATTEMPT_COUNT) -> float:
        request = register_frame(self.id, Operation.READ, register)
        response = self._request(
            REGISTER_ID, request, lambda data: data.startswith(request[:4]), attempt_count
        )
        if response is None:
            raise Fault("it does not answer")
        return register_value(response)

    def refresh(self) -> Feedback | None:
        """Request feedback with command 0xCC, which changes nothing."""
        request = register_frame(self.id, Operation.REFRESH)
        return self._request_feedback(REGISTER_ID, request, OPTIONAL_RESPONSE_TIMEOUT_S)

    def send_zero_command(self) -> Feedback | None:
        """Request feedback with zero gains and torque. An enabled motor would stop holding."""
        command = encode_command(self.joint.motor, 0, 0, 0, 0, 0)
        return self._request_feedback(self.id, command, OPTIONAL_RESPONSE_TIMEOUT_S)

    def clear_error(self) -> None:
        """Also disables the motor. No response is awaited."""
        self._send(self.id, Special.CLEAR_ERROR.data)

    def enable(self) -> Feedback:
        """Clears a communication timeout, which the vendor's driver leaves at every exit.

        Responses with the earlier status are ignored, as they may be to an earlier frame.
        """
        request = Special.ENABLE.data
        feedback = self._request_feedback(self.id, request, ignored_statuses=(DISABLED,))
        if feedback and feedback.status == TIMED_OUT:
            self.clear_error()
            feedback = self._request_feedback(
                self.id, request, ignored_statuses=(DISABLED, TIMED_OUT)
            )
        if feedback is None:
            raise Fault(f"{self.name} did not enable; check its power and cable")
        if feedback.status != ENABLED:
            status = describe_status(feedback.status)
            raise Fault(f"{self.name} did not enable: {status}; {FAULT_REMEDY}")
        return feedback

    def disable(self) -> None:
        """Return once the motor reports a status without torque: disabled, or a latched fault."""
        if not self._request_feedback(self.id, Special.DISABLE.data, ignored_statuses=(ENABLED,)):
            raise Fault("did not report that the torque is off")

    def _request_feedback(
        self,
        can_id: int,
        request: bytes,
        timeout_s: float = RESPONSE_TIMEOUT_S,
        ignored_statuses: tuple[int, ...] = (),
    ) -> Feedback | None:
        register_echo = register_frame(self.id, Operation.READ)[:3]

        def is_feedback(data: bytes) -> bool:
            status = decode_feedback(self.joint.motor, data).status
            return not data.startswith(register_echo) and status not in ignored_statuses

        response = self._request(can_id, request, is_feedback, timeout_s=timeout_s)
        return decode_feedback(self.joint.motor, response) if response else None

    def _request(
        self,
        can_id: int,
        request: bytes,
        is_response: Callable[[bytes], bool],
        attempt_count: int = ATTEMPT_COUNT,
        timeout_s: float = RESPONSE_TIMEOUT_S,
    ) -> bytes | None:
        for _ in range(attempt_count):
            self._receive()  # discards stale responses
            self._send(can_id, request)
            deadline_s = self._clock.now() + timeout_s
            while (remaining_s := deadline_s - self._clock.now()) > 1e-9:
                self._clock.wait_readable(self._bus.fileno(), remaining_s)
                if response := next(filter(is_response, self._receive()), None):
                    return response
        return None

    def _send(self, can_id: int, data: bytes) -> None:
        try:
            self._bus.send(can.Message(arbitration_id=can_id, data=data, is_extended_id=False))
        except (can.CanError, OSError) as error:
            raise Fault(f"cannot be reached: {error}") from error

    def _receive(self) -> list[bytes]:
        """Return this motor's buffered frames, and discard all others."""
        try:
            return [
                bytes(frame.data)
                for frame in read_pending_frames(self._bus)
                if frame.arbitration_id == self.id + model.REPLY_OFFSET and len(frame.data) == 8
            ]
        except (can.CanError, OSError) as error:
            raise Fault(f"cannot be reached: {error}") from error
