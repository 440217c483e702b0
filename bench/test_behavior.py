"""What the BEHAVIOR evaluator waits for between queries."""

import numpy as np
import pytest

from rtcore.config_file import load_config
from rtcore.websocket import codec
from tests.drivers.test_behavior_server import client, serving
from tests.support.behavior import observation, scripted_pilot

ROUNDS = 400  # one in 20 has a query, which the median leaves out


@pytest.fixture
def pilot(tmp_path):
    overrides = f"run.output_dir={tmp_path}", "behavior.port=0"
    made = scripted_pilot(load_config("configs/behavior.toml", overrides))
    yield made
    made.reset()


@pytest.mark.parametrize("rows", [1, 8])
def test_a_step_from_its_message_to_its_answer(benchmark, pilot, rows):
    data = codec.encode(observation(rows=rows, size=720))
    benchmark.pedantic(
        lambda: codec.encode({"action": pilot.act(codec.Message(data))}), rounds=ROUNDS
    )
    assert benchmark.stats["median"] < 1e-3


@pytest.mark.parametrize("size", [224, 720])
def test_a_step_over_the_websocket(benchmark, pilot, size):
    data = codec.encode(observation(size=size))
    with serving(pilot) as port, client(port) as socket:
        answer = benchmark.pedantic(lambda: socket.send(data) or socket.recv(), rounds=ROUNDS)
    assert np.isfinite(codec.Message(answer)["action"]).all()
