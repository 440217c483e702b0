"""The daemon's usual task: let the policy drive for an episode, and record it."""

import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rtcore import exchange, records, wire
from rtcore.clock import Clock
from rtcore.config import Config
from rtcore.daemon import preflight
from rtcore.daemon.feed import Feed
from rtcore.daemon.task import WaitCallback
from rtcore.episode.journal import Journal
from rtcore.episode.summary import Summary
from rtcore.episode.video import VideoEncoder
from rtcore.errors import Fault, Refused
from rtcore.finding import Finding
from rtcore.link.client import Link
from rtcore.link.handshake import handshake
from rtcore.motion.controller import Controller, Ticks
from rtcore.robot import Cameras, Robot
from rtcore.rollout import Rollout
from rtcore.strategy.composition import Strategy

log = logging.getLogger(__name__)

CAMERA_START_S = 10.0
# A preflight is delayed if it still waits for a connection, or measures, after this time.
CONNECT_GRACE_S, MEASURE_GRACE_S = 1.0, 5.0


class Setup(NamedTuple):
    """What an episode runs with. A blind one keeps its strategy from the operator."""

    config: Config
    blind: bool = False

    @property
    def label(self) -> str:
        return "blind" if self.blind else self.config.strategy.name

    def redact(self, text: str) -> str:
        strategy = self.config.strategy
        names = map(re.escape, (strategy.name, strategy.recipe.sampler, strategy.recipe.schedule))
        return re.sub(rf"\b({'|'.join(names)})\b", "(hidden)", text) if self.blind else text


