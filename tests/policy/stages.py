"""Intermediate results of a request, for comparison with the goldens."""

import numpy as np

from policy import Plain, engines, passes
from policy.operations import PORTABLE


def make_job(pi, images, tokens, noise):
    job = pi.prepare(images, np.zeros(14), "", noise, Plain(), None, 0, 1)
    return job._replace(request=job.request._replace(tokens=tokens))


def encode_job(pi, job):
    batch = pi.make_batch([job])
    options, (observation,) = (
        batch.get_options(PORTABLE)[0],
        batch.embed_prompts(engines.PROMPT_BUCKETS),
    )
    return passes.encode_observation(
        engines._call_compiled, options, pi.parameters, observation
    ).cache


def encode_cache(pi, images, tokens):
    return encode_job(pi, make_job(pi, images, tokens, np.zeros(pi.shape)))


def sample_normalized(pi, job):
    """Return the candidates in the model's units, with the padding columns."""
    ((candidates, _),) = pi.engine.run(pi.make_batch([job]))[0].sampled
    return candidates
