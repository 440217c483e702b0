"""bfloat16 against float32, at full size and depth. It needs 16 GiB of memory."""

import numpy as np

import policy
from policy.layout import Sizes
from policy.random_weights import load_random
from rtcore.config import PolicyConfig


def chunks(dtype):
    pi, rng = load_random(PolicyConfig(dtype=dtype), Sizes()), np.random.default_rng(0)
    images, noise = (
        rng.integers(256, size=(3, 224, 224, 3), dtype=np.uint8),
        rng.normal(size=(50, 32)),
    )
    observed = images, np.zeros(14), ""
    return {
        "plain": pi.infer(*observed, noise).actions,
        "paint": pi.infer(*observed, noise, policy.Paint(rng.uniform(-1, 1, (10, 14)))).actions,
        "other pictures": pi.infer(images // 2, *observed[1:], noise).actions,
    }


def test_the_error_of_bfloat16(benchmark, report):
    exact, rounded = chunks("float32"), benchmark.pedantic(chunks, ["bfloat16"])

    def rms(x):
        return round(float(np.sqrt(np.mean(np.square(x)))), 4)

    report("size of the actions, rms", rms(exact["plain"]))
    report("change from other pictures, rms", rms(exact["other pictures"] - exact["plain"]))
    for name in ("plain", "paint"):
        error = rounded[name] - exact[name]
        report(
            f"{name}: error, rms and largest", (rms(error), round(float(np.abs(error).max()), 4))
        )
        assert rms(error) < 0.024  # three times openpi's own at a depth of three layers
