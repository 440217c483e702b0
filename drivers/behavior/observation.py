"""Reads what we need from one of the evaluator's observations, of any generation."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from drivers.behavior import r1pro
from rtcore.arrays import Pixels
from rtcore.config import BehaviorConfig
from rtcore.images import fit_image
from rtcore.websocket.codec import BadMessage

MAX_ROWS = 64


class Observation:
    """Everything has one row for each environment, whether or not the evaluator batches."""

    def __init__(self, fields: Mapping[str, Any], config: BehaviorConfig) -> None:
        self._fields, self._image_size = fields, config.image_size
        key, proprio = self._array("::proprio")
        if proprio.ndim not in (1, 2) or proprio.shape[-1] not in r1pro.LAYOUTS or not proprio.size:
            raise BadMessage(f"{key} has 256 values (2025) or 61 (2026), not shape {proprio.shape}")
        self.batch_shape, self._length = proprio.shape[:-1], proprio.shape[-1]
        self.states = r1pro.state_of(proprio.reshape(-1, self._length).astype(np.float64))
        if len(self.states) > MAX_ROWS or not (np.abs(self.states) < 1e6).all():
            raise BadMessage(f"{key} must be finite, with {MAX_ROWS} rows at most")
        self.tasks = self._tasks(config.task)

    @property
    def evaluator(self) -> tuple[str, str | None]:
        """Its version as far as that shows, and the frame of its base velocity if that is known."""
        if self._length == 256:
            return "2025", "fixed"
        return ("v3.9.3 or later", "robot") if self.batch_shape else ("v3.9.0 to v3.9.2", None)

    def check_images(self) -> None:
        """Raises `BadMessage` now, and not at the query that needs them."""
        _ = self._images

    def pictures(self, row: int) -> dict[str, Pixels]:
        """Shrunk here, so that an episode holds what the policy saw and no more."""
        images = self._images.items()
        return {name: fit_image(rows[row, :, :, :3], self._image_size) for name, rows in images}

    @cached_property
    def _images(self) -> dict[str, Pixels]:
        images = {}
        for name, link in r1pro.CAMERA_LINKS.items():
            key, pixels = self._array(f":{link}:Camera:0::rgb")
            shaped = pixels.ndim >= 3 and pixels.shape[:-3] == self.batch_shape and pixels.size
            if not shaped or pixels.dtype != np.uint8 or pixels.shape[-1] not in (3, 4):
                wanted = ", ".join(map(str, (*self.batch_shape, "height", "width", "3 or 4")))
                raise BadMessage(f"{key} is uint8 ({wanted}), not {pixels.dtype} {pixels.shape}")
            images[name] = pixels.reshape(-1, *pixels.shape[-3:])
        return images

    def _tasks(self, configured: int | None) -> list[int]:
        if "task_id" not in self._fields:
            if configured is None:
                raise BadMessage("task_id is missing, as before November 2025: set behavior.task")
            return [configured] * len(self.states)
        _, tasks = self._array("task_id")
        if tasks.dtype.kind not in "iu" or tasks.size != len(self.states):
            raise BadMessage(
                f"task_id is one integer for each row, not {tasks.dtype} {tasks.shape}"
            )
        return list(tasks.ravel().tolist())

    def _array(self, ending: str) -> tuple[str, np.ndarray]:
        """Keys begin with the robot's name, which the evaluator's configuration may change."""
        keys = [key for key in self._fields if key.endswith(ending)]
        if len(keys) != 1:
            raise BadMessage(f"exactly one key must end in {ending}, and {len(keys)} do")
        if not isinstance(value := self._fields[keys[0]], np.ndarray | np.generic):
            raise BadMessage(f"{keys[0]} must be an encoded array, not a {type(value).__name__}")
        return keys[0], np.asarray(value)
