"""Where results come from: a module for each source, and here the ways in which they differ."""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from rtcore.study.file import SourceName


class Source(NamedTuple):
    """Unless told otherwise, its module has `check(study)`, and `run(study, trial)` for workers."""

    name: SourceName
    is_behavior: bool = False  # so a setting has a render, and a worker needs a GPU
    has_snapshots: bool = False
    keeps_scene: bool = False  # a process can load only one
    has_operator: bool = False  # its `Operator` runs the trials, with a server that is already up
    is_finished: bool = False  # nothing is run: it has only `read(study)`

    @property
    def module(self) -> ModuleType:
        """Imported when it is used, as each needs other extras."""
        return import_module(f"{__name__}.{self.name}")


SOURCES = {
    source.name: source
    for source in (
        Source("sim", has_snapshots=True),
        Source("arms", has_operator=True),
        Source("evaluator", is_behavior=True),
        Source("in_process", is_behavior=True, has_snapshots=True, keeps_scene=True),
        Source("results", is_behavior=True, is_finished=True),
    )
}
