"""The loop between the policy and moving arms: observe, ask, wait, commit."""

from collections.abc import Callable

from rtcore import records, wire
from rtcore.config import Config
from rtcore.exchange import Exchange
from rtcore.link.client import Link
from rtcore.motion.controller import POLL_S, Controller
from rtcore.motion.tracking import policy_tracker
from rtcore.plan import Plan
from rtcore.robot import Cameras
from rtcore.strategy.composition import Strategy


class Rollout:
    def __init__(
        self,
        config: Config,
        controller: Controller,
        cameras: Cameras,
        link: Link,
        offer: wire.Offer,
        record: Callable[[records.Record], None],
        shadow: bool,
    ) -> None:
        """With `shadow`, chunks are asked for and judged, but never played."""
        self.plan: Plan | None = None  # the last that was played
        self._tracker, self._shadow = policy_tracker(config.control), shadow
        task = offer.tasks.index(config.run.task) if offer.tasks else None
        strategy = Strategy(config, controller.robot.joints, controller.robot.hand_poses)
        self.exchange = Exchange(config, strategy, offer, self.play, record, task, is_shadow=shadow)
        self._controller, self._cameras, self._link = controller, cameras, link
        self._max_age_s = config.cameras.max_age_s

    def play(self, plan: Plan) -> int:
        self.plan = plan
        return 0 if self._shadow else self._controller.play(plan, self._tracker)

    def step(self, until_s: float) -> None:
        """Do what is due, then wait for a reply: until the next row or `until_s` at the latest."""
        controller, clock, exchange = self._controller, self._controller.clock, self.exchange
        controller.poll()
        now, view = clock.now(), self._cameras.view()
        age_s = now - min(view.time_s, float(controller.tick["feedback_time_s"]))
        if query := exchange.due(now, controller.at_rest, min(age_s, self._max_age_s)):
            state = controller.measured_at(query.time_s)
            self._link.send(exchange.request(query, state, view.pictures()))

        wake_s = min(now + POLL_S, exchange.schedule.wake_s(now), until_s)
        match self._link.receive(max(wake_s - clock.now(), 1e-6)):
            case wire.Reply() as reply:
                exchange.on_reply(reply, clock.now())
            case wire.Error() as error:
                exchange.on_error(error, clock.now())
                clock.sleep(POLL_S)  # an error comes at once, and would come again
        exchange.check_deadlines(clock.now())
