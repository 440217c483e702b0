"""Judges a candump log by finite differences. It imports nothing from the product."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

LINE = re.compile(r"\((\d+\.\d{6})\) (can_left|can_right) ([0-9A-F]{3,8})#([0-9A-F]*)")
COUNT_RAD = 25 / 65535
RANGES = [
    (-2.61799, 3.14159), (0, 3.66519), (0, 3.14159),
    (-1.69297, 1.5708), (-1.5708, 1.5708), (-2.0944, 2.0944), (0, 1),
]  # fmt: skip
DEFAULTS = {
    "velocity": [1.5, 1.5, 1.5, 2, 2, 2, 2.5],
    "acceleration": [12] * 6 + [25],
    "jerk": [600] * 6 + [1000],
    "lead": [0.25] * 3 + [0.6] * 3 + [0.35],
}
COLUMNS = ["time", "target", "velocity", "kp", "kd", "torque", "measured", "count"]


def streams(path):
    """For each (channel, motor id), its commands with kp > 0. Grippers are scaled to 0..1."""
    rows, measured, seen = defaultdict(list), {}, defaultdict(list)
    for line in Path(path).read_text().split("\n")[:-1]:  # the last may be half written
        stamp, channel, can_id, data = LINE.fullmatch(line).groups()
        can_id, bits = int(can_id, 16), f"{int(data, 16):064b}"
        motor = channel, can_id % 16
        if 0x11 <= can_id <= 0x17 and bits[:4] == "0001":
            measured[motor] = _field(bits[8:24], -12.5, 12.5)
            if motor not in rows:
                seen[motor].append(measured[motor])  # a gripper's calibration
        elif 0 < can_id <= 7 and not data.startswith("FF" * 7) and int(bits[28:40], 2):
            speed, torque = (10, 28) if can_id <= 3 else (30, 10)
            fields = (
                _field(bits[:16], -12.5, 12.5),
                _field(bits[16:28], -speed, speed),
                _field(bits[28:40], 0, 500),
                _field(bits[40:52], 0, 5),
                _field(bits[52:], -torque, torque),
            )
            rows[motor].append((float(stamp), *fields, measured[motor], COUNT_RAD))
    found = {motor: np.rec.fromrecords(table, names=COLUMNS) for motor, table in rows.items()}
    for motor, stream in found.items():
        if motor[1] == 7:
            closed, span = max(seen[motor]), np.ptp(seen[motor])
            stream.target = (closed - stream.target) / span
            stream.measured = (closed - stream.measured) / span
            stream["count"] /= span
    return found


def violations(path, period=0.01, **limits):
    """A number given for a limit replaces the default of the six arm joints."""
    found, problems = streams(path), []
    assert len(found) == 14, "not every motor was commanded"
    for (channel, motor), stream in found.items():
        bound = {name: values[motor - 1] for name, values in DEFAULTS.items()}
        bound |= limits if motor < 7 else {}
        excess = _excess(stream, bound, RANGES[motor - 1], period)
        problems += [f"{channel} {motor}: {name}" for name, over in excess.items() if over > 0]
    return problems


def _excess(stream, bound, allowed, period):
    target, count = stream.target, stream["count"][0]
    # An arm may be found a little outside its range, and a gripper's ends are soft.
    slack = 2 * count + (0.005 if allowed == (0, 1) else 0)
    low, high = min(allowed[0], target[0]) - slack, max(allowed[1], target[0]) + slack
    excess = {
        "position": max(low - target.min(), target.max() - high),
        "lead": np.abs(target - stream.measured).max() - bound["lead"] - 0.01,
    }
    # Rounding hides in single steps what longer strides show.
    for order, name in enumerate(("velocity", "acceleration", "jerk"), 1):
        excess[name] = max(
            np.abs(np.diff(target[first::stride], order)).max(initial=0)
            - 1.002 * bound[name] * (stride * period) ** order
            - 2 ** (order - 1) * count
            for stride in (1, 2, 3, 5, 10, 25)
            for first in range(stride)
        )
    excess["gain"] = np.diff(stream.kp).max() - stream.kp.max() * period / 0.2 * 2 - 0.25
    excess["torque rate"] = np.abs(np.diff(stream.torque)).max() - 100 * period * 2 - 0.03
    # Frames must not be bunched: any twenty of them span nearly twenty periods.
    excess["frame rate"] = 18.5 * period - (stream.time[20:] - stream.time[:-20]).min()
    return excess


def _field(bits, low, high):
    return low + int(bits, 2) / (2 ** len(bits) - 1) * (high - low)
