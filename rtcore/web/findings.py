"""What a report says first: what happened in an episode, and why, in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from rtcore.arrays import Floats
from rtcore.motion.upkeep import WARNING_MARGIN_C
from rtcore.recording import Recording
from rtcore.recording.trace import Table, rows_between

APART_S = 1.0  # between two sharp moments
SHARP_RAD_S2 = 1.0  # below this nobody would call it a jerk
CAUSE_S = 0.1  # how long after its cause a change of speed may peak
OFTEN_LIMITED, NOTABLE_LAG_RAD = 0.05, 0.05
ROUGH_SEAM, LEAST_JUMP_RAD = 3.0, 0.005  # against the bend inside a chunk, and by itself
NOTABLE_JITTER_US = 1000


class Remark(NamedTuple):
    level: Literal["bad", "warning", "good", "note"]
    text: str
    time_s: float | None = None  # on the episode's clock


def remarks(recording: Recording) -> list[Remark]:
    """The outcome, and then the worst first."""
    found = [
        remark
        for check in (_faults, _replies, _seams, _limiter, _timing, _motors, _sharp_moments)
        for remark in check(recording)
    ]
    order = ("bad", "warning", "good", "note")
    return [_outcome(recording), *sorted(found, key=lambda remark: order.index(remark.level))]


def _outcome(recording: Recording) -> Remark:
    success, mark = recording.summary.success, recording.mark
    drove = f"The policy drove for {recording.summary.seconds:.1f} s"
    verdicts = [f"the operator marked it as {mark}"] if mark else []
    if success is not None:
        verdicts.append(f"the simulator saw {'success' if success else 'no success'}")
    text = f"{drove}; {', and '.join(verdicts) or 'no outcome was recorded'}."
    good = {"success": True, "failure": False, "void": None, None: success}[mark]
    return Remark("note" if good is None else "good" if good else "bad", text)


def _faults(recording: Recording) -> Iterator[Remark]:
    faults = [event for event in recording.events if event.name == "fault"]
    for reason in dict.fromkeys(fault.detail for fault in faults):
        first_s = next(fault.time_s for fault in faults if fault.detail == reason)
        yield Remark("bad", f"Fault: {reason}.", first_s)
    if recording.damage:
        text = f"The file is incomplete: {recording.damage.describe(recording.start_s)}."
        gap_starts_s = (max(gap.first_s, recording.start_s) for gap in recording.gaps)
        yield Remark("bad", text, next(gap_starts_s, None))


def _replies(recording: Recording) -> Iterator[Remark]:
    summary, refused = recording.summary, recording.refused
    ended = len({*refused["number"], *recording.accepted["number"]})  # a corrected one is in both
    for reason in dict.fromkeys(refused["refusal"].tolist()):
        these = refused[refused["refusal"] == reason]
        share = f"{_percent(len(these) / ended)} of replies ({len(these)} of {ended})"
        text = f"{share} were refused: {_why_refused(recording, reason, these)}."
        yield Remark("note" if reason == "corrected" else "warning", text, these["ended_s"][0])
    if ended and not len(refused):
        text = f"No reply of {ended} was refused; latency p99 is {summary.latency_ms.p99:.0f} ms."
        yield Remark("good", text)
    s = recording.config["strategy"]["execute_rows"]
    allowed_ms = 1e3 * s * recording.row_period_s
    if recording.queries["delay_rows"].any() and summary.latency_ms.p99 > allowed_ms:
        yield Remark(
            "warning",
            f"Replies are too slow for the schedule: latency p99 is "
            f"{summary.latency_ms.p99:.0f} ms and s = {s} allows {allowed_ms:.0f}.",
        )
    if dry := [event for event in recording.events if event.name == "underrun"]:
        text = f"The plan ran out {_times(len(dry))}, and the arms braked: {dry[0].detail}."
        yield Remark("warning", text, dry[0].time_s)
    if summary.compilations:
        text = f"The server compiled {_times(summary.compilations)}, which holds a reply up."
        yield Remark("warning", text)


def _why_refused(recording: Recording, reason: str, queries: Table) -> str:
    policy, row_ms = recording.config["policy"], 1e3 * recording.row_period_s
    took_ms = 1e3 * (queries["ended_s"] - queries["time_s"])
    slowest = queries[took_ms.argmax()]
    latency = f"latency p99 is {recording.summary.latency_ms.p99:.0f} ms"
    latency += f"; the slowest of these took {took_ms.max():.0f}"
    match reason:
        case "past_prefix":
            d = slowest["delay_rows"]
            return f"{latency}, and its prefix of d = {d} rows allows {d * row_ms:.0f}"
        case "plan_ran_dry":
            left = policy["horizon"] - slowest["executed_rows"]
            return f"{latency}, and the {left} rows left of the old plan allow {left * row_ms:.0f}"
        case "timeout":
            return f"they did not come within policy.timeout_s = {policy['timeout_s']:g} s"
        case "implausible":
            return "the chunk check found a jump, all zeros or a position out of range"
        case "corrected":
            return "a correction rule played a hold instead"
    troubles = (e for e in recording.events if e.name == "policy_trouble")
    return next((e.detail for e in troubles if e.time_s >= queries["ended_s"][0]), reason)


def _seams(recording: Recording) -> Iterator[Remark]:
    figures = recording.summary.seams.played.get("joints", {})
    if "position_jump" not in figures:
        return
    jump, bend = figures["position_jump"].mean, figures["inner_bend"].mean
    sizes = f"the path bends by {jump:.4f} rad at a seam, against {bend:.4f} inside a chunk"
    if jump > max(ROUGH_SEAM * bend, LEAST_JUMP_RAD):
        accepted = recording.accepted
        jumps = np.linalg.norm(accepted["position_jump"][:, ~recording.is_gripper], axis=1)
        known = np.isfinite(jumps).any()  # not if it was asked for before a snapshot
        worst_s = accepted["ended_s"][np.nanargmax(jumps)] if known else None
        yield Remark("warning", f"Chunks join roughly: {sizes}.", worst_s)
    else:
        yield Remark("good", f"Chunks join smoothly: {sizes}.")


def _limiter(recording: Recording) -> Iterator[Remark]:
    summary, ticks = recording.summary, recording.ticks
    if summary.limited_ticks > OFTEN_LIMITED * summary.ticks:
        yield Remark(
            "warning" if summary.limiter_lag.max > NOTABLE_LAG_RAD else "note",
            f"The limiter changed {_percent(summary.limited_ticks / summary.ticks)} of the "
            f"commands, by up to {summary.limiter_lag.max:.3f} rad on an arm joint.",
        )
    if len(guarded_s := ticks["time_s"][ticks["obstacle"] > 0]):
        seconds = len(guarded_s) * recording.tick_period_s
        text = f"The workspace guard held an arm back for {seconds:.2f} s."
        yield Remark("warning", text, guarded_s[0])


def _timing(recording: Recording) -> Iterator[Remark]:
    summary = recording.summary
    if summary.missed_ticks or summary.period_error_us.p99 > NOTABLE_JITTER_US:
        ticks = recording.ticks
        starts_s = ticks["time_s"] + ticks["late_s"]
        longest_index = np.diff(starts_s).argmax()
        yield Remark(
            "warning",
            f"Ticks came late: {summary.missed_ticks} were missed, and the period error's p99 is "
            f"{summary.period_error_us.p99:,.0f} µs. Grant real-time rights, or free a core.",
            ticks["time_s"][longest_index],
        )
    if summary.unsent_frames:
        yield Remark("warning", f"The bus did not take {summary.unsent_frames} frames.")
    if summary.dropped_pictures:
        yield Remark("note", f"{summary.dropped_pictures} pictures are missing from the video.")


def _motors(recording: Recording) -> Iterator[Remark]:
    limit = recording.config["control"].get("lower_at_c", np.inf)
    celsius = np.nan_to_num(recording.ticks["temperature_c"])
    if celsius.max(initial=0) >= limit - WARNING_MARGIN_C:
        tick, joint = np.unravel_index(celsius.argmax(), celsius.shape)
        text = f"{recording.joints[joint]} reached {celsius.max():.0f} °C; its limit is {limit:g}."
        yield Remark("warning", text, recording.ticks["time_s"][tick])


def _sharp_moments(recording: Recording) -> Iterator[Remark]:
    """In the reference, since the limiter cuts every peak of the command to one height."""
    hinges = np.flatnonzero(recording.is_hinge)
    times, bends = [np.zeros(0)], [np.zeros((0, len(hinges)))]
    for span in recording.driving:
        ticks = rows_between(recording.ticks, *span)
        times.append(ticks["time_s"][2:])
        bends.append(_accelerations(ticks, recording.tick_period_s)[:, hinges])
    times_s, accelerations = np.concatenate(times), np.concatenate(bends)
    peaks = accelerations.max(axis=1, initial=0)
    for rank in ("The sharpest", "The second sharpest", "The third sharpest"):
        if peaks.max(initial=0) < SHARP_RAD_S2:
            return
        tick = peaks.argmax()
        joint = recording.joints[hinges[accelerations[tick].argmax()]]
        text = f"{rank} change of speed asked for was {peaks[tick]:.0f} rad/s² on {joint}"
        yield Remark("note", f"{text}, {_cause(recording, times_s[tick])}.", times_s[tick])
        peaks[np.abs(times_s - times_s[tick]) < APART_S] = 0


def _accelerations(ticks: Table, period_s: float) -> Floats:
    """Zero across a missed tick, where a difference means nothing."""
    regular = ticks["time_s"][2:] - ticks["time_s"][:-2] < 2.5 * period_s
    return np.asarray(np.abs(np.diff(ticks["reference"], 2, 0)) * (regular[:, None] / period_s**2))


def _cause(recording: Recording, time_s: float) -> str:
    accepted = recording.accepted
    before = accepted[accepted["ended_s"] <= time_s]
    if not len(before):
        return "before any chunk had come"
    number, since_s = int(before["number"][-1]), time_s - before["ended_s"][-1]
    if since_s <= CAUSE_S:
        how = "took over" if before["executed_rows"][-1] else "started from rest"
        return f"{1e3 * since_s:.0f} ms after chunk {number} {how}"
    if time_s >= (plan := recording.plans[number]).end_s:
        return f"as chunk {number} ran out"
    return f"at row {plan.row_at(time_s)} of chunk {number}, away from any seam"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.2%}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
