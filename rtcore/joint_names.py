"""Matches the joint names of a LeRobot checkpoint or dataset to a robot's joints."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rtcore.errors import ConfigError

# Patterns that divide a robot's joints into groups, such as the left arm without its gripper.
SIDES = (r"left|\bf?l(arm)?\b", r"right|\bf?r(arm)?\b")
PARTS = (r"gripper|finger|jaw|claw", r"\bbase\b", r"\b(trunk|torso)\b")
NOT_A_POSITION = r"\b([xyz]|vel|velocity|effort|torque)\b"
ALOHA_JOINTS = ("waist", "shoulder", "elbow", "forearm roll", "wrist angle", "wrist rotate")


def flatten_names(names: object) -> list[str]:
    """Flatten nested lists, groups of names, or a map from each name to its index."""
    match names:
        case None:
            return []
        case dict() if all(isinstance(index, int) for index in names.values()):
            return sorted(names, key=names.__getitem__)
        case dict():
            # A group's key, such as "left", may be all that distinguishes its names.
            return [
                f"{key}/{name}" for key, group in names.items() for name in flatten_names(group)
            ]
        case list() | tuple():
            return [name for group in names for name in flatten_names(group)]
    return [str(names)]


def match_joints(names: Sequence[str], joints: Sequence[str]) -> tuple[int, ...]:
    """Return the index in `joints` of each of the model's actions.

    Names are grouped by side and part. Within a group they are ordered by number if only that
    differs, and otherwise they keep their order.
    """
    stored, expected = (list(map(_normalize_name, x)) for x in (names, joints))
    if sorted(stored) == sorted(expected):
        return tuple(map(expected.index, stored))
    patterns = [
        pattern
        for pattern in (*SIDES, *PARTS)
        if _count_matches(pattern, stored) and 0 < _count_matches(pattern, expected) < len(joints)
    ]
    if not patterns and len(names) != len(joints):  # no names, or a group's, such as "motors"
        return tuple(range(len(joints)))
    if _count_matches("joint|gripper", expected) == len(joints):
        patterns.append(NOT_A_POSITION)
    columns, targets = _group_indices(stored, patterns), _group_indices(expected, patterns)
    if any(len(columns[key]) != len(targets[key]) for key in {*columns, *targets}):
        raise ConfigError(
            f"policy.checkpoint: its action_feature_names ({', '.join(names)}) do not match the "
            f"joints of policy.robot ({', '.join(joints)}). If they are the same joints, write "
            "the robot's names into config.json, in the model's order"
        )
    order = {
        column: target
        for key, group in columns.items()
        for column, target in zip(_sort_by_number(group, stored), targets[key], strict=True)
    }
    return tuple(order[column] for column in range(len(joints)))


def _normalize_name(name: str) -> str:
    """Turn `leftJoint_1.pos` and `left_waist` into `left joint 1`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name.removesuffix(".pos"))
    text = " ".join(words).lower()
    for number, joint in enumerate(ALOHA_JOINTS, 1):
        text = re.sub(f"{joint}$", f"joint {number}", text)
    return text


def _count_matches(pattern: str, names: Sequence[str]) -> int:
    return sum(bool(re.search(pattern, name)) for name in names)


def _group_indices(
    names: Sequence[str], patterns: Sequence[str]
) -> defaultdict[tuple[str, ...], list[int]]:
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[tuple(pattern for pattern in patterns if re.search(pattern, name))].append(index)
    return groups


def _sort_by_number(indices: list[int], names: Sequence[str]) -> list[int]:
    matches = {i: match for i in indices if (match := re.fullmatch(r"(.*?)(\d+)(\D*)", names[i]))}
    stems = {match.group(1, 3) for match in matches.values()}
    by_number = {int(match[2]): index for index, match in matches.items()}
    if len(stems) != 1 or len(by_number) != len(indices):
        return indices
    return [by_number[number] for number in sorted(by_number)]
