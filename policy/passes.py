"""The stages of a request: images, the observation prefix, and denoising."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from policy import network, staged, weights
from policy.noise import Correlation
from policy.operations import CLOCK_PERIOD_US, Operations
from policy.parameters import Parameters
from policy.samplers import Flow, Noted, Sampler
from policy.stages import Place

# Calls a stage function, whose first argument is static: directly, or compiled on its own.
type CallStage = Callable[..., Any]


class PrefixOptions(NamedTuple):
    head_size: int
    prompt_slots: int
    ops: Operations


class SamplingOptions(NamedTuple):
    sampler: type[Sampler]
    steps: int
    joint_count: int
    ops: Operations


class Observation(NamedTuple):
    images: Any  # [cameras, size, size, 3]
    prompt: Any  # rows of the embedding table, padded on the right
    prompt_length: Any
    place: Place | None  # for a staged model


class Prefix(NamedTuple):
    cache: network.Cache
    heads: staged.Heads | None
    clock_readings: list[Any]  # at the start, after the images, and at the end


class SamplingInputs(NamedTuple):
    noise: Any  # white, [candidates, horizon, width]
    condition: Any
    guidance: float | None  # None for 1, which takes no unlabelled evaluation


class Denoiser(NamedTuple):
    """The part of `Parameters` that denoising reads."""

    expert: weights.Expert
    modulations: network.Modulation
    correlation: Correlation | None


class Outputs(NamedTuple):
    """For each request of a batch, and the time at which all were ready."""

    sampled: list[Any]  # `Noted`, with NumPy arrays once it is on the host
    heads: list[Any]  # `staged.Heads` or None, likewise
    clock_readings: list[list[Any]]
    end_time_us: Any

    def get_stage_ms(self) -> dict[str, float]:
        """Return the time of each stage, summed over the batch."""
        # The requests that pad a batch may repeat the last one's readings.
        readings = list(dict.fromkeys(tuple(map(int, row)) for row in self.clock_readings))
        durations_us = {
            "vision": [middle - start for start, middle, _ in readings],
            "language": [end - middle for _, middle, end in readings],
            "expert": [int(self.end_time_us) - readings[-1][-1]],
        }
        return {name: sum(us) % CLOCK_PERIOD_US / 1e3 for name, us in durations_us.items()}


def encode_observation(
    call: CallStage, options: PrefixOptions, parameters: Parameters, observation: Observation
) -> Prefix:
    images, start_us = options.ops.read_clock(observation.images)
    tokens, vision_us = options.ops.read_clock(
        call(_encode_images, options, parameters.vision, images)
    )
    encoded = call(
        _encode_prefix, options, parameters.language, parameters.staging, tokens, *observation[1:]
    )
    (cache, heads), end_us = options.ops.read_clock(encoded)
    return Prefix(cache, heads, [start_us, vision_us, end_us])


def denoise_batch(
    call: CallStage,
    options: SamplingOptions,
    parameters: Parameters,
    prefixes: Sequence[Prefix],
    inputs: Sequence[SamplingInputs],
) -> Outputs:
    denoiser = Denoiser(parameters.expert, parameters.modulations, parameters.correlation)
    caches, heads, readings = map(list, zip(*prefixes, strict=True))
    sampled, end_us = options.ops.read_clock(call(_sample, options, denoiser, caches, inputs))
    return Outputs(sampled, heads, readings, end_us)


def map_stacked[T](function: Callable[..., T], transform: Any, *batches: Sequence[Any]) -> list[T]:
    """Apply `function` to each request, as one `transform(function)` call on stacked arrays."""
    if len(batches[0]) == 1:  # under vmap, a sampler's `cond` would take both of its branches
        return list(map(function, *batches))
    stacked = transform(function)(*(jax.tree.map(_stack, *batch) for batch in batches))
    return [jax.tree.map(lambda part, i=i: part[i], stacked) for i in range(len(batches[0]))]


def _stack(*parts: Array) -> Array:
    return jnp.stack(parts)


def _encode_images(options: PrefixOptions, vision: weights.Vision, images: Array) -> Array:
    return network.encode_images(vision, images, options.ops)


def _encode_prefix(
    options: PrefixOptions,
    language: weights.Language,
    staging: weights.Staging | None,
    image_tokens: Array,
    prompt: Array,
    prompt_length: Array,
    place: Place | None,
) -> tuple[network.Cache, staged.Heads | None]:
    """The cache has one shape for any padding of `prompt`, so that a sampler compiles once."""
    head_size, slot_count, ops = options
    if staging is not None and place is not None:
        return staged.encode_prefix(language, staging, image_tokens, prompt, place, head_size, ops)
    cache = network.encode_prefix(language, image_tokens, prompt, prompt_length, head_size, ops)
    pad = partial(jnp.pad, pad_width=((0, slot_count - len(prompt)), (0, 0)))
    keys, values = jax.tree.map(pad, (cache.keys, cache.values))
    return network.Cache(keys, values, cache.length), None


def _sample(
    options: SamplingOptions,
    denoiser: Denoiser,
    caches: list[network.Cache],
    batch: Sequence[SamplingInputs],
) -> list[Noted]:
    correlation = denoiser.correlation

    def sample_candidates(cache: network.Cache, inputs: SamplingInputs) -> Noted:
        evaluate = partial(_evaluate_guided, options, denoiser, cache, inputs.guidance)
        flow = Flow(evaluate, options.steps, options.joint_count, correlation)
        noise = inputs.noise if correlation is None else jax.vmap(correlation.colour)(inputs.noise)
        sampled = jax.vmap(lambda z: options.sampler.sample(flow, z, inputs.condition))(noise)
        return sampled if isinstance(sampled, tuple) else (sampled, {})

    return map_stacked(sample_candidates, jax.vmap, caches, batch)


def _evaluate_guided(
    options: SamplingOptions,
    denoiser: Denoiser,
    cache: network.Cache,
    guidance: float | None,
    x: Array,
    t: Array,
) -> tuple[Array, Array]:
    index = jnp.round(t * options.steps).astype(jnp.int32)
    evaluate = partial(_evaluate, options.ops, denoiser.expert, cache, x, denoiser.modulations)
    if guidance is None:
        return evaluate(cache.length, index)
    is_unlabelled = jnp.arange(2)  # the label is the prefix's last token
    (labelled, unlabelled), attention = jax.vmap(evaluate)(
        cache.length - is_unlabelled, index + is_unlabelled * (options.steps + 1)
    )
    return unlabelled + guidance * (labelled - unlabelled), attention[0]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate(ops: Operations, *arguments: Any) -> tuple[Array, Array]:
    """`network.evaluate`. Where a sampler differentiates it, the portable operations run."""
    return partial(network.evaluate, ops=ops)(*arguments)


@partial(_evaluate.defjvp, symbolic_zeros=True)
def _differentiate(ops: Operations, primals: Any, tangents: Any) -> Any:
    expert, cache, x, *rest = primals
    return jax.jvp(lambda x: network.evaluate(expert, cache, x, *rest), [x], [tangents[2]])
