"""BEHAVIOR's official command line, as a child process that drives a server in the worker."""

import json
import re
import shutil
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from drivers.behavior.child import run_child, split_command, tail
from drivers.behavior.evaluator import PACKAGE_2025, PACKAGE_2026, WRAPPERS
from drivers.behavior.pilot import Pilot
from drivers.behavior.server import Server
from drivers.behavior.tasks import NAMES_2025, prompt_for
from rtcore.errors import ConfigError, Fault
from rtcore.study.file import Evaluator
from rtcore.study.plan import Study, Trial
from rtcore.study.result import Outcome, Result
from rtcore.study.sources.piloting import check_settings, pilot_for
from rtcore.study.sources.results import Rollout, read_rollout
from rtcore.websocket.codec import BadMessage

TASKS: tuple[str, ...] = NAMES_2025
PACKAGES = {2025: PACKAGE_2025, 2026: PACKAGE_2026}
# What a panel calls the instances that the command line counts from 0.
# In 2025 each task has ids of its own, which only the data set knows.
INSTANCES = {
    2025: {"train": range(200), "public_test": range(20), "hidden_test": range(10)},
    2026: {"train": range(1000), "public_test": range(301, 321), "hidden_test": range(321, 341)},
}
LIST_TASKS = (
    "import json, {0}.eval; from {0}.utils.eval_utils import TASK_NAMES_TO_INDICES as ids; "
    "print('TASK_IDS', json.dumps(ids))"
)
IMPORT_TIMEOUT_S = 600


def check(study: Study) -> None:
    check_settings(study)
    given = study.file.evaluator
    known = INSTANCES[given.generation][given.mode]
    if unknown := [instance for instance in study.instances if instance not in known]:
        raise ConfigError(
            f"panel.instances has {unknown[0]}, and those of {given.mode} in {given.generation} "
            f"are {known[0]} to {known[-1]}"
        )


def run(study: Study, trial: Trial) -> Outcome:
    given, log = study.file.evaluator, study.get_evaluator_log_path(trial)
    key, python = _select_python(given, trial)
    folder, ids = log.with_suffix(""), _task_ids(key, python, given.generation)
    if folder.exists():
        shutil.rmtree(folder)  # an earlier attempt's
    folder.mkdir(parents=True)
    with pilot_for(study, trial) as pilot:
        _require_known(study.file.panel.tasks, ids, pilot)
        with closing(Server(pilot, api_key=None)) as server:
            Thread(target=server.serve, name="accept", daemon=True).start()
            command = [*split_command(python), *_build_arguments(given, trial, server.port, folder)]
            ending = run_child(command, log, given.timeout_s)
            try:  # the file decides: Isaac Sim's exit status tells little either way
                metrics = _sole_result(folder, given, trial)
            except ValueError as error:
                if server.policy_error:  # its type determines whether the rollout has a result
                    raise server.policy_error from error
                raise Fault(f"the evaluator {ending}: {error}. {log} ends:\n{tail(log)}") from error
            pilot.note("finished", "success" if metrics["success"] else "failure")
    if not pilot.reports:
        raise Fault(f"the evaluator wrote a result, but never asked our policy: see {log}")
    return Outcome(Result.of(trial.task, trial.instance, metrics, pilot.reports[0].summary))


def _select_python(given: Evaluator, trial: Trial) -> tuple[str, str]:
    """Returns the configuration key that names the evaluator's interpreter, and its value."""
    if given.python is None and (python := trial.setting.config.behavior.python):
        return "behavior.python", python
    return "evaluator.python", given.python or "python"


def _build_arguments(given: Evaluator, trial: Trial, port: int, folder: Path) -> list[str]:
    package = PACKAGES[given.generation]
    wrapper = f"{package}.wrappers.{WRAPPERS[package][trial.setting.render]}"
    index = INSTANCES[given.generation][given.mode].index(trial.instance)
    options: dict[str, object]
    if given.generation == 2026:
        options = {
            "--task-name": trial.task,
            "--host": "127.0.0.1",
            "--port": port,
            "--mode": given.mode,
            "--instance-indices": index,
            "--env-wrapper": wrapper,
            "--max-steps": given.max_steps,
            "--output-dir": folder,
        }
    else:
        options = {
            "policy": "websocket",
            "task.name": trial.task,
            "model.host": "127.0.0.1",
            "model.port": port,
            "eval_on_train_instances": given.mode == "train" or None,
            "test_hidden": given.mode == "hidden_test" or None,
            "eval_instance_ids": [index],
            "env_wrapper._target_": wrapper,
            "max_steps": given.max_steps,
            "write_video": False,
            "log_path": json.dumps(str(folder), ensure_ascii=False),  # quoted for Hydra
        }
    words = [f"{key}={value}" for key, value in options.items() if value is not None]
    return ["-m", f"{package}.eval", *words, *given.arguments]


@cache
def _task_ids(key: str, python: str, generation: int) -> dict[str, int]:
    """Asked on the worker's own machine, as a broken installation must not count as crashes."""
    package = PACKAGES[generation]
    with TemporaryDirectory() as folder:
        log = Path(folder, "import.log")
        try:
            command = [*split_command(python), "-c", LIST_TASKS.format(package)]
            run_child(command, log, IMPORT_TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise ConfigError(f"{key} = {python!r}: {error}") from error
        if listed := re.search(r"TASK_IDS (\{.*\})", log.read_text(errors="replace")):
            return dict(json.loads(listed[1]))
        raise ConfigError(
            f"{key} = {python!r} cannot import {package}.eval, the evaluator of "
            f"evaluator.generation = {generation}:\n{tail(log)}"
        )


def _require_known(tasks: tuple[str, ...], ids: dict[str, int], pilot: Pilot) -> None:
    for task in tasks:
        if task not in ids:
            raise ConfigError(f"panel.tasks: the evaluator has no {task}")
        try:
            prompt_for(ids[task], pilot.config, pilot.offer)
        except BadMessage as error:
            raise ConfigError(f"panel.tasks: {task}: {error}") from error


def _sole_result(folder: Path, given: Evaluator, trial: Trial) -> dict[str, float]:
    paths = [*folder.glob("json/*.json"), *folder.glob("metrics/*.json")]
    if len(paths) != 1:
        raise ValueError(f"it wrote {len(paths) or 'no'} result files")
    found = Rollout.named_by(paths[0])
    if found.task != trial.task or (given.generation == 2026 and found.instance != trial.instance):
        raise ValueError(f"it ran another instance, and wrote {paths[0].name}")
    return read_rollout(paths[0])
