"""The keys that have no effect with a study's source. A study that states one is rejected.

The experiment's file may have them, as other commands read it too.
"""

from collections.abc import Collection, Iterable

from rtcore.config import Config
from rtcore.errors import ConfigError
from rtcore.study.file import StudyFile
from rtcore.study.sources import SOURCES

# In all tables, a section's name stands for all of its keys.
STUDY_KEYS = {
    "sim": ("evaluator",),
    "arms": ("evaluator", "panel.time_limit"),
    "evaluator": ("evaluator.response_timeout_s", "panel.time_limit"),
    "in_process": (
        "evaluator.python", "evaluator.generation", "evaluator.arguments", "panel.time_limit",
    ),
    "results": ("evaluator", "panel.time_limit", "panel.prompts"),
}  # fmt: skip
DAEMON_KEYS = (
    "run.max_seconds", "policy.listen",
    "cameras.endpoint", "cameras.devices", "cameras.width", "cameras.height", "cameras.rate_hz",
    "control.lower_at_c", "control.priority", "control.cpu", "control.spin_us",
)  # fmt: skip
BEHAVIOR_KEYS = (
    *DAEMON_KEYS, "workspace", "sim", "control.feedback_timeout_s",
    "behavior.host", "behavior.port", "behavior.environments", "behavior.record", "behavior.video",
)  # fmt: skip
EXPERIMENT_KEYS = {
    "sim": (*DAEMON_KEYS, "behavior", "sim.camera_hz", "sim.can_log"),
    "arms": ("behavior",),  # the others are compared with the daemon's
    "evaluator": BEHAVIOR_KEYS,
    "in_process": BEHAVIOR_KEYS,
    "results": Config.__struct_fields__,
}
ALWAYS_USED_KEYS = ("run.output_dir", "robot.driver", "robot.start_pose")
HINTS = {
    "run.max_seconds": "use panel.time_limit or evaluator.max_steps",
    "policy.endpoint": "set behavior.remote = true to query it",
    "run.prompt": "panel.prompts replaces it",
    "limits": "set behavior.limiter = true",
    "restarts": "no setting has a restart",
}


def reject_unused_study_keys(file: StudyFile, stated_keys: list[str], has_restarts: bool) -> None:
    source = SOURCES[file.source]
    always_records = source.has_operator or file.collect
    is_unused = {
        "restarts": not has_restarts,
        "noise_floor": file.noise_floor and (source.is_finished or file.collect),
        "response": file.response and file.source != "sim",
        "record": source.is_finished if file.record else always_records,
    }
    patterns = [*STUDY_KEYS[file.source], *filter(is_unused.get, is_unused)]
    _reject_keys(f"this study with source = {file.source}", _match_keys(stated_keys, patterns))


def reject_unused_setting_keys(
    file: StudyFile, name: str, config: Config, stated_keys: Collection[str], loads_model: bool
) -> None:
    unused = _find_unused_experiment_keys(file, config, stated_keys, loads_model)
    is_variant, prompt_count = name in file.variants, len(file.panel.prompts)
    is_unused = {
        "run.output_dir": is_variant,
        "run.prompt": prompt_count and (is_variant or prompt_count == len(file.panel.tasks)),
    }
    unused += _match_keys(stated_keys, filter(is_unused.get, is_unused))
    _reject_keys(f"the setting {name} with source = {file.source}", unused)


def find_unused_terms(
    file: StudyFile, config: Config, keys: Collection[str], loads_model: bool
) -> list[str]:
    """Return those of a stored setting's `keys` on which its results do not depend."""
    stored_names = ["time_limit", "response"] if file.source != "sim" else []
    # The stored `prompts` has each task's effective prompt, so `run.prompt` is redundant.
    unused = _match_keys(keys, [*STUDY_KEYS[file.source], *stored_names, "run.prompt"])
    return unused + _find_unused_experiment_keys(file, config, keys, loads_model)


def _find_unused_experiment_keys(
    file: StudyFile, config: Config, keys: Collection[str], loads_model: bool
) -> list[str]:
    is_behavior = SOURCES[file.source].is_behavior
    is_unused = {
        "policy.endpoint": loads_model,
        "policy.keys": loads_model,
        "run.wait_seconds": loads_model and not is_behavior,
        "robot": is_behavior,
        "limits": is_behavior and not config.behavior.limiter,
        "behavior.python": file.evaluator.python,
    }
    patterns = [*EXPERIMENT_KEYS[file.source], *filter(is_unused.get, is_unused)]
    return [key for key in _match_keys(keys, patterns) if key not in ALWAYS_USED_KEYS]


def _match_keys(keys: Iterable[str], patterns: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{pattern}." for pattern in patterns)
    return [key for key in keys if f"{key}.".startswith(prefixes)]


def _reject_keys(context: str, keys: list[str]) -> None:
    if keys:
        hints = [f"; {hint}" for pattern, hint in HINTS.items() if _match_keys(keys, [pattern])]
        raise ConfigError(f"{', '.join(keys)}: no effect in {context}{''.join(hints)}")
