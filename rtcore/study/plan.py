"""A study with its settings worked out, and the trials that it is made of."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import asdict, replace

from rtcore.config import Config
from rtcore.config_file import convert, list_stated_keys, locate, overridden, read_table
from rtcore.episode.aborted import EPISODES_DIRECTORY
from rtcore.errors import ConfigError
from rtcore.study.file import Changes, Planner, Point, Render, Span, StudyFile
from rtcore.study.result import Key
from rtcore.study.sources import SOURCES, Source
from rtcore.study.unused_keys import reject_unused_setting_keys, reject_unused_study_keys

SIM_CONFIG = "configs/sim.toml"
FIRST_ATTEMPT = "first attempt"


class Setting(Struct, frozen=True):
    name: str
    config: Config
    stated_keys: tuple[str, ...] = ()  # of `config`, without those that it inherits
    render: Render = "full"
    results: str | None = None
    restart: Point | None = None
    forget_stage: bool = False
    offset: tuple[float, float] | None = None
    queries_endpoint: bool = False  # in our simulator, if `policy.endpoint` is stated

    def again(self, name: str, later: int = 1) -> "Setting":
        """The same, with other noise."""
        config = overridden(self.config, [f"run.repeat={self.config.run.repeat + later}"])
        return replace(self, name=name, config=config)


class Trial(NamedTuple):
    setting: Setting
    task: str
    instance: int
    snapshot: bytes | None = None  # to go on from
    keeps_snapshots: bool = False

    @property
    def key(self) -> Key:
        return self.task, self.instance


class Study(NamedTuple):
    name: str
    file: StudyFile
    baseline: Setting
    variants: tuple[Setting, ...]
    instances: Sequence[int]
    folder: Path

    @property
    def source(self) -> Source:
        return SOURCES[self.file.source]

    @property
    def repeated(self) -> Setting | None:
        """The baseline's second run, from which the noise floor comes."""
        wanted = self.file.noise_floor and not self.source.is_finished
        return self.baseline.again(f"{self.baseline.name} again") if wanted else None

    @property
    def settings(self) -> list[Setting]:
        return [self.baseline, *filter(None, [self.repeated]), *self.variants]

    @property
    def restarts(self) -> bool:
        return bool(self.file.collect) or any(s.restart for s in (self.baseline, *self.variants))

    @property
    def panel(self) -> list[Key]:
        return [(task, instance) for task in self.file.panel.tasks for instance in self.instances]

    def loads_model(self, setting: Setting) -> bool:
        """Or else a server that is already running has it."""
        is_remote = self.source.is_behavior and setting.config.behavior.remote
        return not (self.source.has_operator or setting.queries_endpoint or is_remote)

    def scene(self, trial: Trial) -> tuple[str, ...]:
        """Return what a worker's process cannot change: OmniGibson's scene, and JAX's device."""
        config = trial.setting.config
        key = trial.task, trial.setting.render, config.behavior.python or ""
        return *(key if self.source.keeps_scene else ()), config.policy.device or ""

    def get_evaluator_log_path(self, trial: Trial) -> Path:
        return self.folder / trial.setting.name / "evaluator" / f"{file_stem(*trial.key)}.log"

    def config(self, trial: Trial) -> Config:
        """Return the trial's configuration. The seed pairs the noise, and lays out the scene."""
        config = trial.setting.config
        run = {
            "task": trial.task,
            "seed": (config.run.seed + trial.instance) % 2**63,
            "prompt": self.file.panel.prompts.get(trial.task, config.run.prompt),
            "output_dir": str(self.folder / trial.setting.name / EPISODES_DIRECTORY),
        }
        return overridden(config, (), {"run": run})


def file_stem(task: str, instance: int) -> str:
    return f"{quote(task, ' ')}_{instance}"


