"""What one rollout came to. This is a stored format."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from rtcore.episode.summary import Summary
from rtcore.study.file import Point

FORMAT_VERSION = 1
STEP_HZ = 30  # an episode's length is counted as in BEHAVIOR

Key = tuple[str, int]  # task and instance, on which results pair
Metrics = dict[str, Annotated[float, Meta(ge=-1e15, le=1e15)]]


class Result(Struct, frozen=True):
    """`metrics` has `q` and `success`, and whatever else the source could measure."""

    task: str
    instance: int
    metrics: Metrics
    model: str | None = None  # its fingerprint
    episode: str | None = None  # the recording
    crash: str | None = None
    points: tuple[Point, ...] = ()  # from which it can be restarted
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        if not (0 <= self.metrics.get("q", -1) <= 1 and self.metrics.get("success") in (0, 1)):
            raise ValueError("metrics must have a q from 0 to 1, and a success of 0 or 1")

    @property
    def key(self) -> Key:
        return self.task, self.instance

    @property
    def failed(self) -> bool:
        return not self.metrics["success"]

    @classmethod
    def crashed(cls, task: str, instance: int, reason: str) -> "Result":
        """It earns nothing, as in the BEHAVIOR challenge."""
        return cls(task, instance, {"q": 0, "success": 0}, crash=reason)

    @classmethod
    def of(cls, task: str, instance: int, outcome: Metrics, summary: Summary) -> "Result":
        metrics = {name: float(value) for name, value in (outcome | _measures(summary)).items()}
        return cls(task, instance, metrics, summary.model.fingerprint, summary.episode or None)


class Outcome(NamedTuple):
    result: Result
    snapshots: dict[Point, bytes] = {}  # noqa: RUF012


class Aborted(Exception):
    """A rollout has no result, for a cause other than its policy. It runs again on resume."""


def _measures(summary: Summary) -> Metrics:
    chunks, seams = summary.chunks, summary.seams
    refused = sum(chunks.rejected.values())
    found = {
        "evaluations": round(chunks.evaluations * (chunks.accepted + refused)),
        "refused": refused / max(chunks.accepted + refused, 1),
        "without_rows": summary.seconds_without_rows / (summary.seconds or 1),
        "faults": len(summary.faults),
    }
    for name, figures, key in (
        ("prefix_error", seams.policy, "prefix_error"),
        ("position_jump", seams.policy, "position_jump"),
        ("velocity_jump", seams.policy, "velocity_jump"),
        ("played_jump", seams.played, "position_jump"),
        ("jerk", seams.command, "jerk"),
    ):
        if figure := figures.get("joints", {}).get(key):
            found[name] = figure.mean
    return found
