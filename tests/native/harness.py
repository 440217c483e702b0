import subprocess
from importlib.metadata import files
from pathlib import Path

CORE = Path(__file__).parents[2] / "rtcore/native"


def build(folder, *flags, core=CORE):
    ruckig = {file.name: Path(file.locate()) for file in files("ruckig")}
    # As one unit, so that coverage counts each inline function once.
    sources = (
        "-include",
        "executor.cpp",
        "-include",
        "limiter.cpp",
        Path(__file__).with_suffix(".cpp"),
    )
    includes = f"-I{core}", "-isystem", ruckig["ruckig.hpp"].parents[1]
    command = "c++", "-std=c++20", *flags, *includes, *sources, ruckig["libruckig.a"]
    subprocess.run([*command, "-o", folder / "harness"], check=True, cwd=folder)
    return folder / "harness"


def run(program, ticks):
    """What went wrong, or None."""
    done = subprocess.run([program, str(ticks)], capture_output=True, text=True)
    return done.stdout + done.stderr or "it crashed" if done.returncode or done.stderr else None