def load_study(
    path: str | Path,
    overrides: Iterable[str] = (),
    output: str | None = None,
    is_collection: bool = False,
) -> Study:
    """An override is of the study's keys, or else of its baseline's experiment."""
    path = locate(path)
    own: list[str] = []
    passed: list[str] = []
    for override in overrides:
        section = override.split("=")[0].split(".")[0].strip().lower()
        (passed if section in Config.__struct_fields__ else own).append(override)
    table = read_table(path)
    file = convert(table, own, StudyFile, path)
    if is_collection:
        file = replace(file, collect=file.collect or Planner())
    if not file.panel.tasks:
        known = getattr(SOURCES[file.source].module, "TASKS", ())
        file = replace(file, panel=replace(file.panel, tasks=tuple(known)))

    def apply_changes(
        base: Setting, name: str, changes: Changes, overrides: Sequence[str] = ()
    ) -> Setting:
        given = {key: value for key, value in asdict(changes).items() if value is not None}
        tables = {key: given.pop(key) for key in Config.__struct_fields__}
        sections = {key: section for key, section in tables.items() if section}
        if changes.results:
            given["results"] = str(path.parent / Path(changes.results).expanduser())
        try:
            given |= {"name": name, "config": overridden(base.config, overrides, sections)}
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from error
        keys = tuple(list_stated_keys(sections, overrides, Config))
        queries_endpoint = base.queries_endpoint or _selects_endpoint(file, keys)
        return replace(base, **given, stated_keys=keys, queries_endpoint=queries_endpoint)

    experiment = _load_experiment(file, path)
    baseline = apply_changes(experiment, file.baseline.name, file.baseline, passed)
    variants = tuple(apply_changes(baseline, *item) for item in file.variants.items())
    given = file.panel.instances
    instances = range(given.first, given.first + given.count) if isinstance(given, Span) else given
    home = Path(baseline.config.run.output_dir) / "studies" / (file.folder or path.stem)
    folder = Path(output or home).expanduser().resolve()
    study = Study(path.stem, file, baseline, variants, instances, folder)
    _check(study)
    reject_unused_study_keys(file, list_stated_keys(table, own, StudyFile), study.restarts)
    for setting in baseline, *variants:
        reject_unused_setting_keys(
            file, setting.name, setting.config, setting.stated_keys, study.loads_model(setting)
        )
    return study


def _load_experiment(file: StudyFile, study_path: Path) -> Setting:
    beside = study_path.parent / Path(file.config or "").expanduser()
    path = beside if beside.is_file() else file.config or SIM_CONFIG
    table = read_table(path)
    queries_endpoint = _selects_endpoint(file, list_stated_keys(table, (), Config))
    return Setting("", convert(table, (), Config, path), queries_endpoint=queries_endpoint)


def _selects_endpoint(file: StudyFile, stated_keys: Sequence[str]) -> bool:
    return file.source == "sim" and "policy.endpoint" in stated_keys


def _check(study: Study) -> None:
    file, names = study.file, [FIRST_ATTEMPT, *(s.name.casefold() for s in study.settings)]
    listed = {
        "settings": names,
        "panel.tasks": file.panel.tasks,
        "panel.instances": study.instances,
    }
    for key, items in listed.items():
        if twice := [str(item) for item, count in Counter(items).items() if count > 1]:
            raise ConfigError(f"{key}: given twice: {', '.join(twice)}")
        if not items and not study.source.is_finished:
            raise ConfigError(f"{key} must list at least one")
    if unknown := file.panel.prompts.keys() - set(file.panel.tasks):
        raise ConfigError(f"panel.prompts: not in panel.tasks: {', '.join(sorted(unknown))}")
    for setting in study.settings:
        if reason := _misfit(setting, study.baseline, study.source):
            raise ConfigError(f"{setting.name}: {reason}")


def _misfit(setting: Setting, baseline: Setting, source: Source) -> str | None:
    keys = setting.stated_keys
    if "run.task" in keys or setting.config.run.seed != baseline.config.run.seed:
        return "panel.tasks and panel.instances give each setting the same run.task and run.seed"
    if setting.restart and not source.has_snapshots:
        return "a restart needs the source sim or in_process"
    if (setting.forget_stage or setting.offset) and not setting.restart:
        return "forget_stage and offset need a restart"
    if bool(setting.results) != source.is_finished:
        return "each setting has results if the source is results, and none has otherwise"
    if setting.render != "full" and not source.is_behavior:
        return "render is BEHAVIOR's; the simulator has sim.oversample"
    return None
