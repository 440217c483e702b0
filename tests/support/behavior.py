"""The evaluator's observations, and a pilot whose model is a function."""

import json

import numpy as np
from msgspec.structs import replace

from drivers.behavior import r1pro
from drivers.behavior.pilot import Pilot
from rtcore import wire
from tests.support import DATA
from tests.support.scripted import OFFER

VECTORS = json.loads((DATA / "behavior_vectors.json").read_text())
STAGED = replace(OFFER, stage_counts=tuple(VECTORS["task_num_stages"]))
RESTING = np.zeros(61, np.float32)
RESTING[[24, 25, 49, 50]] = 0.05  # both grippers are open


def observation(proprio=RESTING, task=1, rows=None, size=8):
    image = np.random.default_rng(0).integers(256, size=(size, size, 4), dtype=np.uint8)
    fields = {
        f"robot_r1::robot_r1:{link}:Camera:0::rgb": image for link in r1pro.CAMERA_LINKS.values()
    }
    fields |= {"robot_r1::proprio": np.asarray(proprio, np.float32), "task_id": np.array([task])}
    return {key: np.stack([value] * rows) for key, value in fields.items()} if rows else fields


def wandering(request):
    """A chunk that depends on all that a real one does, and a vote for the next stage."""
    rng = np.random.default_rng([request.seed, request.number, request.stage])
    start = request.sampler.prefix[0] if request.sampler.prefix else request.state
    steps = rng.normal(0, 0.005, (request.sampler.candidates, 30, 23))
    return start + steps.cumsum(axis=1), request.stage + 1


def scripted_pilot(config, model=wandering, offer=STAGED):
    """Its `batches` are the requests that it has made."""

    def ask_all(requests):
        pilot.batches.append(requests)
        answers = zip(requests, map(model, requests), strict=True)
        return [
            wire.Reply(request.number, np.reshape(rows, (-1, 30, 23)).tolist(), {"stage": stage})
            for request, (rows, stage) in answers
        ]

    pilot = Pilot(config, offer, ask_all)
    pilot.batches = []
    return pilot
