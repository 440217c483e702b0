"""How much each row of a new chunk should agree with the old one."""

from collections.abc import Sequence

import numpy as np

from rtcore.arrays import Floats


def row_weights(shape: str | Sequence[float], delay: int, overlap: int) -> Floats:
    """One weight for each row that both chunks have. With delay 2 and overlap 6:

    linear   1  1  0.8   0.6   0.4   0.2
    exp      1  1  0.57  0.29  0.11  0.03
    ones     1  1  1     1     1     1
    zeros    1  1  0     0     0     0

    `shape` may also be the weights themselves.
    """
    if not isinstance(shape, str):
        listed = np.array(shape, np.float64)
        if listed.shape != (overlap,) or not ((listed >= 0) & (listed <= 1)).all():
            raise ValueError(f"weights must be {overlap} numbers from 0 to 1")
        return listed
    rows = np.arange(overlap)
    linear = np.minimum((overlap - rows) / (overlap - min(delay, overlap) + 1), 1)
    shapes: dict[str, Floats] = {
        "linear": linear,
        "exp": linear * np.expm1(linear) / np.expm1(1),
        "ones": np.ones(overlap),
        "zeros": np.where(rows < delay, 1.0, 0.0),
    }
    if shape not in shapes:
        raise ValueError(f"weights are one of {', '.join(shapes)}, not {shape!r}")
    return shapes[shape]
