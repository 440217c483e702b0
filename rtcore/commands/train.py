"""`rtcore train`: scripted demonstrations in the simulator, then flow matching."""

import logging
import multiprocessing
import os
import shutil
import signal
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from tqdm import tqdm

from drivers.sim.demonstrations import demonstrations
from drivers.sim.expert import stage_count
from drivers.sim.tasks import TASKS
from rtcore.atomic import stage_command_directory
from rtcore.commands.output import show
from rtcore.config import Config
from rtcore.samples import Samples, stack
from rtcore.stored import printable, write_whole
from rtcore.terminal import end_with_parent

log = logging.getLogger(__name__)

FIRST_SEED = 1_000_000  # leaves the seeds that people try unseen
TURNS = ("ball_in_box", *TASKS)  # the demo's task has two
SEEDS_PER_JOB = 50
FROM_SCRATCH, FINE_TUNING = (2700, 26_000), (180, 500)  # demonstrations and steps


class Trained(Struct):
    checkpoint: str
    demonstrations: int
    samples: int
    collected_samples: int
    steps: int
    loss: float


def main(config: Config, args: Namespace) -> int:
    from policy.presets import preset  # not at the top, or each worker would import JAX
    from policy.training import run
    from rtcore.study.experience import read_experience

    folder = Path(args.output).expanduser()
    cameras = replace(config.cameras, names=preset(config.policy.robot).cameras)  # in its order
    config = replace(config, cameras=cameras)
    count, steps = FINE_TUNING if args.data else FROM_SCRATCH
    count, steps = args.demonstrations or count, args.steps or steps
    tasks = {name: stage_count(task) for name, task in TASKS.items()}
    start = run.starting_point(config.policy, tasks) if args.data else None
    collected = (
        [read_experience(Path(args.data).expanduser(), config, [*tasks])] if args.data else []
    )
    with stage_command_directory("--output", folder) as staged_directory:
        paths = [printable(Path(name).resolve()) for name in (folder, args.data) if name]
        data_hashes = [sha256(samples.view(np.uint8)).hexdigest() for samples in collected]
        resume_directory = run.make_resume_directory((config, count, steps, paths, data_hashes))
        log.info("until the run finishes, its progress is kept in %s", resume_directory)
        samples = np.concatenate([*collected, *demonstrate(config, count, resume_directory)])
        state_path = resume_directory / "state.npz"
        loss = run.train(config, tasks, samples, steps, staged_directory, state_path, start)
    shutil.rmtree(resume_directory)
    own = sum(map(len, collected))
    show(Trained(str(folder), count, len(samples), own, steps, round(loss, 5)), args.json)
    return 0


def demonstrate(config: Config, count: int, folder: Path) -> list[Samples]:
    """They are kept in `folder`, so that a run which is interrupted does not make them again."""
    seeds, size = range(FIRST_SEED, FIRST_SEED + count), SEEDS_PER_JOB * len(TURNS)
    jobs = [
        (task, some)
        for first in range(0, count, size)
        for turn, task in enumerate(TURNS)
        if (some := seeds[first : first + size][turn :: len(TURNS)])
    ]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(None, context, _initialize_worker, (os.getpid(),)) as pool:
        try:
            paths = pool.map(partial(_record, config, folder), *zip(*jobs, strict=True))
            progress_bar = tqdm(paths, "demonstrating", len(jobs), unit="job")
            return [np.load(path, "r") for path in progress_bar]
        except BaseException:
            pool.kill_workers()  # or the pool would wait for its pending jobs
            raise


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    end_with_parent(signal.SIGKILL)
    if os.getppid() != parent_pid:  # it died while this process was starting
        os._exit(1)


def _record(config: Config, folder: Path, task: str, seeds: range) -> Path:
    if not (path := folder / f"{seeds[0]}.npy").exists():
        shown = demonstrations(replace(config, run=replace(config.run, task=task)), seeds)
        np.save(data := BytesIO(), stack(sample for one in shown for sample in one.samples))
        write_whole(path, data.getvalue())
    return path
