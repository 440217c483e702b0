"""A study as its TOML file gives it. docs/studies.md lists the keys."""
# ruff: noqa: RUF012

from typing import Annotated, Literal

from msgspec import Meta, field

from rtcore.config import SIMULATOR_RESPONSE_TIMEOUT_S, Name, Section, Seed
from rtcore.config_file import Table

SourceName = Literal["sim", "evaluator", "in_process", "results", "arms"]
Point = Literal["at_last_progress", "before_last_progress", "before_first_drop"]
Render = Literal["full", "direct"]
Label = Annotated[str, Meta(pattern=r"^\w([\w .+=-]{0,62}\w)?\Z")]  # it names a folder
Steps = Annotated[int, Meta(ge=1, le=100_000)]


class Changes(Section, frozen=True):
    """What makes a setting. The tables override the experiment's sections of the same names."""

    run: Table = {}
    robot: Table = {}
    workspace: Table = {}
    cameras: Table = {}
    control: Table = {}
    limits: Table = {}
    strategy: Table = {}
    policy: Table = {}
    sim: Table = {}
    behavior: Table = {}
    render: Render | None = None  # BEHAVIOR's
    results: Name | None = None  # a folder that BEHAVIOR's evaluator has filled
    restart: Point | None = None
    forget_stage: bool | None = None
    offset: (
        tuple[Annotated[float, Meta(ge=0, le=1)], Annotated[float, Meta(ge=0, le=180)]] | None
    ) = None  # metres and degrees


class Baseline(Changes, frozen=True):
    name: Label = "baseline"


class Span(Section, frozen=True):
    first: Seed
    count: Annotated[int, Meta(ge=1, le=10_000)]


class Panel(Section, frozen=True):
    tasks: Annotated[
        tuple[Annotated[str, Meta(min_length=1, max_length=100)], ...], Meta(max_length=1000)
    ] = ()
    instances: Span | Annotated[tuple[Seed, ...], Meta(max_length=10_000)] = ()
    prompts: dict[str, Name] = {}  # by task, in place of run.prompt
    time_limit: Annotated[float, Meta(ge=0.1, le=100)] = 1.5  # simulator: times the script's time


class Restarts(Section, frozen=True):
    every_steps: Steps = 10  # between two snapshots
    lookback_steps: Steps = 300  # from before the last progress to it
    drop: Annotated[float, Meta(gt=0, le=1)] = 0.05  # in predicted progress, from its highest


class Planner(Section, frozen=True):
    randomised: bool = False
    promising: Annotated[float, Meta(ge=0, le=1)] = 0.4  # the task's success rate, or Q earned


class Evaluator(Section, frozen=True):
    """How BEHAVIOR is run."""

    gpus: Annotated[tuple[Annotated[int, Meta(ge=0, le=255)], ...], Meta(max_length=256)] = ()
    mode: Literal["train", "public_test", "hidden_test"] = "public_test"
    max_steps: Annotated[int, Meta(ge=1, le=10**6)] | None = None  # None: the evaluator's limit
    # For one call to the child process of `behavior.python`, such as loading a scene.
    response_timeout_s: Annotated[float, Meta(gt=0, le=10**6)] = SIMULATOR_RESPONSE_TIMEOUT_S
    # The rest are for its command line.
    python: Name | None = None  # starts its Python. None: `behavior.python`, or else "python"
    generation: Literal[2025, 2026] = 2026
    arguments: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()
    timeout_s: Annotated[float, Meta(gt=0, le=10**6)] = 43_200.0  # for one rollout


class StudyFile(Section, frozen=True):
    config: Name | None = None
    source: SourceName = "sim"
    folder: Label | None = None  # studies with the same one share the settings that they both name
    noise_floor: bool = True
    record: bool = False
    response: bool = False  # measures it, in the simulator
    panel: Panel = field(default_factory=Panel)
    baseline: Baseline = field(default_factory=Baseline)
    variants: Annotated[dict[Label, Changes], Meta(max_length=100)] = {}
    restarts: Restarts = field(default_factory=Restarts)
    collect: Planner | None = None
    evaluator: Evaluator = field(default_factory=Evaluator)
