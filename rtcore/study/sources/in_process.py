"""BEHAVIOR through `Environment`, with which an episode can be saved and restarted."""

import math
import signal

from drivers.behavior.environment import Environment, SimulatorCrashed
from drivers.behavior.pilot import Pilot
from drivers.behavior.snapshot import Snapshot
from drivers.behavior.tasks import NAMES_2025
from rtcore.config import SIMULATOR_RESPONSE_TIMEOUT_S
from rtcore.episode.summary import Summary
from rtcore.errors import ConfigError
from rtcore.scoring import Score
from rtcore.study import rollout
from rtcore.study.plan import Study, Trial
from rtcore.study.result import Outcome
from rtcore.study.sources.piloting import check_settings, pilot_for
from rtcore.websocket.codec import BadMessage

TASKS: tuple[str, ...] = NAMES_2025

# By `Study.scene`. It is never closed: the worker is replaced for another scene, which ends it.
_environments: dict[tuple[str, ...], Environment] = {}


def check(study: Study) -> None:
    check_settings(study)
    has_child = any(setting.config.behavior.python for setting in study.settings)
    if study.file.evaluator.response_timeout_s != SIMULATOR_RESPONSE_TIMEOUT_S and not has_child:
        raise ConfigError("evaluator.response_timeout_s has no effect without behavior.python")


def run(study: Study, trial: Trial) -> Outcome:
    try:
        return _run_attempt(study, trial)
    except SimulatorCrashed:  # one retry, as after a worker's death: memory may have been short
        return _run_attempt(study, trial)


def _run_attempt(study: Study, trial: Trial) -> Outcome:
    # SIGALRM kills the worker, even if a simulator in its own process is blocked in native code.
    signal.alarm(math.ceil(study.file.evaluator.timeout_s))
    scene = study.scene(trial)
    try:
        with pilot_for(study, trial) as pilot:
            if scene not in _environments:
                _environments[scene] = _create_environment(study, trial)
            return rollout.play(study, trial, Episode(_environments[scene], pilot, trial))
    except SimulatorCrashed:
        _environments.pop(scene, None)
        raise
    finally:
        signal.alarm(0)


def _create_environment(study: Study, trial: Trial) -> Environment:
    evaluator, setting = study.file.evaluator, trial.setting
    return Environment(
        trial.task,
        setting.render,
        evaluator.mode,
        evaluator.max_steps,
        python=setting.config.behavior.python,
        response_timeout_s=evaluator.response_timeout_s,
        log_path=study.get_evaluator_log_path(trial),
    )


class Episode:
    def __init__(self, environment: Environment, pilot: Pilot, trial: Trial) -> None:
        self._environment, self._pilot = environment, pilot
        if trial.snapshot:
            self._observation, state = environment.restore(Snapshot.decode(trial.snapshot))
            pilot.restore(rollout.policy_state(trial, state))
        else:
            self._observation = environment.reset(trial.instance)
        try:
            pilot.begin(self._observation)
        except BadMessage as error:
            raise ConfigError(f"{trial.task}: {error}") from error

    @property
    def score(self) -> Score:
        return self._environment.score

    @property
    def progress(self) -> float | None:
        return self._pilot.sessions[0].exchange.progress

    def step(self) -> None:
        self._observation = self._environment.step(self._pilot.act(self._observation).ravel())

    def snapshot(self) -> bytes:
        return self._environment.snapshot(self._pilot.save()).encode()

    def offset(self, x: float, y: float, yaw: float) -> None:
        self._observation = self._environment.offset_base(x, y, yaw)

    def note(self, name: str, detail: str) -> None:
        self._pilot.note(name, detail)

    def finish(self) -> Summary:
        return self._pilot.reset()[0].summary
