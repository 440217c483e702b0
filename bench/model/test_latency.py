"""The full-size model with random weights on the CPU, from a request to its reply."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.variants import VARIANTS, make_variant_request
from policy import operations
from policy.layout import Sizes
from policy.pi05 import EXAMPLE_TOKEN_COUNT
from rtcore.config import PolicyConfig
from rtcore.local_policy import load_service

ROUNDS = 3
MEDIANS_S = {}


@pytest.fixture(scope="module")
def service():
    return load_service(PolicyConfig(device="cpu"), "plain", random_weights=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_request(benchmark, report, service, variant):
    request = make_variant_request(service, variant)
    service.compile([request.sampler])
    rounds = ROUNDS if variant in ("plain", "paint") else 1
    reply = benchmark.pedantic(service.answer, [request], rounds=rounds)
    median_s = MEDIANS_S[variant] = benchmark.stats["median"]
    ratio = median_s / MEDIANS_S.get("plain", np.nan)
    report("device", service.offer.runtime)
    report("over plain", round(ratio, 2))
    report("peak memory so far (MiB)", peak_mb := reply.extras["peak_memory_mb"])
    assert peak_mb <= 1024 * 9 or variant == "aac"
    assert variant != "paint" or ratio <= 1.25


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_the_matrix_product_floor(benchmark, report, dtype):
    """Only the products with weights, each on its own, and with weights that stay in the cache."""
    sizes, patches = Sizes(), 3 * 256
    vision, attention = sizes.vision_width, sizes.heads * sizes.head
    shapes = [
        (vision, 3 * vision),
        (vision, vision),
        (vision, sizes.vision_mlp),
        (sizes.vision_mlp, vision),
    ]
    work = [(sizes.vision_layers, patches, shape) for shape in shapes]
    for count, rows, width, mlp in (
        (
            sizes.layers - 1,
            patches + EXAMPLE_TOKEN_COUNT,
            sizes.language_width,
            sizes.language_mlp,
        ),
        (10 * sizes.layers, 50, sizes.expert_width, sizes.expert_mlp),
    ):
        shapes = (
            (width, attention + 2 * sizes.head),
            (attention, width),
            (width, 2 * mlp),
            (mlp, width),
        )
        work += [(count, rows, shape) for shape in shapes]
    operands = [
        (n, jnp.ones((rows, shape[0]), dtype), jnp.ones(shape, dtype)) for n, rows, shape in work
    ]
    product = jax.jit(operations.multiply)

    def multiply():
        for count, x, y in operands:
            for _ in range(count):
                result = product(x, y)
            result.block_until_ready()

    benchmark.pedantic(multiply, rounds=ROUNDS - 1)
    report(
        "plain request over this", round(MEDIANS_S.get("plain", np.nan) / benchmark.stats["min"], 2)
    )
