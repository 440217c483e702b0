"""`rtcore export`: episodes as a LeRobot dataset."""

from argparse import Namespace
from pathlib import Path

from rtcore.commands.output import show
from rtcore.errors import ConfigError
from rtcore.lerobot.export import export

MAX_FPS = 1000


def main(args: Namespace) -> int:
    if args.fps and args.fps > MAX_FPS:
        raise ConfigError(f"--fps is {MAX_FPS} at most")
    sources = [Path(name).expanduser() for name in args.episodes]
    show(export(sources, Path(args.output).expanduser(), args.format, args.fps), args.json)
    return 0
