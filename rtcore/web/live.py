"""A running daemon as the page's source. It is asked for news only while a browser asks."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from rtcore import records
from rtcore.control_socket import ask
from rtcore.daemon.feed import Watched
from rtcore.daemon.standby import is_standby_holding
from rtcore.episode.mark import read_mark
from rtcore.errors import ConfigError, Refused
from rtcore.lifecycle import State
from rtcore.recording.trace import QueryLog, Trace, join_tables, rows_between, tick_type
from rtcore.web.moment import AS_SENT, AS_TAKEN, PAST_S, Mode, Moment, Status, Wish

ARM_ORDERS = ("start", "pause", "home", "stop", "reset")  # not `release`, which drops the arms
STALE_S = 0.5
REMEDY = "Remove the cause, then press Reset to go on, or Home to park the arms."
STANDBY_WARNING = (
    "The standby holds the arms under torque. Keep clear of them. To park them: "
    "`rtcore run CONFIG --daemon`, then Home."
)


class WatchResponse(msgspec.Struct):
    """The fields of the daemon's response to `watch`."""

    state: State
    faults: list[str]
    commands: list[str]
    is_powered: bool
    watched: bytes
    waiting_for: str | None = None


class Live:
    mode: Mode = "live"

    def __init__(self, pid: int | None) -> None:
        self._pid = pid
        self._last = Moment(Status(mode="live", state="no daemon"))
        self._watched: Watched | None = None

    def obey(self, order: str, argument: object) -> str | None:
        if order not in (*ARM_ORDERS, "prompt", "mark"):
            return f"the page does not give the order {order!r}"
        try:
            failure = ask(order, argument, self._pid).get("error")
        except (Refused, ConfigError) as error:
            failure = error
        return str(failure) if failure else None

    def moment(self, wish: Wish) -> Moment:
        cursor = self._watched.news.cursor if self._watched else 0
        try:
            answer = ask("watch", {"cursor": cursor, "as_sent": wish.as_sent}, self._pid)
            if "error" in answer:
                raise Refused(f"this daemon runs no policy, or is too old: {answer['error']}")
        except (Refused, ConfigError) as error:
            self._watched = None
            return replace(self._last, status=self._describe_absence(str(error)))
        response = msgspec.convert(answer, WatchResponse)
        watched = msgspec.msgpack.decode(response.watched, type=Watched)
        if self._watched and self._watched.daemon != watched.daemon:
            self._watched = None
            return self.moment(wish)
        trace = self._extended(watched, response.state)
        status = _status(watched, response, trace)
        self._last = Moment(status, trace, watched.now_s, watched.now_s, watched.pictures)
        return self._last

    def _describe_absence(self, reason: str) -> Status:
        buses = self._last.trace.config["robot"]["buses"].values() if self._last.trace else None
        remedy = STANDBY_WARNING if is_standby_holding(buses) else ""
        return Status(mode="live", state="no daemon", stale=reason, remedy=remedy, orders=["stop"])

    def _extended(self, watched: Watched, state: State) -> Trace:
        before, self._watched = self._watched, watched
        kind, news, now_s = tick_type(len(watched.joints)), watched.news, watched.now_s
        if not before:
            self._ticks = np.zeros(0, kind)
        if not before or before.episode != watched.episode:
            self._log = QueryLog(watched.config, len(watched.joints))
            self._events: list[records.Event] = []
        for record in (*news.requests, *news.chunks):
            self._log.add(record)
        self._log.forget(now_s - 2 * PAST_S)
        unbroken = before and now_s - before.now_s < PAST_S
        self._events = self._events + news.events if unbroken else list(news.events)
        if not any(event.name in list(State) for event in self._events):  # it is no longer kept
            self._events.insert(0, records.Event(now_s - PAST_S, state))
        ticks = join_tables([self._ticks, np.frombuffer(news.ticks, kind)], kind)
        recent = rows_between(ticks, now_s - PAST_S, np.inf)
        self._ticks = recent if len(recent) else ticks[-1:]  # where the arms were last seen
        queries, plans = self._log.table(), dict(self._log.plans)
        return Trace(watched.config, watched.joints, self._ticks, queries, plans, self._events)


def _status(watched: Watched, response: WatchResponse, trace: Trace) -> Status:
    state, faults = response.state, response.faults
    age_s = watched.now_s - trace.ticks["time_s"].max(initial=-np.inf)
    stale = response.is_powered and STALE_S < age_s < np.inf
    orders = [order for order in (*ARM_ORDERS, "prompt") if order in response.commands]
    orders = [order for order in orders if faults or order != "reset"]
    orders += ["mark"] * bool(watched.episode)
    mark = None
    with suppress(OSError):  # the file is its owner's to move
        mark = read_mark(watched.episode) if watched.episode else None
    whose = AS_SENT if watched.as_sent else AS_TAKEN
    return Status(
        mode="live",
        state=state,
        stale=f"the daemon has passed on no tick for {age_s:.0f} s" if stale else None,
        faults=faults,
        remedy=REMEDY if "reset" in orders else "",
        waiting_for=response.waiting_for,
        orders=orders,
        prompt=watched.prompt,
        strategy=watched.config.get("strategy", {}).get("name", "blind"),
        episode=Path(watched.episode or "").name,
        success=watched.success,
        mark=mark,
        cameras=watched.camera_trouble or whose,
    )
