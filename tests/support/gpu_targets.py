"""Compiles the full-size model for a GPU that the machine does not have.

It needs JAX's CUDA plugin and `ptxas`, which `make kernels` installs, and TRITON_INTERPRET=0.
"""

from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

from policy import device, engines, layout, network, passes, weights
from policy.fused.operations import FusedOperations
from policy.fused.tiles import Tiles
from policy.parameters import Parameters

# The most shared memory that a block can request, from the CUDA programming guide.
SHARED_MEMORY_BYTES = {
    "8.0": 166_912,
    "8.6": 101_376,
    "8.9": 101_376,
    "9.0": 232_448,
    "12.0": 101_376,
}
TARGET_CONFIG = """
gpu_device_info {{
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 1536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared_memory}
  shared_memory_per_core: {shared_memory} core_count: 128 fpus_per_core: 128 clock_rate_ghz: 2
  cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 1000000000000 l2_cache_size: 50000000 device_memory_size: 24000000000
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
}}
platform_name: "CUDA" dnn_version_info {{ major: 9 minor: 12 }} runtime_version {{ major: 13 }}
device_description_str: "sm_{major}{minor}"
"""


def make_operations(capability):
    return FusedOperations(Tiles.for_device(tuple(map(int, capability.split(".")))))


def make_abstract_batch(sampler, layer_count=18):
    """Return one request at the published widths. The weights are shapes without values."""
    sizes, dtype = layout.Sizes(layers=layer_count, vision_layers=layer_count), jnp.bfloat16
    shapes = layout.shapes(sizes)

    def read(name):
        return jnp.zeros(shapes[name])

    def read_parameters():
        modulations = jax.vmap(network.modulate, (None, 0))(weights.timing(read), jnp.zeros(11))
        vision, language = weights.vision(read, dtype), weights.language(read, dtype)
        return Parameters(
            vision, None, language, None, weights.expert(read, dtype), modulations, None
        )

    with patch.object(jax, "default_backend", lambda: "gpu"):  # for the weights' layout
        parameters = jax.eval_shape(read_parameters)
    parameters = parameters._replace(embedding=np.zeros((1, sizes.language_width), dtype))
    condition = sampler.condition(lambda _: np.zeros((50, 32)))
    inputs = passes.SamplingInputs(np.zeros((1, 50, 32)), condition, None)
    request = engines.Request(np.zeros((3, 224, 224, 3), np.uint8), [0], None, inputs)
    return engines.Batch([request], parameters, type(sampler), 10, 14, sizes.head, 200)


def compile_for_gpu(capability, function, *arguments, **options):
    """XLA raises an error if a kernel needs more shared memory than that GPU has."""
    major, minor = capability.split(".")
    config = TARGET_CONFIG.format(
        shared_memory=SHARED_MEMORY_BYTES[capability],
        major=major,
        minor=minor,
        features="feature_extension: ACCELERATED_FEATURES" if int(major) >= 9 else "",
    )
    topology = topologies.get_topology_desc("gpu", "cuda", target_config=config, topology="1x1x1")
    sharding = jax.sharding.make_single_device_sharding(topology.devices[0])
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
    with patch.object(device, "get_compute_capability", lambda: (int(major), int(minor))):
        lowered = jax.jit(function).lower(*arguments)
    return lowered.compile(device.SINGLE_GRAPH_OPTIONS | options)


def compile_request(capability, batch, **options):
    stage_options, *arguments = engines.FusedEngine(make_operations(capability)).pack_arguments(
        batch
    )
    return compile_for_gpu(
        capability, lambda *x: engines.run_packed(stage_options, *x), *arguments, **options
    )


def compile_evaluation(capability, ops, batch, candidate_counts):
    """Compile one evaluation of the action expert for each of `candidate_counts`."""
    parameters, expert = batch.parameters, batch.parameters.expert
    keys, index = [np.zeros((968, 256), jnp.bfloat16)] * len(expert.layers), np.int32(0)

    def evaluate(expert, cache, modulations, index, chunks):
        def get_velocity(x):
            return network.evaluate(expert, cache, x, modulations, None, index, ops)[0]

        return list(map(jax.vmap(get_velocity), chunks))

    chunks = [np.zeros((count, 50, 32), np.float32) for count in candidate_counts]
    cache = network.Cache(keys, keys, index)
    return compile_for_gpu(
        capability, evaluate, expert, cache, parameters.modulations, index, chunks
    )
