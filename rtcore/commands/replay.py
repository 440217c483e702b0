"""`rtcore replay`: an episode on the page, as an MP4, or put to a policy again."""

from argparse import Namespace
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path

import msgspec

from rtcore.arrays import Floats
from rtcore.atomic import stage_command_output
from rtcore.commands.asking import loaded, served
from rtcore.commands.output import check_output_path, show
from rtcore.config import Config
from rtcore.config_file import convert
from rtcore.errors import ConfigError, Refused
from rtcore.link.abilities import UNKNOWN
from rtcore.recording import Recording, load_episode
from rtcore.recording.film import export_mp4
from rtcore.recording.requery import ask_again, compare
from rtcore.stored import printable

CHANGEABLE = ("strategy.", "policy.", "run.seed", "run.prompt")
SERVER_WAIT_S = 5


def main(args: Namespace) -> int:
    recording = load_episode(args.episode)
    answers, result = dict[int, Floats](), dict[str, object]()
    if args.ask or args.server or args.set:
        answers, result = _ask(recording, args)
    if args.mp4:
        check_output_path("--mp4", path := Path(args.mp4), ".mp4", [recording.path])
        with stage_command_output("--mp4", path) as staged_path:
            export_mp4(recording.video, recording.start_s, recording.end_s, staged_path)
        result["mp4"] = printable(path)
    if args.json or args.mp4:
        result = result or msgspec.to_builtins(recording.summary)
        if recording.damage:
            result["damage"] = recording.damage.describe(recording.start_s)
        show(result, args.json)
        return 0
    show(result, as_json=False)

    from rtcore.commands.ui import FIGURES
    from rtcore.web.page import Page
    from rtcore.web.playback import Playback

    playback = Playback(recording, answers)
    Page(playback, FIGURES, args.port, {"episode.mp4": playback.mp4}).serve()
    return 0


def _ask(recording: Recording, args: Namespace) -> tuple[dict[int, Floats], dict[str, object]]:
    config = _config(recording, args)
    with served(config) if args.server else nullcontext(loaded(config)) as (offer, ask):
        joints = recording.header.policy.joints or recording.joints
        horizon = recording.config["policy"]["horizon"]
        # Where a server does not state them, its first chunk shows them.
        theirs = offer.joints or joints, offer.settings.get("horizon", config.policy.horizon)
        if theirs != (joints, horizon):
            raise Refused("this policy's joints or horizon are not the episode's")
        answers = ask_again(recording, config, offer.model, ask)
    if not answers:
        raise Refused(f"{recording.path} holds no query that was answered")
    result = msgspec.to_builtins(compare(recording, answers, config, offer.model))
    if not args.json:
        result["queries"] = len(result.pop("differences"))
    return answers, result


def _config(recording: Recording, args: Namespace) -> Config:
    for override in args.set:
        if not override.strip().lower().startswith(CHANGEABLE):
            raise ConfigError(f"--set {override}: a query depends only on {', '.join(CHANGEABLE)}")
    server = [f"policy.endpoint={args.server}", f"run.wait_seconds={SERVER_WAIT_S}"]
    # The two sets of kernels round differently, so the episode's own are used where they can be.
    kernels = "auto" if recording.header.policy.kernels == "fused" else "portable"
    overrides = [f"policy.kernels={kernels}", *args.set, *(server if args.server else ())]
    config = convert(deepcopy(recording.config), overrides, Config, recording.path)
    own = f"strategy.sampler={config.strategy.sampler}"
    if ":" in own and own not in args.set and not args.server:  # a file must not choose imports
        raise ConfigError(f"the episode used a sampler from outside; to import it, add --set {own}")
    named = args.server or config.policy.checkpoint
    if recording.header.policy.model.origin == UNKNOWN and not named:
        raise ConfigError("the episode's policy was no checkpoint of ours: name its --server")
    return config
