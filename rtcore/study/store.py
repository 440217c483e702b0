"""A study's folder: one file for each rollout, so that a study which was killed goes on."""

import fcntl
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rtcore.config import RunConfig
from rtcore.config_file import differences
from rtcore.episode.aborted import EPISODES_DIRECTORY, SETTING_FILE, find_aborted_episodes
from rtcore.errors import ConfigError, Fault
from rtcore.local_policy import load_service
from rtcore.snapshot import Snapshot
from rtcore.stored import decode_json, write_whole
from rtcore.study.file import Evaluator, Point, Restarts
from rtcore.study.plan import Setting, Study, Trial, file_stem
from rtcore.study.result import FORMAT_VERSION, Aborted, Key, Outcome, Result
from rtcore.study.unused_keys import find_unused_terms

log = logging.getLogger(__name__)

EVALUATORS_RULES = ("mode", "max_steps", "generation", "arguments")
SIMULATOR_REVISION = 2  # raise it when the same configuration gives other rollouts
NAMING_THE_MODEL = ("checkpoint", "task_checkpoints", "tokenizer", "asset_id", "dtype", "endpoint")


class Terms(Struct, frozen=True):
    """All that a setting's results depend on, beside the task and the instance."""

    source: str
    setting: Setting
    time_limit: float
    restarts: Restarts | None
    record: bool
    response: bool
    prompts: dict[str, str]
    evaluator: Evaluator
    format_version: int = FORMAT_VERSION
    simulator_revision: int = 1


@contextmanager
def open_store(study: Study) -> Iterator["Store"]:
    try:
        study.folder.mkdir(parents=True, exist_ok=True)
        lock = (study.folder / ".lock").open("w")
    except OSError as error:
        raise ConfigError(f"--output: {error}") from error
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise ConfigError(f"another study is at work in {study.folder}") from error
        try:
            yield Store(study)
        except OSError as error:
            raise Fault(f"{error}; the results in {study.folder} are kept for a resume") from error


