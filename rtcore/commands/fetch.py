"""`rtcore fetch`: downloads a checkpoint and its tokenizer, so that no start has to."""

import json
import logging
import shutil
from argparse import Namespace
from pathlib import Path

from policy import checkpoint
from policy.outline import Outline
from policy.presets import PRESETS, robot_of
from rtcore.commands.output import show
from rtcore.config import PolicyConfig
from rtcore.download import download, split
from rtcore.errors import ConfigError, Fault

log = logging.getLogger(__name__)


def main(args: Namespace) -> int:
    name = Path(split(args.source)[1]).name
    tokenizer = None if args.tokenizer == "none" else args.tokenizer
    if tokenizer:
        split(tokenizer)  # a slip is reported before the long part
    folder = Path(args.output or f"checkpoints/{name}").expanduser().resolve()
    try:
        _fetch(args.source, tokenizer, folder)
    except OSError as error:
        raise ConfigError(f"--output: {error}") from error
    keys = _keys(folder)
    if args.json:
        show({"policy": keys}, as_json=True)
    else:
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
        print("[policy]", *lines, sep="\n")
    if "robot" not in keys:
        log.info("also set policy.robot, to one of %s", ", ".join(PRESETS))
    return 0


def _fetch(source: str, tokenizer: str | None, folder: Path) -> None:
    """`folder` appears in one step, with everything in it."""
    if folder.exists() and any(folder.iterdir()):
        raise ConfigError(f"--output: {folder} already holds files")
    staging = folder.with_name(f"{folder.name}.partial")
    staging.mkdir(parents=True, exist_ok=True)
    try:
        # The small one first, so that a refusal comes at once.
        pieces = download(tokenizer, staging / "tokenizer") if tokenizer else None
        if pieces and not pieces.is_file():
            raise ConfigError(f"--tokenizer: {tokenizer} is a folder, not a file")
        whole = download(source, staging)
    except Fault as error:
        raise Fault(f"{error}. Repeat the command to go on from what is in {staging}") from error
    if not whole.is_dir():
        raise ConfigError(f"{source} is a file: name the folder that holds it")
    if pieces and not (whole / checkpoint.TOKENIZER).exists():
        pieces.rename(whole / checkpoint.TOKENIZER)
    whole.rename(folder)
    shutil.rmtree(staging)


def _keys(folder: Path) -> dict[str, object]:
    """Those of `[policy]` that the folder tells."""
    keys: dict[str, object] = {"checkpoint": str(folder)}
    ids = checkpoint.asset_ids(folder)
    if len(ids) > 1:
        log.info("policy.asset_id may be any of %s", ", ".join(ids))
    elif ids and (robot := robot_of(ids[0])):
        keys["robot"] = robot
    try:
        keys |= checkpoint.read_settings(folder)
        Outline.read(PolicyConfig(str(folder)))
    except ConfigError as error:
        log.warning("it is downloaded, but does not load as it is: %s", error)
    return keys
