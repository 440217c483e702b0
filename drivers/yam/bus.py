"""Opens a bus: a SocketCAN interface, or `unix:PATH` for a socket that carries the same frames."""

import select
import socket
from collections.abc import Iterator

import can
from can.interfaces.socketcan.constants import CAN_ERR_FLAG
from can.interfaces.socketcan.socketcan import build_can_frame, dissect_can_frame

CAN_SFF_MASK = 0x7FF
FRAME_BYTES = 16  # struct can_frame
MAX_PENDING_FRAMES = 4096  # more than a socket buffers; bounds a read during an error flood


def unix_address(channel: str) -> str | None:
    """None for a SocketCAN interface. `unix:@NAME` is an abstract socket, which leaves no file."""
    if not channel.startswith("unix:"):
        return None
    path = channel.removeprefix("unix:")
    return "\0" + path[1:] if path.startswith("@") else path


def open_bus(channel: str) -> can.BusABC:
    if unix_address(channel) is None:
        return can.Bus(channel, interface="socketcan", ignore_config=True)
    return UnixBus(channel)


def read_pending_frames(bus: can.BusABC) -> Iterator[can.Message]:
    """Yield the buffered data frames. Error frames come from the adapter, and are skipped."""
    for _ in range(MAX_PENDING_FRAMES):
        if (frame := bus.recv(0)) is None:
            return
        if not frame.is_error_frame:
            yield frame


class UnixBus(can.BusABC):
    def __init__(self, channel: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._socket.connect(str(unix_address(channel)))
        except OSError:
            self._socket.close()
            raise
        super().__init__(channel)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        self._socket.send(build_can_frame(msg), socket.MSG_DONTWAIT)

    def _recv_internal(self, timeout: float | None) -> tuple[can.Message | None, bool]:
        if not select.select([self._socket], [], [], timeout)[0]:
            return None, False
        if not (frame := self._socket.recv(FRAME_BYTES)):
            raise can.CanOperationError("the bus has gone")
        can_id, _, _, data = dissect_can_frame(frame)
        message = can.Message(
            arbitration_id=can_id & CAN_SFF_MASK,
            data=data,
            is_extended_id=False,
            is_error_frame=bool(can_id & CAN_ERR_FLAG),
        )
        return message, False

    def shutdown(self) -> None:
        super().shutdown()
        self._socket.close()