class Store:
    def __init__(self, study: Study) -> None:
        self.problems: list[str] = []  # with the files that were found
        self._study = study
        self._outdated_directory: Path | None = None  # has another simulator revision's results
        self._results: dict[str, dict[Key, Result]] = {}
        self._models: dict[bytes, tuple[str, Path]] = {}  # by the keys that name them
        self._aborted: dict[Path, Aborted] = {}  # by the path that the result would have had
        self._current: set[bytes] = set()  # those that have been held against their checkpoint

    def claim(self, setting: Setting) -> None:
        """Load its results, which must have the same terms, and rename aborted recordings."""
        folder, terms = self._study.folder / setting.name, self._terms(setting)
        folder.mkdir(exist_ok=True)
        self._results[setting.name] = {}
        if paths := sorted(set(folder.glob("*.json")) - {folder / SETTING_FILE}):
            old = _reset_host_settings(_read_terms(folder / SETTING_FILE))
            for path in paths:
                self._take_in(setting, path)
            if old.simulator_revision != terms.simulator_revision:
                terms = replace(terms, simulator_revision=old.simulator_revision)
                self._outdated_directory = folder
            begun = {task for task, _ in self._results[setting.name]}
            kept = {task: prompt for task, prompt in old.prompts.items() if task in begun}
            terms = replace(terms, prompts=kept | terms.prompts)
            now = replace(terms, prompts={task: terms.prompts[task] for task in kept})
            self._require_same_terms(folder, replace(old, prompts=kept), now)
        write_whole(folder / SETTING_FILE, msgspec.json.format(msgspec.json.encode(terms)))
        if not self.problems:  # a malformed result may have had a recording
            for path in find_aborted_episodes(folder.glob(f"{EPISODES_DIRECTORY}/*.mcap")):
                # It is not deleted: it may show why a rollout crashed, or have lost its result.
                renamed_path = path.rename(f"{path}.aborted")
                log.info("no result refers to the recording that is now %s", renamed_path)

    def results(self, setting: Setting, trials: Iterable[Trial]) -> list[Result]:
        """Those of that setting's trials, in their order. One that has no file is a problem."""
        found, ours = self._results[setting.name], [t for t in trials if t.setting is setting]
        for trial in self.to_do(ours):
            path = self._path(setting, trial.key)
            reason = f": {self._aborted[path]}" if path in self._aborted else ""
            self.problems.append(f"missing: {path}{reason}; repeat the command to run it")
        return [found[t.key] for t in ours if t.key in found]

    def to_do(self, trials: Iterable[Trial]) -> list[Trial]:
        """A file that cannot be read is left for its owner to look at."""
        return [t for t in trials if not self._path(t.setting, t.key).exists()]

    def add(self, trial: Trial, outcome: Outcome) -> None:
        setting, (result, snapshots) = trial.setting, outcome
        path = self._path(setting, trial.key)
        self._require_same_model(setting, result.model, path)
        for point, data in snapshots.items():
            write_whole(path.with_suffix(f".{point}.snapshot"), data)
        write_whole(path, msgspec.json.encode(result))
        self._results[setting.name][trial.key] = result

    def note_aborted(self, trial: Trial, reason: Aborted) -> None:
        self._aborted[self._path(trial.setting, trial.key)] = reason

    def remove(self, trial: Trial) -> None:
        self._path(trial.setting, trial.key).unlink()
        del self._results[trial.setting.name][trial.key]

    def snapshot(self, setting: Setting, result: Result, point: Point) -> bytes:
        path = self._path(setting, result.key).with_suffix(f".{point}.snapshot")
        try:
            Snapshot.decode(data := path.read_bytes(), path)  # here, where its file can be named
        except OSError as error:
            raise ConfigError(f"a snapshot is missing: {error}") from error
        return data

    def require_current_model(self, setting: Setting, to_do: Sequence[Trial]) -> None:
        """Compare the checkpoint's content with the stored results, unless a trial is about to."""
        policy, names = setting.config.policy, _model_names(setting)
        is_shipped = not (policy.checkpoint or policy.task_checkpoints)
        if is_shipped or names in self._current or names not in self._models:
            return
        self._current.add(names)
        if any(_model_names(trial.setting) == names for trial in to_do):
            return
        # On the CPU, as the workers need the GPU's memory. No hash depends on the precision.
        try:
            service = load_service(replace(policy, device="cpu", kernels="portable"), "plain")
        except ConfigError as error:
            log.warning("the stored results cannot be compared with their checkpoint: %s", error)
            return
        model = replace(service.offer.model, precision=self._models[names][0].rpartition("/")[2])
        self._require_same_model(setting, model.fingerprint, Path(policy.checkpoint or ""))

    def require_current_simulator(self) -> None:
        """Call before a rollout is run. Earlier results can still be read and reported."""
        if self._outdated_directory:
            raise ConfigError(
                f"{self._outdated_directory} holds results from another revision of the simulator, "
                "which new rollouts would not match: finish the study with the release that "
                "began it, or give another --output"
            )

    def _require_same_terms(self, directory: Path, old: Terms, new: Terms) -> None:
        study, setting = self._study, new.setting
        if setting.queries_endpoint != old.setting.queries_endpoint:
            origin = "a server" if old.setting.queries_endpoint else "a model that the study loaded"
            raise ConfigError(
                f"{directory} holds results of {origin}, which does not match policy.endpoint: "
                "move it away, or give another --output"
            )
        keys = [k.removeprefix("setting.").removeprefix("config.") for k in differences(old, new)]
        unused = find_unused_terms(study.file, setting.config, keys, study.loads_model(setting))
        if changed := [key for key in keys if key not in unused]:
            raise ConfigError(
                f"{directory} holds results with another {', '.join(changed)}: "
                "move it away, or give another --output"
            )

    def _terms(self, setting: Setting) -> Terms:
        file, config = self._study.file, setting.config
        terms = Terms(
            source=file.source,
            setting=setting,
            time_limit=file.panel.time_limit,
            restarts=file.restarts if self._study.restarts else None,
            record=file.record,
            response=file.response,
            prompts={t: file.panel.prompts.get(t, config.run.prompt) for t in file.panel.tasks},
            evaluator=file.evaluator,
            simulator_revision=SIMULATOR_REVISION if file.source == "sim" else 1,
        )
        return _reset_host_settings(terms)

    def _path(self, setting: Setting, key: Key) -> Path:
        return self._study.folder / setting.name / f"{file_stem(*key)}.json"

    def _take_in(self, setting: Setting, path: Path) -> None:
        try:
            result = decode_json(path.read_text("utf-8-sig"), Result, FORMAT_VERSION)
        except (OSError, ValueError, RecursionError) as error:
            self.problems.append(f"malformed: {path}: {error}; delete it to run it again")
            return
        if path != (proper := self._path(setting, result.key)):
            self.problems.append(f"duplicate: {path} holds the rollout of {proper.name}")
            return
        self._require_same_model(setting, result.model, path)
        self._results[setting.name][result.key] = result

    def _require_same_model(self, setting: Setting, model: str | None, path: Path) -> None:
        if model:
            earlier, first = self._models.setdefault(_model_names(setting), (model, path))
            if model != earlier:
                raise Fault(
                    f"the model has changed, though no setting asks for that: {first} was run "
                    f"with {earlier}, and {path} has {model}"
                )


def _reset_host_settings(terms: Terms) -> Terms:
    """Resets paths, GPUs and timeouts to their defaults, so that a study can resume with others."""
    config = terms.setting.config
    run = replace(config.run, output_dir=RunConfig("-").output_dir)
    config = replace(config, run=run, behavior=replace(config.behavior, python=None))
    return replace(
        terms,
        setting=replace(terms.setting, config=config, stated_keys=()),
        evaluator=Evaluator(**{key: getattr(terms.evaluator, key) for key in EVALUATORS_RULES}),
    )


def _model_names(setting: Setting) -> bytes:
    values = [getattr(setting.config.policy, key) for key in NAMING_THE_MODEL]
    return msgspec.json.encode([*values, setting.queries_endpoint])


def _read_terms(path: Path) -> Terms:
    try:
        return decode_json(path.read_text("utf-8-sig"), Terms, FORMAT_VERSION)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from error
