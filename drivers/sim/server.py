"""The simulator as its own process, on the wall clock."""

import logging
import select
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from threading import Event

import zmq

from drivers.sim.render import Renderer
from drivers.sim.simulator import Simulator
from drivers.sim.world import World
from rtcore import wire
from rtcore.config import Config
from rtcore.errors import ConfigError, Fault

log = logging.getLogger(__name__)

IDLE_S = 0.01
LONGEST_STEP_S = 0.05  # if this process stalls, so does the world: the motors must not time out


def serve(config: Config, stop: Event) -> None:
    with closing(Simulator(config, wall_clock=True)) as simulator:
        run(config, simulator, stop.is_set)


def run(config: Config, simulator: Simulator, stopped: Callable[[], bool]) -> None:
    with (
        closing(ResetServer(simulator.world)) as resets,
        closing(CameraPublisher(config, simulator, resets.endpoint)) as cameras,
    ):
        log.info("simulating %s with seed %d", config.run.task, config.run.seed)
        world, last = simulator.world, time.monotonic()
        world_s, used = 0.0, False
        while not stopped():
            sockets = [socket for port in simulator.ports.values() for socket in port.bus.sockets]
            select.select(sockets, [], [], min(IDLE_S, max(simulator.next_due_s - world_s, 0)))
            now = time.monotonic()
            world_s += min(now - last, LONGEST_STEP_S)
            last = now
            simulator.advance_to(world_s)
            simulator.answer_frames()
            cameras.publish_if_due(now)
            resets.handle_request()
            if used and not simulator.powered:
                world.place(world.seed)  # ready for the next run
            used = simulator.powered


class ResetServer:
    """Lays out the scene that a daemon requests. Its endpoint is published with the images."""

    def __init__(self, world: World) -> None:
        self.endpoint = f"ipc://@rtcore-sim-reset-{uuid.uuid4()}"
        self._world = world
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REP)
        self._socket.bind(self.endpoint)

    def handle_request(self) -> None:
        """Return at once if no request is pending."""
        if not self._socket.poll(0):
            return
        try:
            request = wire.decode(self._socket.recv(), wire.to_simulator)
            self._world.reset_scene(request.task, request.seed)
        except (ConfigError, wire.WireError) as error:
            self._socket.send(wire.encode(wire.Error(None, str(error))))
        else:
            self._socket.send(wire.encode(wire.SceneReady(time.monotonic())))

    def close(self) -> None:
        self._socket.close(linger=0)


class CameraPublisher:
    """Draws in a thread of its own, so that pictures do not delay the motors' answers."""

    def __init__(self, config: Config, simulator: Simulator, reset_endpoint: str) -> None:
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        self._socket.setsockopt(zmq.SNDHWM, 4)
        try:
            self._socket.bind(config.cameras.endpoint)
        except zmq.ZMQError as error:
            raise Fault(f"cannot listen on cameras.endpoint: {error}") from error
        self._world, self._reset_endpoint = simulator.world, reset_endpoint
        self._renderer = Renderer(self._world, config.sim, config.cameras.names)
        self._period_s = 1 / config.sim.camera_hz
        self._due_s = 0.0
        self._thread = ThreadPoolExecutor(1)
        self._drawing: Future[None] = self._thread.submit(lambda: None)

    def publish_if_due(self, now_s: float) -> None:
        if now_s >= self._due_s and self._drawing.done():
            self._drawing.result()
            self._due_s = max(self._due_s + self._period_s, now_s)
            self._renderer.capture(self._world)
            self._drawing = self._thread.submit(self._publish, now_s, self._world.success)

    def close(self) -> None:
        self._thread.shutdown()
        self._socket.close(linger=0)

    def _publish(self, time_s: float, success: bool) -> None:
        images = {name: wire.Image.of(pixels) for name, pixels in self._renderer.draw().items()}
        self._socket.send(wire.encode(wire.Frames(time_s, images, success, self._reset_endpoint)))
