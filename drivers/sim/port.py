"""One arm's bus with its motors on it, and the ways in which the two can fail."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from drivers.sim.bus import Frame, SimulatedBus
from drivers.sim.motor import EmulatedMotor
from drivers.yam.protocol import DISABLED, REGISTER_ID
from rtcore.config import SimConfig

Note = Callable[[int, bytes, float | None], None]  # id, data, and the kernel's stamp if it has one

WIRE_S = 2 * 135e-6  # a frame and its answer
BUS_OFF_FRAME = 0x20000040  # CAN_ERR_FLAG | CAN_ERR_BUSOFF
NO_ACK_FRAME = 0x20000020  # CAN_ERR_FLAG | CAN_ERR_ACK


class Port:
    def __init__(
        self, channel: str, motors: list[EmulatedMotor], config: SimConfig, seed: int, note: Note
    ) -> None:
        self.bus, self.motors = SimulatedBus(channel), motors
        self.stalled = False  # the adapter takes no frames, so the sender's queue fills
        self._config, self._note = config, note
        self.rng = np.random.default_rng(seed)
        self.on_wire: deque[tuple[float, Frame]] = deque()
        self.unread: deque[tuple[int, bytes]] = deque(maxlen=64)  # answers since the last tick

    @property
    def next_due_s(self) -> float:
        return self.on_wire[0][0] if self.on_wire else math.inf

    def receive(self, now_s: float) -> None:
        jitter_s = None
        for frame in () if self.stalled else self.bus.receive():
            self._note(frame.can_id, frame.data, frame.received_s)
            if self._config.jitter_ms is None:
                self._answer(frame)
                continue
            jitter_s = jitter_s or self.rng.uniform(*self._config.jitter_ms) / 1e3
            free_s = self.on_wire[-1][0] if self.on_wire else 0
            self.on_wire.append((max(now_s + jitter_s, free_s) + WIRE_S, frame))

    def send(self, can_id: int, data: bytes) -> None:
        self.bus.send(can_id, data)
        self.unread.append((can_id, data))

    def deliver_next(self) -> None:
        self._answer(self.on_wire.popleft()[1])

    def cut_power(self) -> None:
        for motor in self.motors:
            motor.stop(DISABLED)
            motor.answers = False

    def restore_power(self) -> None:
        """Encoders are absolute within one turn only: every second motor comes back a turn off."""
        for motor in self.motors:
            motor.stop(DISABLED)
            motor.answers = True
            motor.offset -= math.copysign(math.tau, motor.offset) * (motor.id % 2)

    def go_bus_off(self) -> None:
        self.bus.send(BUS_OFF_FRAME, bytes(8))
        self.stalled = True

    def _answer(self, frame: Frame) -> None:
        to_registers = frame.can_id == REGISTER_ID
        motor_id = int.from_bytes(frame.data[:2], "little") if to_registers else frame.can_id
        if len(frame.data) != 8 or not 0 < motor_id <= len(self.motors):
            return
        if not any(motor.answers for motor in self.motors):
            self.bus.send(NO_ACK_FRAME, bytes(8))
        motor, loss = self.motors[motor_id - 1], self._config.reply_loss
        if motor.answers:
            answer = motor.on_register(frame.data) if to_registers else motor.on_command(frame.data)
            if answer and not (loss and self.rng.random() < loss):
                self.send(motor.reply_id, answer)
                self._note(motor.reply_id, answer, None)
