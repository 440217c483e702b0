"""The host's share of a fused request: all but the compiled call, from bytes to bytes."""

from dataclasses import replace

import numpy as np
import pytest

from bench.variants import make_variant_request
from policy.engines import Engine, FusedEngine
from policy.layout import Sizes
from policy.operations import PORTABLE
from policy.packing import pack_tree, unpack_tree
from policy.prompt import sentencepiece
from policy.random_weights import load_random
from policy.service import Service
from rtcore import wire
from rtcore.config import PolicyConfig
from tests.policy.test_goldens import TINY

# The published model's images, prompts and chunks, with few weights between them.
SIZES = Sizes(vision_layers=1, layers=1, vocabulary=400, language_mlp=64)


class RecordedEngine(Engine):
    """Packs each request for the device, and unpacks the first request's outputs."""

    packed_outputs = None

    def run(self, batch):
        self.packed_outputs = self.packed_outputs or pack_tree(super().run(batch)[0], np)
        FusedEngine(PORTABLE).pack_arguments(batch)
        return unpack_tree(*self.packed_outputs), "fused"


@pytest.mark.parametrize("variant", ["plain", "paint"])
def test_the_hosts_share_of_a_request(benchmark, report, variant):
    pi = load_random(config := PolicyConfig(dtype="bfloat16"), SIZES)
    tokenizer = sentencepiece((TINY / "tokenizer.model").read_bytes(), SIZES.vocabulary)
    service = Service(replace(pi, engine=RecordedEngine(), tokenizer=tokenizer), config)
    data = wire.encode(make_variant_request(service, variant))

    def answer():
        reply = service.answer(wire.decode(data, wire.to_server))
        wire.encode(reply)
        return reply

    reply = benchmark.pedantic(answer, rounds=300, warmup_rounds=5)
    report("decoding, resizing and tokenizing (ms)", round(reply.extras["prepare_ms"], 2))
    report("all (ms)", median_ms := round(1e3 * benchmark.stats["median"], 2))
    assert median_ms <= 2
