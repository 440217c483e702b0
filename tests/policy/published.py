"""The tiny model's folders, in the forms in which checkpoints are published."""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file

import policy
from rtcore import wire
from tests.policy.test_goldens import PROMPT, TINY, YAM

VARIANTS, TOKENIZER = TINY / "variants", TINY / "tokenizer.model"
OTHER, LORA = (np.load(TINY / f"goldens/{name}.npz") for name in ("infer_other", "lora"))
UPSTREAM = np.load(TINY / "goldens/variants.npz")
STATISTICS = json.loads((TINY / "assets/yam/norm_stats.json").read_text())["norm_stats"]
SHORT_CHUNK = {"chunk_size": 20, "num_inference_steps": 4}
NORMALIZER = "policy_preprocessor_step_2_normalizer_processor.safetensors"


def load(folder, robot="yam", **options):
    return policy.load(folder, robot, TOKENIZER, "float32", **{"vision_heads": 2} | options)


def act(pi, images=YAM["images"]):
    return pi.infer(images, YAM["state"], PROMPT, YAM["noise"]).actions


def infer_variant(pi):
    """Return the chunk for the inputs of `variants.npz`, whose LeRobot models have 20 actions."""
    images = [*YAM["images"], *(255 - YAM["images"][:2])][: len(pi.preset.cameras)]
    state = YAM["state"][: len(pi.preset.joints)]
    return pi.infer(images, state, "fold the towel", YAM["noise"][:20]).actions


def request(pi, images, state=YAM["state"], kind=wire.Request):
    sent = {name: wire.Image.of(pixels) for name, pixels in images.items()}
    return kind(0, pi.model.fingerprint, 60, 0, PROMPT, list(map(float, state)), sent)


def tensors():
    return load_file(VARIANTS / "pytorch/model.safetensors")


def orbax_folder(folder, statistics=None):
    """With those statistics, or else with every robot's, as `pi05_base` has."""
    shutil.copytree(TINY / "params", folder / "params")
    shutil.copy(TOKENIZER, folder)
    shutil.copytree(TINY / "assets", folder / "assets")
    if statistics:
        (folder / "assets/yam/norm_stats.json").write_text(json.dumps({"norm_stats": statistics}))
    else:
        shutil.copytree(VARIANTS / "assets", folder / "assets", dirs_exist_ok=True)
    return folder


def pytorch_folder(folder, arrays):
    save_file(arrays, folder / "model.safetensors")
    shutil.copytree(TINY / "assets", folder / "assets")
    return folder


def save_statistics(path, statistics=STATISTICS, joint_count=14, cameras=()):
    stored = {
        f"{feature}.{field}": np.array(values[:joint_count], np.float32)
        for feature, part in (("observation.state", "state"), ("action", "actions"))
        for field, values in statistics[part].items()
    }
    stored |= {f"observation.images.{name}.mean": np.zeros(3, np.float32) for name in cameras}
    save_file(stored, path)


def write_pipeline(path, **steps):
    """Write `steps` in order. Each keyword is a registry name without `_processor`."""
    entries = [
        {
            "registry_name": f"{name}_processor",
            "config": {key: value for key, value in config.items() if key != "state_file"},
            "state_file": config.get("state_file"),
        }
        for name, config in steps.items()
    ]
    path.write_text(json.dumps({"steps": entries}))


def lerobot_folder(folder, cameras=("top", "left", "right"), statistics=STATISTICS, **config):
    save_file({f"model.{name}": x for name, x in tensors().items()}, folder / "model.safetensors")
    save_statistics(folder / NORMALIZER, statistics)
    features = {"observation.state": {"type": "STATE", "shape": [32]}} | {
        f"observation.images.{name}": {"type": "VISUAL", "shape": [3, 480, 640]} for name in cameras
    }
    usual = {"type": "pi05", "input_features": features, "use_relative_actions": False}
    (folder / "config.json").write_text(json.dumps(usual | config), "utf-8-sig")
    return folder
