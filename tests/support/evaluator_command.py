"""A stand-in for the Python of an environment that has the evaluator.

    python -m tests.support.evaluator_command GENERATION [INSTANCE=TROUBLE ...] -m MODULE ARGUMENTS

It takes each generation's arguments, drives a server over the WebSocket, and writes its result
files, with the toy world of `evaluator.py`. Its last line of output says what it was given and did.
"""

import argparse
import json
import os
import sys
import urllib.request
import zlib
from pathlib import Path
from types import SimpleNamespace

from websockets.sync.client import connect

from drivers.behavior.environment import Environment
from rtcore.websocket import codec
from tests.support.evaluator import install_for_good

DEFAULTS_2025 = {
    "policy": None,
    "task.name": None,
    "model.host": None,
    "model.port": 8000,
    "log_path": None,
    "env_wrapper._target_": "omnigibson.learning.wrappers.RGBLowResWrapper",
    "eval_on_train_instances": False,
    "test_hidden": False,
    "eval_instance_ids": None,
    "write_video": True,
    "max_steps": None,
}
RENDERS = {
    "omnigibson.learning.wrappers.DefaultWrapper": "full",
    "omnigibson.learning.wrappers.RGBLowResWrapper": "direct",
    "omnigibson.eval.wrappers.RGBDFullResWrapper": "full",
    "omnigibson.eval.wrappers.DefaultWrapper": "direct",
}


def parse_2026(words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    first = {"train": 0, "public_test": 301, "hidden_test": 321}
    for name in "--task-name", "--host", "--output-dir":
        parser.add_argument(name, required=True)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-steps", type=int)
    parser.add_argument("--instance-indices", type=int, nargs="+", default=[0])
    parser.add_argument("--mode", choices=first, default="public_test")
    parser.add_argument("--env-wrapper", default="omnigibson.eval.wrappers.DefaultWrapper")
    given = parser.parse_args(words)
    (index,) = given.instance_indices
    assert given.mode == "train" or index in range(20)
    given.instance, given.folder = first[given.mode] + index, Path(given.output_dir, "json")
    return given


def parse_2025(words):
    """As Hydra does, which knows no other keys, and no `=` in a value without quotes."""
    config = dict(DEFAULTS_2025)
    for key, text in (word.split("=", 1) for word in words):
        assert key in config and ("=" not in text or text[0] == '"'), key
        try:
            config[key] = json.loads(text.lower() if text.isalpha() else text)
        except ValueError:
            config[key] = text
    (index,) = config["eval_instance_ids"]
    assert config["policy"] == "websocket" and index in range(10)
    train, hidden = config["eval_on_train_instances"], config["test_hidden"]
    return SimpleNamespace(
        task_name=config["task.name"],
        host=config["model.host"],
        port=config["model.port"],
        max_steps=config["max_steps"],
        mode="train" if train else "hidden_test" if hidden else "public_test",
        env_wrapper=config["env_wrapper._target_"],
        instance=index if hidden else 242 + 7 * index,  # the data set has a table of them
        folder=Path(config["log_path"], "metrics"),
    )


def roll_out(given, environment):
    """Returns a checksum of the actions."""
    assert given.host == "127.0.0.1"
    address, checksum = f"{given.host}:{given.port}", 0
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(f"http://{address}/healthz", timeout=10).close()
    with connect(f"ws://{address}", compression=None, max_size=None, proxy=None) as socket:
        socket.recv()
        for _ in range(3):
            socket.send(codec.encode({"reset": True}))
        observation = environment.reset(given.instance)
        while not environment.score.done:
            socket.send(codec.encode(observation))
            if isinstance(reply := socket.recv(), str):
                raise RuntimeError(f"Error in inference server:\n{reply}")
            action = codec.Message(reply)["action"]
            observation, checksum = environment.step(action.ravel()), zlib.crc32(action, checksum)
    return checksum


def write_result(folder, generation, task, instance, q, steps, rollout=0):
    content = {
        "q_score": {"final": q},
        "time": {"simulator_steps": steps, "simulator_time": steps / 30},
        "normalized_agent_distance": {"base": float("inf"), "left": 1.5, "right": 0.5},
    }
    if generation != "2025":
        content |= {"task": task, "instance_id": instance, "rollout_id": rollout}
        content |= {"steps": steps, "success": q == 1}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{task}_{instance}_{rollout}.json"
    path.write_text(json.dumps(content))
    return path


def main(generation, *words):
    start = next(i for i, word in enumerate(words) if word in ("-c", "-m"))
    troubles, (flag, target, *words) = dict(w.split("=") for w in words[:start]), words[start:]
    install_for_good(generation)
    if flag == "-c":
        return exec(target)
    old = generation == "2025"
    assert target == f"omnigibson.{'learning' if old else 'eval'}.eval"
    given = (parse_2025 if old else parse_2026)(words)
    trouble, render = troubles.get(str(given.instance)), RENDERS[given.env_wrapper]

    def say(**more):
        gpu = os.environ.get("CUDA_VISIBLE_DEVICES")
        print(json.dumps({"gpu": gpu, "render": render, "mode": given.mode} | more), flush=True)

    if trouble == "crash":  # and Isaac Sim's shutdown hides it from the exit status
        print("CUDA error: out of memory", file=sys.stderr)
        return say()
    environment = Environment(given.task_name, render, given.mode, given.max_steps)
    actions, score = roll_out(given, environment), environment.score
    write_result(given.folder, generation, given.task_name, given.instance, score.q, score.steps)
    say(actions=actions)
    return 139 if trouble == "crash_at_exit" else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
