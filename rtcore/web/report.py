"""Episodes as one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rtcore.config_file import flattened
from rtcore.daemon.feed import Thumbnail
from rtcore.episode.summary import Spread
from rtcore.recording import Recording
from rtcore.web.charts import Charts
from rtcore.web.findings import Remark, remarks

EVEN_FRAMES, MOST_FRAMES, MOST_EVENTS = 4, 8, 200
UNUSED = "velocity", "torque"  # of a tick's columns
MARGIN_S = 1.0
UNKNOWN = "\N{EN DASH}"
SEAM_MEASURES = {
    ("policy", "prefix_error"): "Prefix error",
    ("policy", "position_jump"): "Position jump, as it came",
    ("played", "position_jump"): "Position jump, as played",
    ("played", "inner_bend"): "The same inside a chunk",
    ("played", "velocity_jump"): "Velocity jump, as played",
    ("played", "jerk"): "Jerk of the rows, as played",
    ("command", "acceleration"): "Command acceleration near seams (/s²)",
    ("command", "acceleration_elsewhere"): "The same elsewhere (/s²)",
    ("command", "jerk"): "Command jerk near seams (/s³)",
    ("command", "jerk_elsewhere"): "The same elsewhere (/s³)",
}


def render(recordings: Sequence[Recording], around_s: Sequence[float] = ()) -> str:
    """`around_s` are times from each episode's start, near which no tick is left out."""
    environment = Environment(
        loader=PackageLoader("rtcore.web", "assets"), autoescape=True, undefined=StrictUndefined
    )
    environment.policies["json.dumps_function"] = lambda x, **_: msgspec.json.encode(x).decode()
    episodes = [_episode(each, around_s) | {"number": n} for n, each in enumerate(recordings)]
    return environment.get_template("report.html").render(
        episodes=episodes, settings=_differing_settings(recordings)
    )


def _episode(recording: Recording, around_s: Sequence[float]) -> dict[str, Any]:
    found, start_s = remarks(recording), recording.start_s
    asked_s = [start_s + seconds for seconds in around_s]
    moments_s = [*asked_s, *(r.time_s for r in found if r.time_s is not None)]
    charts = Charts(recording, start_s, moments_s[: len(asked_s) + MOST_FRAMES])
    first_s, last_s = _drive(recording)
    timing = [charts.timeline(), charts.latency(), charts.seam_sizes(), charts.limiter()]
    timing += [charts.jitter(), charts.temperature()]
    return {
        "recording": recording,
        "remarks": found,
        "figures": dict(_figures(recording)),
        "seams": dict(_seam_figures(recording)),
        "frames": list(_key_frames(recording, moments_s)),
        "events": _events(recording),
        "plot": {
            "seconds": max(recording.end_s - start_s, 0.1),
            "span": [max(first_s - start_s - MARGIN_S, 0), last_s - start_s + MARGIN_S],
            "seams": charts.seams(),
            "faults": [e.time_s - start_s for e in recording.events if e.name == "fault"],
            "timing": timing,
            "joints": [charts.joint(index) for index in range(len(recording.joints))],
        },
    }


def _drive(recording: Recording) -> tuple[float, float]:
    """From the policy's first query until it last let go. The whole file if it never drove."""
    if not (len(recording.queries) and recording.driving):
        return recording.start_s, recording.end_s
    return float(recording.queries["time_s"][0]), min(recording.driving[-1][1], recording.end_s)


def _figures(recording: Recording) -> Iterator[tuple[str, str]]:
    summary = recording.summary
    refusals = ", ".join(f"{count} {why}" for why, count in summary.chunks.rejected.items())
    yield "Operator's mark", recording.mark or UNKNOWN
    yield "Simulator's verdict", {True: "success", False: "failure", None: UNKNOWN}[summary.success]
    yield "Policy drove", f"{summary.seconds:.1f} s"
    yield "Chunks accepted", f"{summary.chunks.accepted:,}"
    yield "Chunks refused", refusals or "0"
    yield "Underruns", str(summary.underruns)
    known = recording.header.format_version >= 3  # before that, ticks did not name their chunks
    yield "Time without rows", f"{summary.seconds_without_rows:.2f} s" if known else UNKNOWN
    yield "Latency (p50 / p99 / max)", _spread(summary.latency_ms, "ms")
    yield "Period error (p50 / p99 / max)", _spread(summary.period_error_us, "µs")
    yield "Ticks missed", f"{summary.missed_ticks:,} of {summary.ticks + summary.missed_ticks:,}"
    yield "Ticks limited", f"{summary.limited_ticks:,}"
    yield "Ticks guarded", f"{summary.guarded_ticks:,}"
    yield "Faults", str(len(summary.faults))
    yield "Model", f"{summary.model.weights}, {recording.header.policy.runtime}"


def _spread(spread: Spread, unit: str) -> str:
    return f"{spread.p50:,.1f} / {spread.p99:,.1f} / {spread.max:,.1f} {unit}"


def _seam_figures(recording: Recording) -> Iterator[tuple[str, list[str]]]:
    for (stage, measure), label in SEAM_MEASURES.items():
        parts = getattr(recording.summary.seams, stage)
        found = (parts.get(part, {}).get(measure) for part in ("joints", "grippers"))
        yield label, [f"{_short(x.mean)} / {_short(x.p99)}" if x else UNKNOWN for x in found]


def _short(number: float) -> str:
    return (
        f"{number:,.0f}" if number >= 100 else f"{number:.3g}" if number >= 1 else f"{number:.4f}"
    )


def _key_frames(
    recording: Recording, moments_s: Sequence[float]
) -> Iterator[tuple[float, dict[str, str]]]:
    """Evenly through the policy's drive, and at the moments that the findings name."""
    times_s = [*np.linspace(*_drive(recording), EVEN_FRAMES), *moments_s][:MOST_FRAMES]
    for time_s in sorted({round(t - recording.start_s, 1): t for t in times_s}.values()):
        if pictures := recording.video.at(time_s):
            jpegs = {name: Thumbnail.of(*picture).jpeg for name, picture in pictures.items()}
            yield time_s, {name: b64encode(jpeg).decode() for name, jpeg in jpegs.items()}


def _events(recording: Recording) -> list[Remark]:
    """Faults are never among those that are left out."""
    events = [
        Remark(
            "bad" if e.name == "fault" else "note", f"{e.name}: {e.detail}".rstrip(": "), e.time_s
        )
        for e in recording.events
    ]
    events += [
        Remark("warning", f"reply {query['number']} refused: {query['refusal']}", query["ended_s"])
        for query in recording.refused
    ]
    kept = sorted(events, key=lambda event: event.level != "bad")[:MOST_EVENTS]
    rest = [Remark("note", f"and {len(events) - len(kept):,} more")] * (len(events) > len(kept))
    return sorted(kept, key=lambda event: event.time_s or 0) + rest


def _differing_settings(recordings: Sequence[Recording]) -> dict[str, list[object]]:
    """But for where each run kept its sockets and files, which always differs."""
    tables = [dict(flattened(recording.config)) for recording in recordings]
    keys = dict.fromkeys(key for table in tables for key in table)
    rows = {key: [table.get(key, UNKNOWN) for table in tables] for key in keys}
    return {
        key: row
        for key, row in rows.items()
        if any(value != row[0] for value in row)
        and not any(word in key for word in ("endpoint", "buses", "output_dir", "can_log"))
    }
