"""What is missing from a truncated or corrupt episode file."""

import math

from msgspec import Struct

MAX_DESCRIBED_GAPS = 5


class Gap(Struct, frozen=True):
    """A range of the file that cannot be read, and the time between the records around it."""

    offset: int
    end_offset: int
    reason: str
    first_s: float  # -inf at the start of the file
    last_s: float  # inf at its end


class Damage(Struct, frozen=True):
    gaps: list[Gap]
    missing_records: dict[str, int] | None  # by topic; None if the file's index is missing too
    is_mark_lost: bool

    @property
    def lossy_gaps(self) -> list[Gap]:
        """The gaps, unless the index proves that every record was recovered."""
        return [] if self.missing_records == {} else self.gaps

    def describe(self, start_s: float) -> str:
        """Return one line of text, with times counted from `start_s`."""
        parts = [_describe_gap(gap, start_s) for gap in self.gaps[:MAX_DESCRIBED_GAPS]]
        if (omitted_count := len(self.gaps) - len(parts)) > 0:
            parts.append(f"{omitted_count} more ranges are unreadable")
        if self.is_mark_lost:
            parts.append("the operator's mark is unreadable")
        if self.missing_records is None:
            parts.append("the number of missing records is unknown")
        else:
            counts = (f"{count} of {topic}" for topic, count in self.missing_records.items())
            parts.append(f"missing records: {', '.join(counts) or 'none'}")
        return "; ".join(parts)


def _describe_gap(gap: Gap, start_s: float) -> str:
    first = "the start" if math.isinf(gap.first_s) else f"{gap.first_s - start_s:.2f} s"
    last = "the end" if math.isinf(gap.last_s) else f"{gap.last_s - start_s:.2f} s"
    return f"from {first} to {last} (bytes {gap.offset} to {gap.end_offset}), {gap.reason}"
