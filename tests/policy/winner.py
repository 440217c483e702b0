"""The winner's tiny checkpoint and its goldens, and ways to make others from it."""

import json
import shutil
from functools import cache

import numpy as np
import orbax.checkpoint as orbax

import policy
from policy.checkpoint import StoredArrays
from policy.training.run import _nested
from rtcore import wire
from tests.support import DATA

WINNER = DATA / "pi05_behavior_tiny"
CASES = {}
for key, value in np.load(WINNER / "goldens.npz").items():
    case, field = key.split("/")
    CASES.setdefault(case, {})[field] = value
CASE = CASES["a_inpaint_10"]


@cache
def winner(steps=10):
    return policy.load(WINNER, robot="r1pro", dtype="float32", steps=steps)


def infer(pi, case=CASE, **changes):
    given = {"noise": case["white"], "task": case["task_id"], "stage": case["stage"]}
    return pi.infer(case["images"], case["state"], **given | changes)


def request(pi, number=0, case=CASE, **fields):
    images = dict(zip(pi.preset.cameras, map(wire.Image.of, case["images"]), strict=True))
    fields = {"task": int(case["task_id"]), "stage": int(case["stage"])} | fields
    state = case["state"].tolist()
    return wire.Request(number, pi.model.fingerprint, 60, 0, "", state, images, **fields)


def stored():
    arrays = StoredArrays(WINNER)
    return {name: arrays.read(name) for name in arrays.shapes}


def save(folder, arrays):
    orbax.PyTreeCheckpointer().save(folder / "params", {"params": _nested(arrays)})
    shutil.copytree(WINNER / "assets", folder / "assets")
    return folder


def restate(folder, change):
    """Lets `change` edit the checkpoint's statistics in place."""
    (path,) = (folder / "assets").rglob("norm_stats.json")
    content = json.loads(path.read_text())
    change(content["norm_stats"])
    path.write_text(json.dumps(content))
