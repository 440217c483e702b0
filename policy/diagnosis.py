"""Do a checkpoint's statistics fit the robot? A misfit still gives chunks, but wrong ones."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from policy.presets import Preset
from policy.transforms import NARROW, AnyStatistics
from rtcore.arrays import Floats
from rtcore.finding import Finding

FAR = 0.5  # beyond q01 or q99, as a share of the range between them
# Absolute actions range as the state does. How far their ends lie from its, as a share of it:
ALIKE, UNLIKE = 0.25, 0.5

Ranges = dict[str, Floats]  # the usual lowest and highest value, by name
OTHER_STATISTICS = "check policy.robot and policy.asset_id"


def diagnose(statistics: AnyStatistics, preset: Preset, state: Floats) -> Iterator[Finding]:
    states = dict(zip(preset.observed, statistics.state.ranges(), strict=False))
    actions = dict(zip(preset.model_joints, statistics.actions.ranges(), strict=False))
    for subject, ranges, stored in (
        ("state statistics", states, statistics.state.ranges()),
        ("action statistics", actions, statistics.actions.ranges()),
    ):
        if narrow := [name for name, (low, high) in ranges.items() if high - low < NARROW]:
            detail = f"nearly constant, so any motion there is magnified: {', '.join(narrow)}"
            yield Finding("warning", subject, detail, "compute them from data in which these move")
        if surplus := int((np.ptp(stored[len(ranges) :], axis=1) >= NARROW).sum()):
            detail = f"they describe {surplus} more values than the robot's {len(ranges)}"
            yield Finding("warning", subject, detail, OTHER_STATISTICS)
    if preset.state_in_prompt:
        yield from _outliers(states, preset.state(state))
    yield from _contradiction(states, actions, preset)


def _outliers(states: Ranges, state: Floats) -> Iterator[Finding]:
    far = [
        f"{name} is {value:.3g}, and was {low:.3g} to {high:.3g}"
        for (name, (low, high)), value in zip(states.items(), state, strict=True)
        if max(low - value, value - high) > FAR * max(high - low, NARROW)
    ]
    if far:
        detail = f"far outside the training data: {'; '.join(far)}"
        yield Finding("warning", "state", detail, f"{OTHER_STATISTICS}, the units and the pose")


def _contradiction(states: Ranges, actions: Ranges, preset: Preset) -> Iterator[Finding]:
    """Judged by the median joint, since one that is centred on zero can look like either."""
    offsets = list(compress(preset.model_joints, preset.deltas))
    joints = [name for name in offsets or preset.joints if "joint" in name and name in states]
    if not joints:
        return
    apart = np.median(
        [np.abs(actions[n] - states[n]).sum() / max(np.ptp(states[n]), NARROW) for n in joints]
    )
    around_zero = np.median([actions[name].prod() for name in joints]) <= 0
    if offsets and (apart < ALIKE or not around_zero):
        detail = "the actions are taken as offsets, but they range as positions do"
        yield Finding("warning", "policy.delta_actions", detail, "set it to false")
    if not offsets and apart > UNLIKE and around_zero:
        detail = "the actions are taken as positions, but they range around zero as offsets do"
        yield Finding("warning", "policy.delta_actions", detail, "set it to true")
