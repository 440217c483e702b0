"""Stands in for the desk arm's controller and its camera, so that the example needs no hardware."""

import time
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread

import numpy as np
import zmq

from rtcore import wire


class Controller(TCPServer):
    """Its servos are where they are told to be at once."""

    allow_reuse_address = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Line)
        self.pose, self.torque = ["0", "0", "1"], False

    def answer(self, order: str, *values: str) -> str:
        if order in ("on", "off"):
            self.torque = order == "on"
        elif order == "go" and not self.torque:
            return "torque off"
        elif order == "go":
            self.pose = list(values)
        return " ".join(["ok", *self.pose])


class Line(StreamRequestHandler):
    server: Controller

    def handle(self) -> None:
        for line in self.rfile:
            self.wfile.write(f"{self.server.answer(*line.decode().split())}\n".encode())


def main() -> None:
    Thread(target=Controller(8700).serve_forever, daemon=True).start()
    camera = zmq.Context().socket(zmq.PUB)
    camera.bind("tcp://127.0.0.1:8601")
    grey = wire.Image.of(np.full((64, 64, 3), 128, np.uint8))
    while True:
        camera.send(wire.encode(wire.Frames(time.monotonic(), {"base": grey})))
        time.sleep(1 / 30)


if __name__ == "__main__":
    main()
