"""Kernels in one full-size expert evaluation, compiled for an H100: `make kernels`."""

import re

import policy
from tests.support import gpu_targets


def test_an_evaluation_has_at_most_150_kernels():
    batch, ops = gpu_targets.make_abstract_batch(policy.Plain()), gpu_targets.make_operations("9.0")
    entry = gpu_targets.compile_evaluation("9.0", ops, batch, [1]).as_text().split("ENTRY")[1]
    kernel_count = len(re.findall(r" (?:fusion|custom-call|copy)\(", entry))
    print(f"{kernel_count} kernels")
    assert 18 * 8 <= kernel_count <= 150
