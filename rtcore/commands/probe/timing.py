"""Times the policy on a made-up observation."""

import logging
import time
from argparse import Namespace

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from rtcore import wire
from rtcore.commands.asking import joints_of, loaded, served
from rtcore.commands.output import show
from rtcore.commands.probe.inputs import Inputs, inspect
from rtcore.commands.probe.observation import observe
from rtcore.config import Config
from rtcore.episode.summary import Spread
from rtcore.exchange import make_request
from rtcore.link.client import Answer, Ask, reply_to
from rtcore.link.handshake import require_fit
from rtcore.strategy.sampling import examples
from rtcore.strategy.schedules import Async, make_schedule

log = logging.getLogger(__name__)

IMAGE_SHAPE = (480, 640, 3)
STAGES = ("prepare", "vision", "language", "expert")


class Report(Struct):
    strategy: str
    first_call_ms: float
    latency_ms: Spread
    stages_ms: dict[str, float]  # medians. Empty if the server does not time its stages
    kernels: str | None
    peak_memory_mb: float | None  # of the process that holds the model, if it says
    evaluations: int | None
    delay_rows: int  # d
    execute_rows: int  # s
    horizon: int  # H
    feasible: bool  # d <= s <= H - d unless the strategy stops to ask, and within the timeout
    model: wire.Model
    inputs: Inputs | None = None  # unless the server cannot tell

    def in_words(self) -> dict[str, object]:
        figures = {name: value for name, value in asdict(self).items() if name != "inputs"}
        return figures | (self.inputs.in_words() if self.inputs else {})


def main(config: Config, args: Namespace) -> int:
    if args.random_weights:
        offer, answer = loaded(config, random_weights=True)

        def delayed(request: wire.Request) -> Answer:
            time.sleep(config.policy.extra_delay_ms / 1e3)
            return answer(request)

        show(_measure(config, offer, delayed, args.requests), args.json)
        return 0
    observation = observe(config, args.episode)
    with served(config) as (offer, ask):
        require_fit(config, joints_of(config, offer), offer, physical=False)
        report = _measure(config, offer, ask, args.requests)
        report.inputs = inspect(config, offer, ask, observation)
    show(report if args.json else report.in_words(), args.json)
    return 0


def _measure(config: Config, offer: wire.Offer, ask: Ask, requests: int) -> Report:
    schedule, sampler, pose = make_schedule(config), examples(config)[-1], config.robot.start_pose
    pixels = np.random.default_rng(0).integers(256, size=IMAGE_SHAPE, dtype=np.uint8)
    pictures = dict.fromkeys(offer.cameras or config.cameras.names, pixels)
    seconds, extras = [], []
    for number in range(1 + requests):
        began = time.perf_counter()
        reply = reply_to(make_request(config, offer.model, number, pose, pictures, sampler), ask)
        seconds.append(time.perf_counter() - began)
        extras.append(reply.extras)
        log.info("request %d of %d: %.1f ms", number + 1, 1 + requests, 1e3 * seconds[-1])
    d = schedule.delay_rows(max(seconds[1:]))
    s = config.strategy.execute_rows if type(schedule) is Async else schedule.due_row(d)
    postponed = type(schedule) is Async and d > s
    return Report(
        strategy=config.strategy.name,
        first_call_ms=round(1e3 * seconds[0], 1),
        latency_ms=Spread.of(seconds[1:], 1e3),
        stages_ms=_split_latency(seconds[1:], extras[1:]),
        kernels=offer.kernels,
        peak_memory_mb=reply.extras.get("peak_memory_mb"),
        evaluations=round(reply.extras.get("evaluations", 0)) or None,
        delay_rows=d,
        execute_rows=s,
        horizon=config.policy.horizon,
        feasible=not (postponed or schedule.infeasibility(max(seconds[1:]))),
        model=offer.model,
    )


def _split_latency(latencies_s: list[float], extras: list[dict[str, float]]) -> dict[str, float]:
    """Return each stage's median time. `other` is transport, dispatch and device transfers."""
    if not all(f"{stage}_ms" in reported for reported in extras for stage in STAGES):
        return {}
    stages_ms = np.array([[reported[f"{stage}_ms"] for stage in STAGES] for reported in extras])
    other_ms = 1e3 * np.array(latencies_s) - stages_ms.sum(axis=1)
    medians_ms = np.median(np.column_stack([stages_ms, other_ms]), axis=0).round(2).tolist()
    return dict(zip((*STAGES, "other"), medians_ms, strict=True))
