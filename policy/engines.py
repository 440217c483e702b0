"""Compiles and runs a batch of requests: stage by stage, or as one fused program."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from policy import device, passes
from policy.operations import PORTABLE, Operations
from policy.packing import Layout, pack_tree, unpack_tree
from policy.parameters import Parameters
from policy.samplers import Sampler
from policy.stages import Place

PROMPT_BUCKETS = (48, 64, 80, 96, 128, 160)  # prompts are padded to these, and to the last slot


class Request(NamedTuple):
    images: Any
    tokens: list[int]
    place: Place | None
    inputs: passes.SamplingInputs

    @property
    def signature(self) -> tuple[Any, ...]:
        """All of it that a compiled program depends on, except the prompt's length."""
        leaves, structure = jax.tree.flatten((self.images, self.place, self.inputs))
        return structure, *map(np.shape, leaves)


class Batch(NamedTuple):
    """Requests with one signature, and the model that answers them."""

    requests: Sequence[Request]
    parameters: Parameters
    sampler: type[Sampler]
    steps: int
    joint_count: int
    head_size: int
    prompt_slots: int

    def get_options(self, ops: Operations) -> tuple[passes.PrefixOptions, passes.SamplingOptions]:
        return (
            passes.PrefixOptions(self.head_size, self.prompt_slots, ops),
            passes.SamplingOptions(self.sampler, self.steps, self.joint_count, ops),
        )

    def embed_prompts(self, buckets: Sequence[int] = ()) -> list[passes.Observation]:
        """Pad each prompt to the first of `buckets` that holds it, or else to all slots."""
        observations = []
        for images, tokens, place, _ in self.requests:
            lengths = [n for n in buckets if len(tokens) <= n < self.prompt_slots]
            padding = 0 if place else min(lengths, default=self.prompt_slots) - len(tokens)
            prompt = self.parameters.embedding[tokens + [0] * padding]
            observations.append(passes.Observation(images, prompt, np.int32(len(tokens)), place))
        return observations

    @property
    def padded_size(self) -> int:
        return len(_pad_batch(list(self.requests)))


class Engine:
    """The portable engine. Each stage compiles apart, the prefix once for each prompt bucket."""

    kernels: ClassVar[str] = "portable"

    def run(self, batch: Batch) -> tuple[passes.Outputs, str]:
        """Return the outputs on the host, and the name of the kernels that computed them."""
        return jax.device_get(_run_stages(_call_compiled, batch)), Engine.kernels

    def compile(self, batch: Batch) -> None:
        """Leave nothing to compile for batches with this signature, whatever their prompts."""
        _run_stages(_compile_stage, batch)
        if (first := batch.requests[0]).place is None:
            options = batch.get_options(PORTABLE)[0]
            lengths = [min(n, batch.prompt_slots) for n in (*PROMPT_BUCKETS, batch.prompt_slots)]
            prompts = batch._replace(requests=[first._replace(tokens=[0] * n) for n in lengths])
            for observation in prompts.embed_prompts(PROMPT_BUCKETS):
                passes.encode_observation(_compile_stage, options, batch.parameters, observation)


@dataclass(frozen=True)
class FusedEngine(Engine):
    """One compiled call, one CUDA graph and one transfer each way, for any prompt length."""

    ops: Operations
    kernels: ClassVar[str] = "fused"

    def run(self, batch: Batch) -> tuple[passes.Outputs, str]:
        words, layout = device.jit_function(run_packed, is_single_graph=True)(
            *self.pack_arguments(batch)
        )
        return unpack_tree(np.asarray(words), layout), self.kernels

    def compile(self, batch: Batch) -> None:
        self.run(batch)

    def pack_arguments(self, batch: Batch) -> tuple[Any, ...]:
        """Return the arguments of `run_packed`."""
        inputs = [request.inputs for request in batch.requests]
        packed = pack_tree((_pad_batch(batch.embed_prompts()), _pad_batch(inputs)), np)
        on_device = batch.parameters._replace(embedding=None)  # type: ignore[arg-type]
        return batch.get_options(self.ops), on_device, *packed


def run_packed(
    options: tuple[passes.PrefixOptions, passes.SamplingOptions],
    parameters: Parameters,
    words: Array,
    layout: Layout,
) -> tuple[Array, Layout]:
    observations, inputs = unpack_tree(words, layout)
    encode = partial(passes.encode_observation, operator.call, options[0], parameters)
    prefixes = passes.map_stacked(encode, lambda f: partial(jax.lax.map, f), observations)
    return pack_tree(
        passes.denoise_batch(operator.call, options[1], parameters, prefixes, inputs), jnp
    )


def _run_stages(call: passes.CallStage, batch: Batch) -> passes.Outputs:
    prefix_options, sampling_options = batch.get_options(PORTABLE)
    encode = partial(passes.encode_observation, call, prefix_options, batch.parameters)
    prefixes = _pad_batch(list(map(encode, batch.embed_prompts(PROMPT_BUCKETS))))
    inputs = _pad_batch([request.inputs for request in batch.requests])
    return passes.denoise_batch(call, sampling_options, batch.parameters, prefixes, inputs)


def _pad_batch[T](items: list[T]) -> list[T]:
    """Repeat the last item up to a power of two, so that few batch sizes are compiled."""
    return items + items[-1:] * ((1 << (len(items) - 1).bit_length()) - len(items))


def _call_compiled(stage: Callable[..., Any], *arguments: Any) -> Any:
    return device.jit_function(stage)(*arguments)


def _compile_stage(stage: Callable[..., Any], *arguments: Any) -> Any:
    """Return zeros in place of the result, since a CPU takes many seconds to run a stage."""
    if not device.is_cpu_backend():  # the first run also records the CUDA graph
        return _call_compiled(stage, *arguments)
    result = device.jit_function(stage).lower(*arguments).compile().out_info
    return jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), result)
