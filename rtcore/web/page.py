"""Talks to each open page. A page asks for every frame, so a slow one only gets fewer."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from threading import Event

import msgspec
import numpy as np
from msgspec import Struct, field
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed

from rtcore.daemon.feed import Thumbnail
from rtcore.decode_limits import check_json_limits
from rtcore.figure import Figures
from rtcore.motion.upkeep import WARNING_MARGIN_C
from rtcore.recording.trace import Trace, rows_between
from rtcore.terminal import on_signals
from rtcore.web.charts import Chart, Charts
from rtcore.web.gate import Gate
from rtcore.web.moment import FUTURE_S, PAST_S, Source, Status, Wish
from rtcore.web.scene import Scene

log = logging.getLogger(__name__)

ORDERS_AT_ONCE = 64  # an order can take seconds, and a stop must not queue behind others
MOVES, OLDEST_VIEW_S = ("start", "home", "reset"), 5.0


class Look(Struct, tag="look"):
    wish: Wish


class Order(Struct, tag="order"):
    order: str
    argument: dict[str, str] | None = None
    stamp: float = -math.inf  # of the frame that the operator was looking at


class Outcome(Struct, tag="outcome"):
    order: str
    failure: str | None


class Motor(Struct):
    joint: str
    celsius: float | None
    warm: bool


class Frame(Struct, tag="frame"):
    status: Status
    drawn: bool  # whether the scene shows the robot
    pictures: list[Thumbnail]
    now: float  # on the charts' axis
    span: tuple[float, float]
    charts: list[Chart] = []
    seams: list[float] = []
    motors: list[Motor] = []
    stamp: float = field(default_factory=time.monotonic)


class Page:
    def __init__(
        self, source: Source, figures: Mapping[str, Figures], port: int,
        downloads: dict[str, Callable[[], bytes]] | None = None,
    ) -> None:  # fmt: skip
        self._source, self._stops = source, 0
        self._drawing, self._ordering = ThreadPoolExecutor(1), ThreadPoolExecutor(ORDERS_AT_ONCE)
        self._gate = Gate(port, self._talk, downloads or {})
        self._scene, self.url = Scene(self._gate.viser, figures), self._gate.url

    def serve(self) -> None:
        """Until a signal."""
        ended = Event()
        on_signals(lambda _: ended.set())
        log.info("open %s", self.url)
        with closing(self):
            ended.wait()

    def close(self) -> None:
        self._gate.close()
        for pool in (self._drawing, self._ordering):
            pool.shutdown(wait=False, cancel_futures=True)

    async def _talk(self, connection: ServerConnection) -> None:
        async def answer(message: Look | Order) -> None:
            reply: Frame | Outcome
            if isinstance(message, Look):
                reply = await _run(self._drawing, self._frame, message.wish)
            else:
                reply = Outcome(message.order, await self._obey(message))
            with suppress(ConnectionClosed):
                await connection.send(msgspec.json.encode(reply), text=True)

        async with asyncio.TaskGroup() as tasks:
            try:
                async for data in connection:
                    check_json_limits(data)
                    tasks.create_task(answer(msgspec.json.decode(data, type=Look | Order)))
            except ValueError as error:
                await connection.close(1007, str(error)[:60])
            except ConnectionClosed:
                pass

    async def _obey(self, order: Order) -> str | None:
        """Nothing moves on an order that was held up on its way here, or that a stop followed."""
        moves = order.order in MOVES
        if moves and time.monotonic() - order.stamp > OLDEST_VIEW_S:
            return "the page was out of date when this arrived"
        self._stops = stops = self._stops + (order.order == "stop")
        failure = await _run(self._ordering, self._source.obey, order.order, order.argument)
        if moves and not failure and self._stops > stops:  # which may have overtaken it
            return await _run(self._ordering, self._source.obey, "stop", None)
        return failure

    def _frame(self, wish: Wish) -> Frame:
        try:
            return self._drawn(wish)
        except Exception as error:  # it would close the socket, which Stop needs
            status = Status(mode=self._source.mode, state="unknown", stale=f"drawing: {error!r}")
            return Frame(status, False, [], 0, (-PAST_S, FUTURE_S))

    def _drawn(self, wish: Wish) -> Frame:
        moment = self._source.moment(wish)
        now = moment.time_s - moment.origin_s
        span = now - PAST_S, now + FUTURE_S
        frame = Frame(moment.status, self._scene.show(moment), moment.pictures, now, span)
        if trace := moment.trace:
            charts = Charts(trace, moment.origin_s)
            frame.charts = (
                [charts.timeline(), charts.latency()] if "strategy" in trace.config else []
            )
            frame.charts += [charts.difference(moment.answers)] if moment.answers else []
            frame.charts += [charts.jitter(), charts.limiter()]
            frame.charts += [charts.joint(wish.joint % len(trace.joints))]
            frame.seams, frame.motors = charts.seams(), _motors(trace, moment.time_s)
        return frame


async def _run[T](pool: ThreadPoolExecutor, work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(pool.submit(work, *arguments))


def _motors(trace: Trace, time_s: float) -> list[Motor]:
    """A reading that is more than a moment old is not given."""
    warm_c = trace.config["control"].get("lower_at_c", np.inf) - WARNING_MARGIN_C
    recent = rows_between(trace.ticks, time_s - 1, time_s)["temperature_c"]
    readings = recent[-1].tolist() if len(recent) else [0] * len(trace.joints)
    return [
        Motor(joint, celsius if celsius > 0 else None, celsius >= warm_c)
        for joint, celsius in zip(trace.joints, readings, strict=True)
    ]
