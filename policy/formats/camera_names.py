"""Matches the image features of a LeRobot checkpoint to a preset's cameras."""

import logging
import re
from collections.abc import Mapping, Sequence, Set

from rtcore.errors import ConfigError

log = logging.getLogger(__name__)

# The image features of the base model. A fine-tune keeps them, even those that its dataset lacks.
BASE_SLOTS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")
# Words in a camera's name, and the index that they give it among a preset's cameras.
INDEX_PATTERNS = (("exterior|base|top|high|front|head", 0), ("right", 2), ("left|wrist|image2", 1))


def match_cameras(
    features: Sequence[str],
    rename_map: Mapping[str, str],
    dataset_keys: Set[str],
    cameras: Sequence[str],
) -> tuple[str, ...]:
    """Return a camera name for each of the `features` that training filled, in the model's order.

    The names are among the preset's `cameras` if all can be matched, and otherwise the dataset's.
    `dataset_keys` are the dataset's features, before or after renaming, as far as they are known.
    """
    sources = _find_sources(features, rename_map, dataset_keys, BASE_SLOTS[len(cameras) :])
    if not sources:
        raise ConfigError("policy.checkpoint: its input_features have no camera")
    names = [_remove_prefix(source) for source in sources.values()]
    indices = [_find_index(name) for name in names]
    if set(indices) == {None}:  # as with camera1 and camera2, whose slots may say more
        indices = [_find_index(_remove_prefix(feature)) for feature in sources]
    matched = [cameras[index or 0] for index in indices if (index or 0) < len(cameras)]
    slots = tuple(matched if len(set(matched)) == len(names) else names)
    log.info("the checkpoint's cameras %s are %s", ", ".join(names), ", ".join(slots))
    return slots


def _find_sources(
    features: Sequence[str],
    rename_map: Mapping[str, str],
    dataset_keys: Set[str],
    spare_slots: Sequence[str],
) -> dict[str, str]:
    """Return the dataset's key for each feature that training filled. LeRobot masks the others."""
    renamed: dict[str, str] = {}
    for source, target in rename_map.items():
        if target in features and renamed.setdefault(target, source) != source:
            raise ConfigError(
                f"policy.checkpoint: rename_map maps {renamed[target]} and {source} to {target}"
            )
    if dataset_keys & {*features, *renamed.values()}:
        filled = dataset_keys
    else:
        masked = ("empty_camera_", *(BASE_SLOTS if renamed else spare_slots))
        filled = {key for key in features if not _remove_prefix(key).startswith(masked)}
    sources = {key: key for key in filled - rename_map.keys()} | renamed
    return {feature: sources[feature] for feature in features if feature in sources}


def _remove_prefix(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.")


def _find_index(name: str) -> int | None:
    return next((index for words, index in INDEX_PATTERNS if re.search(words, name.lower())), None)
