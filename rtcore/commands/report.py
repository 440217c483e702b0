"""`rtcore report`: episodes as one HTML file."""

import os
import zlib
from argparse import Namespace
from pathlib import Path

from rtcore.atomic import stage_command_output
from rtcore.commands.output import check_output_path, show
from rtcore.recording import load_episode
from rtcore.stored import printable
from rtcore.web.report import UNUSED, render


def main(args: Namespace) -> int:
    episode_paths = list(map(Path, args.episodes))
    recordings = [load_episode(path, UNUSED) for path in episode_paths]
    output_path = Path(args.output) if args.output else _make_default_path(episode_paths)
    check_output_path("--output", output_path, ".html", episode_paths)
    with stage_command_output("--output", output_path) as staged_path:
        staged_path.write_text(render(recordings, args.around), "utf-8", "replace")
    show({"report": printable(output_path)}, args.json)
    return 0


def _make_default_path(episode_paths: list[Path]) -> Path:
    """Return a path beside the first episode that is specific to this list of episodes."""
    name = episode_paths[0].name.removesuffix(".mcap")
    if len(episode_paths) > 1:
        checksum = zlib.crc32(b"\0".join(os.fsencode(path.resolve()) for path in episode_paths))
        name += f"-comparison-{checksum:08x}"
    return episode_paths[0].with_name(f"{name}.html")
