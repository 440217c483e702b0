"""Which of a dataset's cameras and values are which of the robot's."""

import logging
from collections.abc import Sequence

from rtcore.errors import ConfigError
from rtcore.joint_names import match_joints
from rtcore.lerobot.reader import Dataset

log = logging.getLogger(__name__)


def camera_keys(dataset: Dataset, names: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    """`given` holds NAME=KEY. Any other camera is the one key that ends in, or has, its name."""
    keys, hints = dataset.cameras, {name: name for name in names}
    for pair in given:
        name, _, key = (part.strip() for part in pair.partition("="))
        if name not in names or not key:
            raise ConfigError(f"--camera {pair}: give NAME=KEY, for one of {', '.join(names)}")
        hints[name] = key
    matched = {}
    for name, hint in hints.items():
        ending = [key for key in keys if f".{key}".endswith(f".{hint}")]
        having = [key for key in keys if hint in key.rpartition(".")[2] and "depth" not in key]
        if len(found := ending or having) != 1:
            raise ConfigError(
                f"{len(found) or 'none'} of the dataset's colour cameras ({', '.join(keys)}) match "
                f"{hint}; say which it is with --camera {name}=KEY"
            )
        matched[name] = found[0]
    if len(set(matched.values())) < len(matched):
        pairs = ", ".join(map("=".join, matched.items()))
        raise ConfigError(f"two cameras have the same key ({pairs}); part them with --camera")
    return matched


def joint_columns(dataset: Dataset, key: str, joints: Sequence[str]) -> list[int]:
    """Return each joint's column: by name, else as for a checkpoint, else in order."""
    names, shape = dataset.names(key), dataset.info.features[key].shape
    base_names = [name.rpartition("/")[2].removesuffix(".pos") for name in names]
    if shape == (len(names),) and set(joints) <= set(base_names):
        return [base_names.index(joint) for joint in joints]
    if shape != (len(joints),):
        raise ConfigError(
            f"the dataset's {key} has shape {list(shape)}, and the robot {len(joints)} joints"
        )
    try:
        order = match_joints(names, joints)
    except ConfigError:
        log.warning(
            "the dataset's %s are taken in order as %s", ", ".join(names), ", ".join(joints)
        )
        return list(range(len(joints)))
    return [order.index(index) for index in range(len(joints))]
