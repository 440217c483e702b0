"""The full-size model through XLA's GPU compiler and `ptxas`, without a GPU: `make kernels`."""

import re

import numpy as np
import pytest

import policy
from tests.support import gpu_targets


@pytest.mark.parametrize("capability", gpu_targets.SHARED_MEMORY_BYTES)
def test_every_tile_compiles_within_the_shared_memory(capability):
    batch = gpu_targets.make_abstract_batch(policy.Plain(), layer_count=2)
    ops = gpu_targets.make_operations(capability)
    request = gpu_targets.compile_request(capability, batch)
    candidates = gpu_targets.compile_evaluation(capability, ops, batch, [4, 20])
    assert "attend_patches" in request.as_text()
    assert "attend_chunk" in candidates.as_text()


def test_the_compiler_rejects_tiles_that_exceed_the_shared_memory():
    batch = gpu_targets.make_abstract_batch(policy.Plain(), layer_count=1)
    with pytest.raises(RuntimeError, match="Shared memory size limit exceeded"):
        gpu_targets.compile_evaluation("8.6", gpu_targets.make_operations("9.0"), batch, [1])


def test_a_paint_request_is_one_graph_with_one_buffer_each_way(tmp_path):
    batch = gpu_targets.make_abstract_batch(policy.Paint(np.zeros((5, 14))), layer_count=2)
    compiled = gpu_targets.compile_request("9.0", batch, xla_dump_to=str(tmp_path))
    (thunks,) = (path.read_text() for path in tmp_path.glob("*after_thunk_passes.txt"))
    assert re.findall(r"^\d+: (\w+)", thunks, re.MULTILINE) == ["kCommandBuffer"]
    assert compiled.as_text().count('name = "attend_chunk"') == 3 * 2  # 3 loops of 2 layers
    assert compiled.out_tree.num_leaves == 1
