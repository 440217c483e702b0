"""Reads and writes the simulator's state as plain data, which `protocol.py` can transfer.

This runs in OmniGibson's interpreter, so it and its imports need only Python 3.10 and NumPy 1.
"""

import json
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drivers.behavior.evaluator import Arrays, Mode, Render, array, launch
from drivers.behavior.protocol import SCENE_REFERENCE
from rtcore.arrays import Floats


class Adapter:
    """One task's simulator. OmniGibson allows one in a process, and none after it is closed."""

    def __init__(self, task: str, render: Render, mode: Mode, max_steps: int | None) -> None:
        self._evaluator = launch(task, render, mode, max_steps)
        self._literals: dict[str, Any] = {}

    def __exit__(self, *error: object) -> None:
        """Shuts the simulator down, which may end the process."""
        self._evaluator.official.__exit__(*error)

    def get_evaluator_name(self) -> str:
        return self._evaluator.name

    def get_grasping_mode(self) -> str:
        return str(self._evaluator.robot.grasping_mode)

    def load_instance(self, instance: int) -> tuple[tuple[str, ...], ...]:
        """Returns the goal's options, each as the names of its literals."""
        self._evaluator.load(instance)
        goal = [[(_format_literal(h.body), h) for h in option] for option in self._evaluator.goal()]
        # Options share most of their literals, so each is evaluated once a step.
        self._literals = {name: head for option in goal for name, head in option}
        return tuple(tuple(name for name, _ in option) for option in goal if option)

    def apply_action(self, action: NDArray[np.float32]) -> tuple[bool, bool]:
        """Returns whether the episode is over, and whether it succeeded."""
        return self._evaluator.step(action), self._evaluator.success

    def get_observation(self) -> Arrays:
        return self._evaluator.observation()

    def get_true_literals(self) -> list[str]:
        return [name for name, head in self._literals.items() if self._evaluator.holds(head)]

    def refresh_observation(self) -> None:
        """Updates the images and the literals after a teleport, at the cost of a physics step."""
        self._evaluator.refresh()

    def get_base_pose(self) -> Floats:
        return _get_pose(self._evaluator.robot)

    def set_base_pose(self, pose: Floats) -> None:
        parts = np.split(pose.astype(np.float32), [3])
        self._evaluator.robot.set_position_orientation(
            *map(self._evaluator.torch.from_numpy, parts)
        )

    def get_layout(self) -> dict[str, Any]:
        """Returns the fields of a snapshot's `Layout`."""
        evaluator = self._evaluator
        return {
            "poses": {item.name: _get_pose(item).tolist() for item in evaluator.scene.objects},
            "joints": array(evaluator.robot.get_joint_positions()).tolist(),
            "bindings": {key: _get_bound_name(entity) for key, entity in evaluator.scope.items()},
        }

    def save_scene(self) -> tuple[str, list[str]]:
        """Returns OmniGibson's scene file, and the lights that are off, which that file omits."""
        lights = getattr(self._evaluator.row, "light_synchronizer", None)
        visibility = lights._target_visibility if lights else {}
        return self._evaluator.scene.save(), [name for name, on in visibility.items() if not on]

    def restore_scene(
        self, scene_json: str, lights_off: list[str], bindings: dict[str, str | None]
    ) -> None:
        scene, scope = self._evaluator.scene, self._evaluator.scope
        scene.restore(json.loads(scene_json))
        for key, name in bindings.items():  # re-created objects bind in any order
            entity = scope.get(key)
            if _get_bound_name(entity) == name:
                continue
            scene_object = None if name is None else scene.object_registry("name", name)
            if not hasattr(entity, "set_entity"):
                scope[key] = scene_object
            elif scene_object is None:
                entity.clear_entity()
            else:
                entity.set_entity(scene_object)
        if lights := getattr(self._evaluator.row, "light_synchronizer", None):
            lights.reset_from_current_state()  # turns all on
            for light in lights_off:
                lights._toggle_light(scene.object_registry("name", light))

    def get_metrics(self) -> Any:
        """Returns the attributes of the evaluator's metrics, which hold the credit earned."""
        metrics = [
            {key: value for key, value in vars(metric).items() if key != "env_accessor"}
            for metric in self._evaluator.row.metrics
        ]
        return _map_leaves(self._export_leaf, metrics)

    def set_metrics(self, metrics: Any, step_count: int) -> None:
        imported = _map_leaves(self._import_leaf, metrics)
        for metric, attributes in zip(self._evaluator.row.metrics, imported, strict=True):
            vars(metric).update(attributes)
        self._evaluator.set_clock(step_count)

    def get_random_states(self) -> Any:
        torch = self._evaluator.torch
        cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        states = random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda
        return _map_leaves(self._export_leaf, states)

    def set_random_states(self, states: Any) -> None:
        (version, words, gauss), numpy, cpu, cuda = _map_leaves(self._import_leaf, states)
        random.setstate((version, tuple(words), gauss))
        np.random.set_state(tuple(numpy))
        self._evaluator.torch.set_rng_state(cpu)
        if cuda is not None:
            self._evaluator.torch.cuda.set_rng_state(cuda)

    def _export_leaf(self, value: Any) -> Any:
        """Only tensors become arrays, so that `_import_leaf` can convert every array back."""
        if value is self._evaluator.scene:
            return SCENE_REFERENCE
        if isinstance(value, self._evaluator.torch.Tensor):
            return array(value)
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if value is None or isinstance(value, int | float | str):
            return value
        raise NotImplementedError(f"a snapshot cannot hold a {type(value).__name__}")

    def _import_leaf(self, value: Any) -> Any:
        if value is SCENE_REFERENCE:
            return self._evaluator.scene
        return self._evaluator.torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _map_leaves(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Copies nested containers, with `convert` applied to all else, a dictionary's keys too."""
    if isinstance(tree, dict):
        return {_map_leaves(convert, k): _map_leaves(convert, v) for k, v in tree.items()}
    if isinstance(tree, list | tuple | set | frozenset):
        items = [_map_leaves(convert, item) for item in tree]
        return tuple(items) if isinstance(tree, tuple) else items
    return convert(tree)


def _get_pose(scene_object: Any) -> Floats:
    """Returns xyz, and the quaternion as xyzw."""
    parts = scene_object.get_position_orientation()
    return np.concatenate([array(part) for part in parts], dtype=float)


def _get_bound_name(entity: Any) -> str | None:
    scene_object = getattr(entity, "wrapped_obj", entity)  # 2025 binds through a wrapper
    return None if scene_object is None else str(scene_object.name)


def _format_literal(body: Any) -> str:
    """Returns a parsed literal in BDDL's syntax."""
    if isinstance(body, str):
        return body.lstrip("?")
    return f"({' '.join(map(_format_literal, body))})"
