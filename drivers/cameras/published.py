"""Pictures that another process on the robot PC publishes, as the simulator does."""

import math
import time
from collections.abc import Callable, Iterator

import zmq

from rtcore import wire
from rtcore.errors import Fault
from rtcore.robot import Picture, Sleep

SILENCE_MS = 1000
BACKLOG = 4
RESET_TIMEOUT_S, POLL_INTERVAL_S = 10.0, 0.005


class Published:
    def __init__(self, endpoint: str, refuse_simulated: bool) -> None:
        self.success: bool | None = None
        self.reset_endpoint = ""
        self._stored_time_s = -math.inf  # of the newest frames that the consumer has taken
        self._endpoint, self._refuse_simulated = endpoint, refuse_simulated

    def __call__(self) -> Iterator[Picture]:
        with zmq.Context() as context, context.socket(zmq.SUB) as socket:
            socket.rcvhwm, socket.maxmsgsize, socket.linger = BACKLOG, wire.MAX_FRAME_BYTES, 0
            socket.subscribe(b"")
            socket.connect(self._endpoint)
            while socket.poll(SILENCE_MS):
                frames = wire.decode(socket.recv(), wire.from_cameras)
                if self._refuse_simulated and frames.success is not None:
                    raise Fault("physical arms refuse the simulator's pictures")
                self.success, self.reset_endpoint = frames.success, frames.reset_endpoint
                for name, image in frames.images.items():
                    yield Picture(name, frames.time_s, image.pixels())
                self._stored_time_s = frames.time_s
        raise Fault(f"nothing is published at {self._endpoint}")

    def reset_scene(self, task: str, seed: int, sleep: Sleep) -> None:
        """Have the simulator lay out a scene, and wait until the images and `success` are of it."""
        deadline_s = time.monotonic() + RESET_TIMEOUT_S

        def wait_until(condition: Callable[[], object]) -> None:
            while not condition():
                if time.monotonic() > deadline_s:
                    raise Fault(f"the simulator did not reset its scene in {RESET_TIMEOUT_S:g} s")
                sleep(POLL_INTERVAL_S)

        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
        with socket:
            socket.linger = 0
            socket.connect(self.reset_endpoint)
            socket.send(wire.encode(wire.ResetScene(task, seed)))
            wait_until(lambda: socket.poll(0))
            response = wire.decode(socket.recv(), wire.from_simulator)
        if isinstance(response, wire.Error):
            raise Fault(response.reason)
        wait_until(lambda: self._stored_time_s > response.time_s)
