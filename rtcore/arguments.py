"""The commands and their options. It imports next to nothing, so that `ctl stop` is quick."""

import argparse
import math
from collections.abc import Callable
from functools import partial

from rtcore.lifecycle import COMMAND_DESCRIPTIONS

SIM_CONFIG, COLLECTION = "configs/sim.toml", "configs/studies/collect.toml"
PAGE_PORT = 8602
TOKENIZER = "gs://big_vision/paligemma_tokenizer.model"

Parser = argparse.ArgumentParser
AddCommand = Callable[..., Parser]


class _PrintVersion(argparse.Action):
    def __call__(self, parser: Parser, *_: object) -> None:
        from importlib.metadata import version  # its import would delay `ctl stop`

        print(f"rtcore {version('rtcore')}")
        parser.exit()


def make_parser() -> Parser:
    parser = Parser("rtcore", description="Runs vision-language-action policies on robot arms.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, *options: Callable[[Parser], None]) -> Parser:
        command = commands.add_parser(name, help=summary, description=summary)
        for add_option in options:
            add_option(command)
        return command

    for add_commands in (_running, _setting_up, _looking, _studying):
        add_commands(add)
    return parser


def _running(add: AddCommand) -> None:
    summary = "run one episode with simulator, policy server and daemon"
    demo = add("demo", summary, _sim_config, _seconds, _json)
    _flag(demo, "--ui", "serve the page; without --seconds, wait for its Start")

    run = add("run", "drive the arms through one episode", _config, _seconds, _yes, _json)
    _flag(run, "--daemon", "stay up, and move only when told to")
    _flag(run, "--shadow", "query and record, but only hold")
    _flag(run, "--exit-on-fault", "do not stay up holding; simulated arms only")

    add("serve", "serve the policy", _config, _random_weights)

    add("sim", "simulate the arms and cameras", _config)

    ctl = add("ctl", "send a command to a running daemon", _pid, _json)
    ctl.add_argument("order", choices=COMMAND_DESCRIPTIONS)
    ctl.description = "\n".join(f"{name:8} {text}" for name, text in COMMAND_DESCRIPTIONS.items())
    ctl.formatter_class = argparse.RawDescriptionHelpFormatter

    summary = "serve the policy to the BEHAVIOR-1K evaluator"
    behavior = add("behavior", summary, _config, _random_weights)
    behavior.add_argument("--port", type=int, help="(default: behavior.port)")


def _setting_up(add: AddCommand) -> None:
    add("check", "run the preflight, without motion", _config, _json)

    summary = "measure the travel of each gripper, which must be empty, and store it"
    calibrate = add("calibrate", summary, _config, _json)
    _flag(calibrate, "--yes", "confirm that the grippers are empty, without the question")

    jog = add("jog", "move one joint slowly out and back, without a policy", _config, _yes, _json)
    jog.add_argument("--joint", help="(default: the first)")
    jog.add_argument("--by", type=float, default=0.1, help="radians or strokes (default: 0.1)")

    summary = "measure the policy's latency and memory, without a robot"
    probe = add("probe", summary, _config, _random_weights, _json)
    probe.add_argument("--episode", metavar="FILE", help="show the inputs for its first request")
    probe.add_argument(
        "--requests", type=_count, default=3, help="timed after the first (default: 3)"
    )
    probe.add_argument(
        "--dataset", metavar="DIR", help="instead, try the policy on these LeRobot demonstrations"
    )
    probe.add_argument(
        "--camera", action="append", default=[], metavar="NAME=KEY",
        help="which of the dataset's keys a camera is; may be repeated",
    )  # fmt: skip
    probe.add_argument("--samples", type=_count, default=32, help="of the dataset (default: 32)")

    fetch = add("fetch", "download a checkpoint and its tokenizer", _json)
    fetch.add_argument(
        "source", metavar="SOURCE", help="gs://BUCKET/FOLDER or hf://OWNER/NAME[@REVISION][/FOLDER]"
    )
    fetch.add_argument("--output", metavar="DIR", help="(default: checkpoints/NAME)")
    fetch.add_argument(
        "--tokenizer", default=TOKENIZER, metavar="SOURCE",
        help="a file at either host, or none (default: %(default)s)",
    )  # fmt: skip

    keys = add("keys", "make this host's keys for a link between two hosts")
    keys.add_argument("role", choices=("server", "robot"))
    keys.add_argument("folder", help="the folder that policy.keys names")


def _looking(add: AddCommand) -> None:
    add("ui", "watch and steer a running daemon from a browser", _pid, _page_port)

    report = add("report", "write episodes up as one HTML file", _json)
    report.add_argument("episodes", nargs="+", metavar="EPISODE", help="several are compared")
    report.add_argument("--output", metavar="F.html", help="(default: beside the first episode)")
    report.add_argument(
        "--around", type=_duration, action="append", default=[], metavar="SECONDS",
        help="keep every tick near this time, however long the episode; may be repeated",
    )  # fmt: skip

    replay = add("replay", "scrub an episode, export it, or ask it again", _page_port)
    replay.add_argument("episode", metavar="EPISODE")
    replay.add_argument("--mp4", metavar="F.mp4", help="export the cameras, and open no page")
    _flag(replay, "--ask", "load the policy, and ask it the recorded queries again")
    replay.add_argument("--server", metavar="ENDPOINT", help="ask that running server instead")
    _set(replay, "ask with another strategy.*, policy.*, run.seed or run.prompt")
    _flag(replay, "--json", "print the result as one JSON object, and open no page")

    export = add("export", "write episodes as a LeRobot dataset", _json)
    export.add_argument("episodes", nargs="+", metavar="EPISODE", help="or a folder of them")
    export.add_argument("--output", required=True, metavar="DIR", help="new, or empty")
    export.add_argument(
        "--format", choices=("v3.0", "v2.1"), default="v3.0",
        help="openpi needs v2.1 (default: %(default)s)",
    )  # fmt: skip
    export.add_argument("--fps", type=_count, help="(default: the episodes' policy.row_rate_hz)")


def _studying(add: AddCommand) -> None:
    evaluate = add("eval", "run a paired study, and report its intervals", _study, _json)
    evaluate.add_argument("study", metavar="STUDY", help="a study's TOML file")

    collect = add("collect", "collect rollouts to train on, with restarts", _study, _json)
    collect.add_argument(
        "study", nargs="?", default=COLLECTION, metavar="STUDY", help=f"(default: {COLLECTION})"
    )
    _flag(collect, "--randomised", "also go on from each failure in both ways")

    train = add("train", "train a small Pi05 on scripted demonstrations", _sim_config, _json)
    train.add_argument("--output", default="runs/trained", help="the checkpoint's folder")
    train.add_argument(
        "--data", metavar="DIR", help="fine-tune policy.checkpoint on what `collect` put there"
    )
    train.add_argument("--demonstrations", type=_count, help="(default: 2700, or 180 with --data)")
    train.add_argument("--steps", type=_count, help="(default: 26000, or 500 with --data)")


def _config(command: Parser, default: str | None = None) -> None:
    command.add_argument(
        "config", nargs="?" if default else None, default=default, metavar="CONFIG",
        help="an experiment's TOML file" + (f" (default: {default})" if default else ""),
    )  # fmt: skip
    _set(command, "override a key, such as strategy.name=async")


def _study(command: Parser) -> None:
    _set(command, "override a key of the study, or of its baseline")
    command.add_argument("--output", help="the results' folder (default: runs/studies/NAME)")
    command.add_argument("--workers", type=_count, help="(default: one for each core)")
    command.add_argument("--ray", metavar="ADDRESS", help="run on that Ray cluster, or on auto")


def _set(command: Parser, meaning: str) -> None:
    meaning += "; may be repeated"
    command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=meaning)


def _seconds(command: Parser) -> None:
    command.add_argument("--seconds", type=_duration, help="run this long, whatever the outcome")


def _pid(command: Parser) -> None:
    command.add_argument("--pid", type=int, help="which daemon, if several are running")


def _page_port(command: Parser) -> None:
    command.add_argument(
        "--port", type=_port, default=PAGE_PORT, help="0 takes any (default: %(default)s)"
    )


def _flag(command: Parser, name: str, meaning: str) -> None:
    command.add_argument(name, action="store_true", help=meaning)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"a port is 0 to 65535, not {text}")
    return int(text)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise ValueError(text)
        return value

    return positive_number


_count, _duration = _positive(int), _positive(float)
_sim_config = partial(_config, default=SIM_CONFIG)
_json = partial(_flag, name="--json", meaning="print the result as one JSON object")
_yes = partial(_flag, name="--yes", meaning="do not wait for the operator's go")
_random_weights = partial(
    _flag, name="--random-weights", meaning="build a full-size model, for timing"
)
