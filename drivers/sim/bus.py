"""The motors' end of a bus: a Unix socket that repeats frames as CAN does, or a real interface."""

import select
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from drivers.yam.bus import unix_address
from rtcore.errors import Fault

CAN_FRAME = struct.Struct("=IB3x8s")
TIMESPEC = struct.Struct("@ll")
SO_TIMESTAMPNS = 35  # the socket module does not name it


class Frame(NamedTuple):
    can_id: int
    data: bytes
    received_s: float  # by the kernel, since the epoch


class SimulatedBus:
    def __init__(self, channel: str) -> None:
        self._address = unix_address(channel)
        self._listener: socket.socket | None = None
        self._peers: list[socket.socket] = []
        try:
            if self._address is None:
                interface = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
                interface.bind((channel,))
                self._add(interface)
            else:
                self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                self._listener.bind(self._address)
                self._listener.listen()
                self._listener.setblocking(False)
        except OSError as error:
            raise Fault(f"the simulator cannot open the bus {channel!r}: {error}") from error

    @property
    def sockets(self) -> list[socket.socket]:
        return [*self._peers, self._listener] if self._listener else self._peers

    def receive(self) -> Iterator[Frame]:
        """The frames that are waiting. Each is also passed on to the other clients."""
        while self._listener in (ready := select.select(self.sockets, [], [], 0)[0]):
            self._add(self._listener.accept()[0])
        for peer in ready:
            yield from self._receive_from(peer)

    def send(self, can_id: int, data: bytes) -> None:
        self._repeat(CAN_FRAME.pack(can_id, len(data), data))

    def close(self) -> None:
        for open_socket in self.sockets:
            open_socket.close()
        if self._address and not self._address.startswith("\0"):
            Path(self._address).unlink(missing_ok=True)
        self._peers, self._listener = [], None

    def _add(self, peer: socket.socket) -> None:
        peer.setblocking(False)
        peer.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._peers.append(peer)

    def _receive_from(self, peer: socket.socket) -> Iterator[Frame]:
        while True:
            try:
                packet, notes, _, _ = peer.recvmsg(CAN_FRAME.size + 1, 64)
            except BlockingIOError:
                return
            except ConnectionResetError:
                continue  # it left answers unread; its last frames are still to come
            except OSError:
                return  # the interface is down
            if not packet:
                self._peers.remove(peer)
                peer.close()
                return
            if len(packet) == CAN_FRAME.size:
                if len(self._peers) > 1:
                    self._repeat(packet, peer)
                can_id, length, data = CAN_FRAME.unpack(packet)
                seconds, nanoseconds = TIMESPEC.unpack(notes[0][2])
                yield Frame(can_id, data[:length], seconds + nanoseconds * 1e-9)

    def _repeat(self, packet: bytes, sender: socket.socket | None = None) -> None:
        for peer in self._peers:
            if peer is not sender:
                try:
                    peer.send(packet)
                except OSError:
                    continue  # as on CAN, a client that does not read loses frames