class PolicyTask:
    """An episode lasts exactly `seconds`, or else until success or `run.max_seconds`."""

    def __init__(
        self,
        config: Config,
        robot: Robot,
        cameras: Cameras,
        link: Link,
        clock: Clock,
        seconds: float | None = None,
        shadow: bool = False,
    ) -> None:
        self.robot, self.clock = robot, clock
        self.prepare(Setup(config))
        self.setup = self._checked = self.upcoming  # of the latest episode, and of the preflight
        self.feed = Feed(len(robot.joints))
        self.travels = not shadow
        self.cameras, self._link, self._seconds = cameras, link, seconds
        self._offer: wire.Offer | None = None
        self._journal: Journal | None = None
        self._video: VideoEncoder | None = None  # while the episode's file is open
        self.rollout: Rollout | None = None
        self.performing = False
        self.episode_paths: dict[str, Path] = {}  # of all that it has begun, by file name

    def prepare(self, setup: Setup) -> None:
        """For the episodes to come."""
        Strategy(setup.config, self.robot.joints, self.robot.hand_poses)  # may be refused
        self.upcoming = setup

    def check(self, on_wait: WaitCallback) -> Iterator[Finding]:
        setup = self._checked = self.upcoming
        for found in self._findings(setup.config, on_wait):
            telling = setup.blind and found.subject == "delay" and found.level == "ok"
            detail = "short enough" if telling else setup.redact(found.detail)
            yield Finding(found.level, found.subject, detail, found.remedy)

    def _findings(self, config: Config, on_wait: WaitCallback) -> Iterator[Finding]:
        offer, view = None, None
        server = f"the policy server at {config.policy.endpoint}"
        cameras = "the cameras"
        if not config.cameras.devices:
            cameras = f"the simulator at {config.cameras.endpoint}"
        on_server = partial(on_wait, server, CONNECT_GRACE_S)
        on_cameras = partial(on_wait, cameras, CONNECT_GRACE_S)
        on_rates = partial(on_wait, "the cameras' frame rates", MEASURE_GRACE_S)
        on_trial = partial(on_wait, f"a trial request to {server}", MEASURE_GRACE_S)
        yield preflight.check_disk(config)
        try:
            offer = self._offer = handshake(config, self.robot, self._link, on_server)
            yield preflight.check_offer(config, offer)
        except Refused as refusal:
            remedy = "use a server that fits this file, as `rtcore serve` with it does"
            yield Finding("failed", "policy", str(refusal), remedy)
        try:
            wait_s = config.run.wait_seconds  # a simulator may be started later
            if self.robot.physical or config.cameras.devices or not offer:
                wait_s = min(wait_s, CAMERA_START_S)
            preflight.await_cameras(self.cameras, self.clock, wait_s, on_cameras)
            yield from preflight.check_frame_rates(
                config.cameras, self.cameras, self.clock, on_rates
            )
            # The trial request's delay includes the age of this view, so it is taken last.
            view = preflight.await_cameras(self.cameras, self.clock, wait_s, on_cameras)
            yield Finding("ok", "cameras", f"{1e3 * (self.clock.now() - view.time_s):.0f} ms old")
        except Refused as refusal:
            yield Finding("failed", "cameras", str(refusal), "check them and cameras.devices")
        if offer and view:
            yield from preflight.try_policy(
                config, self.robot, offer.model, view, self._link, self.clock, on_trial
            )

    def begin(self) -> None:
        self.end()
        assert self._offer, "the preflight comes first"
        (config, blind), joints = self._checked, self.robot.joints
        self._journal = Journal(config, joints, self._offer, self.clock.now(), blind=blind)
        self.episode_paths[self._journal.path.name] = self._journal.path
        self.feed.forget_records()
        self.setup = self._checked
        exchange.log.disabled = blind  # only some strategies have underruns
        self._video = VideoEncoder(config.cameras.rate_hz, self._record)
        self.cameras.listener = self._video.add
        self.rollout, self._left_s = None, self._seconds or config.run.max_seconds

    def perform(self, controller: Controller) -> None:
        assert self._journal and self._offer, "`begin` comes first"
        config, clock, tally = self.setup.config, self.clock, self._journal.tally
        # Not in `begin`: only now are the arms at the start pose, clear of the objects.
        if not self.rollout and (reset_scene := self.cameras.view().reset_scene):
            reset_scene(config.run.task, config.run.seed, controller.sleep)
        rollout = self.rollout = self.rollout or Rollout(
            config,
            controller,
            self.cameras,
            self._link,
            self._offer,
            self._record,
            not self.travels,
        )
        log.info("running %s: %s", self.setup.label, config.run.prompt)
        controller.drain()
        end_s, self.performing = clock.now() + self._left_s, True
        try:
            while clock.now() < end_s and (self._seconds or not tally.success):
                rollout.step(end_s)
                self._journal.update_success(self.cameras.view().success, clock.now())
            controller.poll()
            rollout.exchange.check_answered()
        except Fault as fault:
            fault.args = (self.setup.redact(str(fault)),)
            raise
        finally:
            self._left_s, self.performing = end_s - clock.now(), False
            tally.unrecorded = controller.executor.dropped_ticks
            self._journal.pause()
            rollout.exchange.pause(clock.now())
        outcome = {True: "success", False: "failure", None: "unknown"}[tally.success]
        log.info("outcome: %s", outcome)
        self.on_event("finished", outcome)

    def on_ticks(self, ticks: Ticks) -> None:
        self.feed.add(ticks)
        if self._journal:
            self._journal.add_ticks(ticks, driven=self.performing)

    def on_event(self, name: str, detail: str) -> None:
        self._record(records.Event(self.clock.now(), str(name), detail))

    def poll(self) -> None:
        if self._journal and self._video:
            self._journal.check()
            self._video.check()

    def end(self) -> None:
        if self._journal and self._video:
            self.cameras.listener = None
            self._video.close()
            self._video = None
            try:
                self._journal.close()
            except Fault as fault:
                log.error("%s", fault)
                self.on_event("fault", str(fault))

    @property
    def episode(self) -> Path | None:
        return self._journal.path if self._journal else None

    @property
    def success(self) -> bool | None:
        return self._journal.tally.success if self._journal else None

    def summary(self) -> Summary | None:
        """Of the latest episode."""
        return self._journal.summary() if self._journal else None

    def _record(self, record: records.Record) -> None:
        if not (self.setup.blind or isinstance(record, records.Video)):
            self.feed.add(record)
        if self._journal:
            self._journal.add(record)
