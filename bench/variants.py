"""The requests that the latency benchmarks send: three 640x480 cameras, for each strategy.

Nothing here imports the native module, since `bench.gpu` runs without a build.
"""

from typing import TYPE_CHECKING

import numpy as np

from rtcore import wire
from rtcore.config import Config
from rtcore.config_file import load_config
from rtcore.strategy.sampling import examples

if TYPE_CHECKING:
    from policy.service import Service

VARIANTS = {
    "plain": ["strategy.name=async"],
    "paint": ["strategy.name=paint"],
    "rtc": ["strategy.name=rtc"],
    "best of 4": ["strategy.name=async", "strategy.candidates=4"],
    "aac": ["strategy.name=aac"],
}
PIXELS = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)


def load_variant(name: str, *overrides: str) -> Config:
    return load_config("configs/sim.toml", [*VARIANTS[name], *overrides])


def make_variant_request(service: "Service", name: str) -> wire.Request:
    config, offer = load_variant(name), service.offer
    return wire.Request(
        number=0,
        model=offer.model.fingerprint,
        timeout_s=config.policy.timeout_s,
        seed=config.run.seed,
        prompt=config.run.prompt,
        state=list(config.robot.start_pose),
        images=dict.fromkeys(offer.cameras, wire.Image.of(PIXELS)),
        sampler=examples(config)[-1],
    )
