"""The policy's side of a BEHAVIOR trial, wherever the evaluator runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from drivers.behavior.pilot import Pilot
from rtcore.behavior import check_config, open_pilot
from rtcore.errors import ConfigError
from rtcore.study.plan import Study, Trial
from rtcore.study.server import require_server_settings


def check_settings(study: Study) -> None:
    for setting in study.settings:
        try:
            check_config(setting.config)
        except ConfigError as error:
            raise ConfigError(f"{setting.name}: {error}") from error


@contextmanager
def pilot_for(study: Study, trial: Trial) -> Iterator[Pilot]:
    config, record = study.config(trial), study.file.record
    behavior = replace(config.behavior, host="127.0.0.1", port=0, record=record, video=record)
    with open_pilot(replace(config, behavior=behavior), shared=True) as pilot:
        if behavior.remote:
            require_server_settings(trial.setting, pilot.offer)
        yield pilot
