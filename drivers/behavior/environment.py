"""A BEHAVIOR task with scores and snapshots. It has never run against the simulator."""

from __future__ import annotations

import operator
import os
from pathlib import Path
from typing import cast, get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from drivers.behavior.adapter import Adapter
from drivers.behavior.adapter_process import AdapterProcess, SimulatorCrashed
from drivers.behavior.evaluator import Arrays, Mode, Render
from drivers.behavior.snapshot import Layout, Scene, Snapshot, decode_state, encode_state
from rtcore.arrays import Floats
from rtcore.config import SIMULATOR_RESPONSE_TIMEOUT_S
from rtcore.errors import ConfigError, Refused
from rtcore.scoring import Score
from rtcore.snapshot import SnapshotRejected

__all__ = ["Environment", "SimulatorCrashed"]

ACTION_WIDTH = 23
HEAD_PIXELS = {"full": 720, "direct": 224}
# In one step at 30 Hz. The base can be commanded to move 0.035 m and to turn 0.033 rad.
MAX_MOVE_M = 0.1
MAX_TURN_RAD = 0.2


class Environment:
    """One task, simulated by a child process of the interpreter `python`, or else in this process.

    The child must respond to each call within `response_timeout_s`. Its output goes to `log_path`.
    """

    def __init__(
        self,
        task: str,
        render: Render = "full",
        mode: Mode = "public_test",
        max_steps: int | None = None,
        *,
        python: str | Path | None = None,
        response_timeout_s: float = SIMULATOR_RESPONSE_TIMEOUT_S,
        log_path: str | Path | None = None,
    ) -> None:
        for name, value, kind in ("render", render, Render), ("mode", mode, Mode):
            if value not in get_args(kind):
                raise ConfigError(f"{name} is {value!r}, and must be one of {get_args(kind)}")
        if max_steps is not None and max_steps < 1:
            raise ConfigError(f"max_steps is {max_steps}, and must be at least 1")
        if not 0 < response_timeout_s <= 1e6:
            raise ConfigError(f"response_timeout_s is {response_timeout_s}; expected (0, 1e6]")
        self.task, self._render, self._max_steps = task, render, max_steps
        arguments = task, render, mode, max_steps
        if python is None:
            self._adapter = Adapter(*arguments)
        else:
            log_path = None if log_path is None else Path(log_path)
            process = AdapterProcess(os.fspath(python), arguments, response_timeout_s, log_path)
            self._adapter = cast(Adapter, process)
        self._evaluator_name = self._adapter.get_evaluator_name()
        self._instance = 0
        self._score: Score | None = None

    def __enter__(self) -> Environment:
        return self

    def __exit__(self, *error: object) -> None:
        self._adapter.__exit__(*error)

    @property
    def score(self) -> Score:
        if self._score is None:
            raise Refused("there is no episode: reset, or restore a snapshot")
        return self._score

    def reset(self, instance: int) -> Arrays:
        """Starts the instance with this id (not its index in a split)."""
        instance = operator.index(instance)  # a snapshot cannot serialize a NumPy integer
        self._score = None
        options = self._adapter.load_instance(instance)
        observation = self._adapter.get_observation()
        side = max(image.shape[-2] for key, image in observation.items() if key.endswith("::rgb"))
        if side != HEAD_PIXELS[self._render]:
            raise ConfigError(
                f"render is {self._render!r}, but {self._evaluator_name} drew {side} px"
            )
        self._instance = instance
        self._score = Score(options, self._holding(), unofficial=self._departures())
        return observation

    def step(self, action: ArrayLike) -> Arrays:
        score, adapter = self._running(), self._adapter
        command = np.array(action, np.float32)
        if command.shape != (ACTION_WIDTH,) or not np.isfinite(command).all():
            raise ConfigError(f"an action is {ACTION_WIDTH} finite numbers, not {command!r}")
        before, step = adapter.get_base_pose(), score.steps + 1
        done, success = adapter.apply_action(command)
        jumped = not is_plausible_motion(before, adapter.get_base_pose())
        self._score = replace(
            score,
            flips=score.flips_to(self._holding(), step),
            steps=step,
            success=success,
            done=done,
            implausible_at=score.implausible_at or (step if jumped else None),
        )
        return adapter.get_observation()

    def offset_base(self, x: float, y: float, yaw: float) -> Arrays:
        """Teleports the base by metres and radians in its own frame, without a collision check."""
        score = self._running()
        if not np.isfinite([x, y, yaw]).all():
            raise ConfigError(f"the base offset {(x, y, yaw)} is not finite")
        self._adapter.set_base_pose(_offset_pose(self._adapter.get_base_pose(), x, y, yaw))
        self._adapter.refresh_observation()
        self._score = replace(
            score,
            flips=score.flips_to(self._holding(), score.steps),
            unofficial=score.unofficial | {"base offset"},
        )
        return self._adapter.get_observation()

    def snapshot(self, policy: bytes) -> Snapshot:
        """This moment, with the policy's own state, which `restore` gives back."""
        score = self._running()
        if score.implausible_at is not None:
            raise SnapshotRejected(f"the base moved implausibly at step {score.implausible_at}")
        scene_json, lights_off = self._adapter.save_scene()
        saved = Scene(
            json=scene_json,
            layout=Layout(**self._adapter.get_layout()),
            dark=lights_off,
            metrics=encode_state(self._adapter.get_metrics()),
            generators=encode_state(self._adapter.get_random_states()),
        )
        return Snapshot(
            evaluator=self._evaluator_name,
            task=self.task,
            instance=self._instance,
            score=score,
            scene=saved,
            policy=policy,
        )

    def restore(self, snapshot: Snapshot) -> tuple[Arrays, bytes]:
        """Returns the observation and the policy's state. A rejection ends the episode."""
        adapter, saved, score = self._adapter, snapshot.scene, snapshot.score
        if (snapshot.task, snapshot.evaluator) != (self.task, self._evaluator_name):
            raise ConfigError(
                f"a snapshot of {snapshot.task} under {snapshot.evaluator} "
                f"cannot continue {self.task} under {self._evaluator_name}"
            )
        if self._score is None or snapshot.instance != self._instance:
            self.reset(snapshot.instance)
        self._score = None
        adapter.restore_scene(saved.json, saved.dark, saved.layout.bindings)
        differences = saved.layout.differences(Layout(**adapter.get_layout()))  # before physics
        if not differences:
            adapter.refresh_observation()
            differences = sorted(self._holding() ^ score.holding)
        if differences:
            raise SnapshotRejected(f"the restore changed: {', '.join(differences)}")
        adapter.set_metrics(decode_state(saved.metrics), score.steps)
        adapter.set_random_states(decode_state(saved.generators))
        reasons = score.unofficial | self._departures() | {"restored"}
        self._score = replace(score, unofficial=reasons)
        return adapter.get_observation(), snapshot.policy

    def _running(self) -> Score:
        if self.score.done:
            raise Refused("the episode is over: reset, or restore a snapshot")
        return self.score

    def _holding(self) -> frozenset[str]:
        return frozenset(self._adapter.get_true_literals())

    def _departures(self) -> frozenset[str]:
        grasping = self._adapter.get_grasping_mode()
        reasons = {
            f"{grasping} grasping": grasping != "assisted",
            "own step limit": self._max_steps is not None,
        }
        return frozenset(reason for reason, applies in reasons.items() if applies)


def is_plausible_motion(before: Floats, after: Floats) -> bool:
    """Whether a base can get from one pose (xyz, quaternion) to the other in a step. NaN cannot."""
    near = np.linalg.norm(after[:3] - before[:3]) <= MAX_MOVE_M
    return bool(near and abs(after[3:] @ before[3:]) >= np.cos(MAX_TURN_RAD / 2))


def _offset_pose(pose: Floats, x: float, y: float, yaw: float) -> Floats:
    from scipy.spatial.transform import Rotation

    rotation = Rotation.from_quat(pose[3:])
    quaternion = (rotation * Rotation.from_euler("z", yaw)).as_quat()
    return np.concatenate([pose[:3] + rotation.apply([x, y, 0]), quaternion])
