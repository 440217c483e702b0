"""The official evaluator object, with one face for its three generations."""

import sys
from functools import partial
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rtcore.errors import ConfigError

Arrays = dict[str, NDArray[Any]]
Render = Literal["full", "direct"]
Mode = Literal["train", "public_test", "hidden_test"]

PACKAGE_2025, PACKAGE_2026 = "omnigibson.learning", "omnigibson.eval"
WRAPPERS = {  # "DefaultWrapper" changed its meaning
    PACKAGE_2025: {"full": "DefaultWrapper", "direct": "RGBLowResWrapper"},
    PACKAGE_2026: {"full": "RGBDFullResWrapper", "direct": "DefaultWrapper"},
}


class Single:
    """`Evaluator`, of 2025 and of 2026 up to v3.9.2."""

    needs: tuple[str, ...] = ("load_task_instance", "step", "_preprocess_obs")

    def __init__(self, official: Any, name: str, mode: Mode) -> None:
        self.official, self.name = official, name
        self.sim, self.torch = import_module("omnigibson").sim, import_module("torch")
        self._hidden = mode == "hidden_test" and name.startswith(PACKAGE_2025)

    @property
    def row(self) -> Any:
        """What has the episode's `obs`, `metrics` and `light_synchronizer`."""
        return self.official

    @property
    def scene(self) -> Any:
        return self.official.env.scene

    @property
    def robot(self) -> Any:
        return self.official.robot

    @property
    def scope(self) -> Any:
        return self.official.env.task.object_scope

    @property
    def success(self) -> bool:
        return bool(self.official.env.task.success)

    def load(self, instance: int) -> None:
        self.official.reset()  # or the last episode's joints and grasps become the new start
        self.official.load_task_instance(
            instance, **({"test_hidden": True} if self._hidden else {})
        )
        self.official.reset()

    def step(self, action: NDArray[np.float32]) -> bool:
        """Returns whether the episode is over."""
        self.official.policy.policy = _Given(self.torch.from_numpy(action))
        return any(self.official.step())

    def set_clock(self, steps: int) -> None:
        self.official.env.unwrapped._current_step = steps

    def observation(self) -> Arrays:
        return {key: array(value) for key, value in self.row.obs.items()}

    def refresh(self) -> None:
        """After a teleport: predicates are stale for a physics step, images for three renders."""
        self.sim.step_physics()
        for _ in range(3):
            self.sim.render()
        self.row.obs = self._flatten(self.official.env.get_obs()[0])

    def goal(self) -> list[list[Any]]:
        return list(self.official.env.task.ground_goal_state_options)

    def holds(self, literal: Any) -> bool:
        predicate = getattr(self.official.env.task, "_evaluate_predicate", None)  # not in 2025
        return bool(literal.evaluate(predicate) if predicate else literal.evaluate())

    def _flatten(self, nested: Any) -> Any:
        return self.official._preprocess_obs(nested)


class Batched(Single):
    """`BatchedEvaluator` of v3.9.3, with one row."""

    needs = ("load_batch", "_apply_actions", "_preprocess_obs")

    @property
    def row(self) -> Any:
        return self.official.instance_eval_states[0]

    @property
    def scene(self) -> Any:
        return self.row.env_accessor.scene

    @property
    def robot(self) -> Any:
        return self.row.env_accessor.robot

    @property
    def scope(self) -> Any:
        return self.row.env_accessor.object_scope

    @property
    def success(self) -> bool:
        return bool(self.row.env_accessor.success)

    def load(self, instance: int) -> None:
        self.official.load_batch({0: instance})

    def step(self, action: NDArray[np.float32]) -> bool:
        ended, timed_out, _ = self.official._apply_actions(self.torch.from_numpy(action[None]), [0])
        return bool(ended[0] or timed_out[0])

    def set_clock(self, steps: int) -> None:
        self.official.env.unwrapped._current_steps[0] = steps

    def observation(self) -> Arrays:
        return {key: value[None] for key, value in super().observation().items()}

    def goal(self) -> list[list[Any]]:
        options = super().goal()
        per_row = isinstance(options[0][0], list)  # revisions differ
        return options[0] if per_row else options

    def holds(self, literal: Any) -> bool:
        return bool(literal.evaluate(partial(self.official.env.task._evaluate_predicate, 0)))

    def _flatten(self, nested: Any) -> Any:
        return self.official._preprocess_obs(nested[0], self.row)


class _Given:
    """The evaluator asks a policy for its action; this one has the answer already."""

    def __init__(self, action: Any) -> None:
        self._action = action

    def act(self, observation: Any) -> Any:
        return self._action

    def reset(self) -> None:
        """It has no state to clear."""


def array(tensor: Any) -> NDArray[Any]:
    """A copy, as the simulator may reuse its buffers."""
    return np.array(tensor.detach().cpu().numpy())


def launch(task: str, render: Render, mode: Mode, max_steps: int | None) -> Single:
    """Builds whichever evaluator is installed, configured as its own command line does."""
    try:
        import_module("omnigibson.macros").gm.HEADLESS = True
        package, module = _installed()
        utilities = import_module(f"{package}.utils.eval_utils")
        create = import_module("omegaconf").OmegaConf.create
    except ImportError as error:
        raise ConfigError(
            f"Environment needs OmniGibson and its evaluator, which {sys.executable} cannot import "
            f"({error}): set behavior.python, or Environment's `python`, to the interpreter of "
            "BEHAVIOR-1K's environment"
        ) from error
    if task not in utilities.TASK_NAMES_TO_INDICES:
        raise ConfigError(f"the installed evaluator has no task {task!r}")
    batched = getattr(module, "BatchedEvaluator", None)
    face, official = (Batched, batched) if batched else (Single, module.Evaluator)
    name = f"{module.__name__}.{official.__name__}"
    if missing := [method for method in face.needs if not hasattr(official, method)]:
        raise ConfigError(f"this revision of {name} is not supported: it lacks {missing}")
    old = package == PACKAGE_2025
    config = {
        "env_wrapper": {"_target_": f"{package}.wrappers.{WRAPPERS[package][render]}"},
        "policy_name": "local",
        "model": {"_target_": f"{package}.policies.LocalPolicy"},
        "headless": True,
        "partial_scene_load": not old,
        "max_steps": max_steps,
        "write_video": False,
        "mode": mode,
        "num_envs": 1,
        "task": {"name": task},
        "robot": {"type": "R1Pro", "controllers": None} if old else None,
    }
    if hasattr(utilities, "DEFAULT_EVAL_SEED"):
        config["seed"] = utilities.seed_everything(utilities.DEFAULT_EVAL_SEED)
    return face(official(create(config)), name, mode)


def _installed() -> tuple[str, Any]:
    try:
        return PACKAGE_2026, import_module(f"{PACKAGE_2026}.evaluator")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith(PACKAGE_2026):
            raise  # it is there, and one of its dependencies is not
        return PACKAGE_2025, import_module(f"{PACKAGE_2025}.eval")
