"""One line of a preflight."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from rtcore.errors import Refused

Level = Literal["ok", "warning", "failed"]


class Finding(Struct, frozen=True):
    level: Level
    subject: str
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}" + (
            f". To fix: {self.remedy}" if self.remedy else ""
        )


def require_no_failure(findings: Iterable[Finding]) -> None:
    """Raise `Refused`, listing each finding whose level is "failed"."""
    if failed := [str(finding) for finding in findings if finding.level == "failed"]:
        raise Refused(f"the preflight failed: {'; '.join(failed)}")
