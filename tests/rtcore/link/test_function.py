import re
import subprocess
import sys

import numpy as np
import pytest

from rtcore import records, wire
from rtcore.behavior import open_pilot
from rtcore.config_file import load_config
from rtcore.episode import read_episode
from rtcore.errors import Refused
from rtcore.function import FunctionService
from tests.support import ROOT
from tests.support.behavior import observation
from tests.support.links import IMAGE, REQUEST, ask, connected, serving
from tests.support.processes import result

ENDPOINTS = [[], *([f"policy.endpoint={p}://127.0.0.1:0"] for p in ("openpi", "xpolicylab"))]
each_protocol = pytest.mark.parametrize("where", ENDPOINTS, ids=["zeromq", "openpi", "xpolicylab"])


class Tensor:
    """As PyTorch's, when it is on a GPU or has a gradient."""

    def __init__(self, rows):
        self.tolist = rows.tolist

    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")


def moody(seen):
    assert np.array_equal(seen.images["base"], IMAGE.pixels())
    rows = seen.state + seen.rng.random((50, 14))
    if seen.prompt == "exit":
        sys.exit("enough")
    return {
        "fold": rows,
        "openpi": {"actions": rows, "state": seen.state},
        "tensor": Tensor(rows),
        "long": np.tile(rows, (2, 1)),
        "batch": rows[None],
        "misnamed": {"action": rows},
        "nan": rows * np.nan,
        "none": None,
    }[seen.prompt]


@each_protocol
def test_a_functions_failure_is_named_and_the_server_lives_on(configure, where):
    config = configure("strategy.name=async", *where)
    with connected(FunctionService(moody, config).answer, config) as both:
        for prompt, reason in [
            ("other", "raised KeyError('other')"),
            ("exit", "SystemExit('enough')"),
            ("long", "not (100, 14); if the policy is right, set policy.horizon = 100"),
            ("batch", "shape (50, 14), not (1, 50, 14)"),
            ("misnamed", "a dict is no table of numbers"),
            ("nan", "not finite"),
            ("none", "shape (50, 14), not ()"),
        ]:
            assert reason in ask(*both, prompt=prompt).reason
        expected = REQUEST.state + np.random.default_rng([7, 3]).random((50, 14))
        for prompt in ("fold", "openpi", "tensor"):
            assert ask(*both, seed=7, prompt=prompt).candidates[0] == pytest.approx(expected)


@each_protocol
def test_a_function_cannot_paint_and_the_refusal_says_what_to_use(configure, where):
    config = configure(*where)
    refusal = pytest.raises(Refused, match=r"paint.* set strategy.name to one of sync, async, act$")
    with refusal, connected(FunctionService(moody, config).answer, config):
        pass


@pytest.mark.parametrize("where", ENDPOINTS[1:], ids=["openpi", "xpolicylab"])
def test_behavior_asks_through_either_protocol(tmp_path, where):
    settings = "behavior.remote=true", "strategy.name=sync", f"run.output_dir={tmp_path}", *where
    config = load_config("configs/behavior.toml", settings)
    service = FunctionService(lambda seen: np.tile(seen.state + 0.25, (30, 1)), config)
    with serving(service.answer, config) as served, open_pilot(served) as pilot:
        assert pilot.act(observation(rows=2))[:, 3] == pytest.approx([0.25] * 2)


def test_a_restart_is_another_policy_unless_it_has_an_identity(configure):
    def fingerprints(**identity):
        services = (FunctionService(moody, configure(), **identity) for _ in range(2))
        return {service.offer.model.fingerprint for service in services}

    assert (len(fingerprints()), len(fingerprints(identity="v1"))) == (2, 1)
    service = FunctionService(moody, configure())
    assert "now has model" in service.answer(REQUEST).reason
    assert "Frames" in service.answer(wire.Frames(0, {})).reason


def test_the_example_turns_a_simulated_wrist_without_jax(launch, tmp_path):
    example = ROOT / "examples/own_policy.py"
    assert len([line for line in example.read_text().splitlines() if line]) <= 10
    code = (
        "import runpy, sys; sys.modules.update(jax=None, PIL=None); runpy.run_path(sys.argv.pop(1))"
    )
    line = [sys.executable, "-c", code, example, "policy.endpoint=xpolicylab://127.0.0.1:0"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            endpoint = re.fullmatch(r"ready at (\S+): .*\n", server.stderr.readline())[1]
            settings = f"--set=policy.endpoint={endpoint}", "--set=strategy.name=async"
            summary = result(launch("demo", "--json", "--seconds=3", *settings))
            replayed = result(
                launch("replay", summary["episode"], "--json", f"--server={endpoint}")
            )
        finally:
            server.terminate()
    assert (server.returncode, summary["faults"], summary["model"]["origin"]) == (0, [], "unknown")
    assert (replayed["same_model"], replayed["identical"]) == (True, True)
    ticks = [r for r in read_episode(summary["episode"]) if isinstance(r, records.Tick)]
    assert max(tick.measured[5] for tick in ticks) > 0.2
