"""Which extra brings each optional library, so that a missing one is named with its remedy."""

import shlex
import sys

MODULES = {
    "policy": ("jax", "PIL", "safetensors", "sentencepiece", "tensorstore"),
    "lerobot": ("pyarrow",),
    "fetch": ("google", "google.cloud", "google_crc32c", "httpx2", "huggingface_hub"),
    "ray": ("ray",),
    "realsense": ("pyrealsense2",),
    "sim": ("mujoco",),
    "train": ("optax", "orbax"),
    "ui": ("viser",),
}
# What a command would be found to lack next, so that one install is enough.
NEEDED_TOO = {"collect": "policy", "eval": "policy", "fetch": "fetch", "train": "train"}


def remedy(*missing: str | None, command: str = "") -> str | None:
    """None unless extras bring those modules."""
    extras = {extra for extra, modules in MODULES.items() if set(missing) & set(modules)}
    if not extras:
        return None
    extras.update(filter(None, [NEEDED_TOO.get(command)]))
    install = sys.executable, "-m", "pip", "install", f"rtcore[{','.join(sorted(extras))}]"
    return f"{' and '.join(map(str, missing))} must be installed: {shlex.join(install)}"
