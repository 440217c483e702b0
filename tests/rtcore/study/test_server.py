"""Studies in the simulator whose policy is a running server."""

import numpy as np
import pytest

from rtcore.errors import ConfigError, Refused
from rtcore.function import FunctionService
from rtcore.study.runner import evaluate
from tests.support.links import serving

PANEL = "panel.tasks=['ball_in_box']", "panel.instances=[1]", "noise_floor=false"


def serve_function(function, config):
    return serving(FunctionService(function, config, identity="mine").answer, config)


def hold_position(observation):
    return np.tile(observation.state, (50, 1))


@pytest.mark.parametrize("protocol", ["zeromq", "openpi", "xpolicylab"])
def test_a_variant_queries_its_endpoint(study_of, here, configure, shipped, protocol):
    prompts = []

    def record_prompt(observation):
        prompts.append(observation.prompt)
        return hold_position(observation)

    address = [] if protocol == "zeromq" else [f"policy.endpoint={protocol}://127.0.0.1:0"]
    with serve_function(record_prompt, configure(*address)) as config:
        endpoint = f"variants.async.policy.endpoint={config.policy.endpoint}"
        study = study_of(*PANEL, endpoint, "panel.time_limit=0.7", "panel.prompts.ball_in_box=wait")
        report, results = evaluate(study)
    (local,), (served,) = results.values()
    assert local.model == shipped.offer.model.fingerprint and local.metrics["q"] > 0
    assert served.model.startswith("mine/") and served.metrics["q"] == 0
    assert len(prompts) > 3 and set(prompts) == {"wait"}
    assert not report.problems and not served.metrics["faults"]


def test_a_served_model_gives_the_results_of_a_loaded_one(study_of, here, configure, shipped):
    with serving(shipped.answer, configure()) as config:
        variant = f"variants={{served.policy.endpoint = '{config.policy.endpoint}'}}"
        results = evaluate(study_of(*PANEL, variant)).results
    assert results["served"] == results["baseline"]


def test_a_failed_request_gives_no_result_and_a_bad_chunk_a_failure(study_of, here, configure):
    def raise_error(observation):
        raise RuntimeError("CUDA is out of memory")

    config = configure()
    keys = "variants={}", "strategy.name=async", f"policy.endpoint={config.policy.endpoint}"
    study = study_of(*PANEL, *keys)
    with serve_function(raise_error, config):
        report, results = evaluate(study)
    assert not results["baseline"] and "CUDA is out of memory" in report.problems[0]
    with serve_function(lambda observation: hold_position(observation) * np.nan, config):
        (result,) = evaluate(study).results["baseline"]
    assert (result.metrics["q"], result.metrics["faults"]) == (0, 1)


def test_what_the_server_cannot_do_ends_the_study(study_of, here, configure):
    config = configure()
    keys = *PANEL, "variants={}", f"policy.endpoint={config.policy.endpoint}"
    with pytest.raises(Refused, match="no policy server answered"):
        evaluate(study_of(*keys, "run.wait_seconds=0.01"))
    with serve_function(hold_position, config):
        with pytest.raises(Refused, match="needs the sampler paint"):
            evaluate(study_of(*keys))
        with pytest.raises(ConfigError, match=r"policy\.steps = 4 has no effect on the server"):
            evaluate(study_of(*keys, "strategy.name=async", "policy.steps=4"))
