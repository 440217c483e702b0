"""A Pi05 in this process. JAX is imported only when one is loaded."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from rtcore.config import Config, PolicyConfig
from rtcore.strategy.sampling import examples
from rtcore.wire import Sampling

if TYPE_CHECKING:
    from policy.service import Service

log = logging.getLogger(__name__)


def ready_service(
    config: Config,
    random_weights: bool = False,
    kinds: Callable[[Config], list[Sampling]] = examples,
) -> "Service":
    """With those kinds of request compiled: by default, all that the strategy asks for."""
    if random_weights:
        from policy import device, layout

        device.refuse_fallback(layout.Sizes(), config.policy.device)
    requests = list_request_kinds(config, kinds)
    sampler, batch_size = config.strategy.recipe.sampler, config.behavior.environments
    service = load_service(config.policy, sampler, random_weights, requests, batch_size)
    log.info("compiling")
    service.compile(requests, batch_size)
    return service


def list_request_kinds(
    config: Config, kinds: Callable[[Config], list[Sampling]] = examples
) -> list[Sampling]:
    """Their prefixes have one joint, as the policy may serve a robot that `config` lacks."""
    return kinds(replace(config, robot=replace(config.robot, start_pose=(0.0,))))


def load_service(
    config: PolicyConfig,
    sampler: str,
    random_weights: bool = False,
    kinds: Sequence[Sampling] = (Sampling(),),
    batch_size: int = 1,
) -> "Service":
    """On a GPU, the fused kernels are checked for up to `batch_size` requests of `kinds`."""
    from policy import device, layout
    from policy.kernel_selection import Workload
    from policy.loading import load_configured
    from policy.random_weights import load_random
    from policy.service import Service

    device.select(config.device)
    device.keep_compilations()
    workload = Workload(sampler, tuple(kinds), batch_size)
    if random_weights:
        log.info("building a full-size model with random weights")
        return Service(load_random(config, layout.Sizes(), workload), config, sampler)
    log.info("loading %s", config.checkpoint or "the shipped policy")
    return Service(load_configured(config, workload), config, sampler)


def shared_service(config: Config) -> "Service":
    """Loaded once for a row of a study's trials, which simulate `policy.extra_delay_ms`."""
    served = msgspec.json.encode(replace(config.policy, extra_delay_ms=0))
    sampler = config.strategy.recipe.sampler
    return _last_service(served, sampler if ":" in sampler else "plain")


@lru_cache(1)
def _last_service(served: bytes, sampler: str) -> "Service":
    return load_service(msgspec.json.decode(served, type=PolicyConfig), sampler)
