"""A stand-in for OmniGibson and the three generations of its evaluator.

It has the real interface and the real awkwardness: stale predicates and images after a teleport,
objects that bind in another order when re-created, lights outside the scene file, and metrics keyed
by the scene. The world is a toy, in which an action's entries from 3 on do one thing each.
"""

import json
import math
import shutil
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

GENERATIONS = ("2025", "3.9.2", "3.9.3")
TASK, OTHER_TASK = "putting_shoes_on_rack", "turning_on_radio"
LIFT, DROP, SLICE, SWITCH, FLING = range(3, 8)
HALVES = ("half.n.01_1", "half.n.01_2")
OFF_FLOOR = ["not", ["touching", "shoe.n.01_1", "floor.n.01_1"]]
UNBURNT = ["not", ["on_fire", "shoe.n.01_1"]]
GOAL = [
    [OFF_FLOOR, UNBURNT, ["real", HALVES[0]], ["not", ["toggled_on", "switch.n.01_1"]]],
    [OFF_FLOOR, UNBURNT, ["on_fire", "switch.n.01_1"]],
]
HEAD = "robot_r1::robot_r1:zed_link:Camera:0::rgb"
WRISTS = [HEAD.replace("zed", f"{side}_realsense") for side in ("left", "right")]
TASK_IDS = {TASK: 22, OTHER_TASK: 0, "a_task_of_2026": 50}
PROPRIO = "robot_r1::proprio"


class Tensor:
    def __init__(self, values):
        self._values = np.asarray(values)

    def detach(self):
        return self

    cpu = detach

    def numpy(self):
        return self._values


class Thing:
    grasping_mode = "assisted"

    def __init__(self, name, position=(0, 0, 0), yaw=0.0):
        self.name, self.visible = name, True
        pose = [*position, 0, 0, math.sin(yaw / 2), math.cos(yaw / 2)]
        self.state = {"pose": pose, "joints": [0.0] * 3, "on_fire": False, "toggled_on": True}

    def get_position_orientation(self):
        pose = np.float32(self.state["pose"])
        return Tensor(pose[:3]), Tensor(pose[3:])

    def set_position_orientation(self, position, orientation):
        self.state["pose"] = [*position.numpy().tolist(), *orientation.numpy().tolist()]

    def get_joint_positions(self):
        return Tensor(self.state["joints"])


class Entity:
    """How 2025 binds a task's name to an object."""

    def __init__(self):
        self.wrapped_obj = None

    def set_entity(self, entity):
        self.wrapped_obj = entity

    def clear_entity(self):
        self.wrapped_obj = None


class World:
    """The scene and `og.sim` in one."""

    def __init__(self, wrapped):
        self.things, self.wrapped = {}, wrapped
        keys = ("shoe.n.01_1", "switch.n.01_1", *HALVES)
        self.scope = {key: Entity() if wrapped else None for key in keys}
        self.after_restore = lambda: None  # where a test puts a simulator's bug
        self.frames = [0] * 3

    @property
    def objects(self):
        return list(self.things.values())

    def object_registry(self, key, name):
        return self.things.get(name)

    def bound(self, key):
        return self.scope[key].wrapped_obj if self.wrapped else self.scope[key]

    def start(self, instance):
        for name in list(self.things):
            self.remove(name)
        self.add(Thing("robot_r1", (instance / 100, 0, 0), yaw=np.pi / 2))
        for name in "shoe", "switch", "lamp":
            self.add(Thing(name))
        self.settle()

    def add(self, thing):
        self.things[thing.name] = thing
        kind = thing.name.split("_")[0]
        free = [key for key in self.scope if key.startswith(kind) and self.bound(key) is None]
        if free:
            self._bind(free[0], thing)

    def remove(self, name):
        thing = self.things.pop(name)
        for key in self.scope:
            if self.bound(key) is thing:
                self._bind(key, None)

    def save(self):
        return json.dumps({name: thing.state for name, thing in self.things.items()})

    def restore(self, scene_file):
        for name in self.things.keys() - scene_file.keys():
            self.remove(name)
        for name in sorted(scene_file.keys() - self.things.keys(), reverse=True):
            self.add(Thing(name))
        for name, state in scene_file.items():
            self.things[name].state = state
        self.after_restore()

    def step_physics(self):
        shoe = self.things["shoe"].state["pose"]
        self.touching = shoe[2] <= 0
        if not self.touching:
            shoe[2] -= 0.001

    def render(self):
        self.frames = [*self.frames[1:], len(self.things)]

    def settle(self):
        self.step_physics()
        for _ in range(3):
            self.render()

    def play(self, action):
        robot, shoe = self.things["robot_r1"].state, self.things["shoe"].state
        robot["pose"][0] += 0.025 * float(action[0]) + 5 * float(action[FLING])
        robot["pose"][1] += 0.025 * float(action[1])
        robot["joints"] = [x + np.random.normal() for x in robot["joints"]]
        if action[LIFT] or action[FLING] or action[DROP]:
            shoe["pose"][2] = 0.0 if action[DROP] else 1.0
        if action[SLICE]:
            self.add(Thing("half_a", (1, 0, 0)))
            self.add(Thing("half_b", (2, 0, 0)))
        if action[SWITCH]:
            self.things["switch"].state["toggled_on"] ^= True
        self.settle()

    def predicate(self, name, key, *_):
        if name == "touching":
            return self.touching
        return self.bound(key) is not None if name == "real" else self.bound(key).state[name]

    def _bind(self, key, thing):
        if self.wrapped:
            self.scope[key].wrapped_obj = thing
        else:
            self.scope[key] = thing


class Timetable(World):
    """For a real model, whose every action would fling the robot: things happen at set steps.

    Every third instance succeeds. The joints follow the actions, and the pictures the clock.
    """

    def start(self, instance):
        np.random.seed(instance)
        self._events = {25: LIFT, 45: SLICE} | ({} if instance % 3 else {55: SWITCH})
        super().start(instance)

    def play(self, action):
        robot = self.things["robot_r1"].state
        robot["clock"], robot["joints"] = robot.get("clock", 0) + 1, action[7:10].tolist()
        super().play(np.arange(23) == self._events.get(robot["clock"]))

    def render(self):
        self.frames = [self.things["robot_r1"].state.get("clock", 0) * 37 % 256] * 3


def truth(body, predicate):
    return not truth(body[1], predicate) if body[0] == "not" else predicate(*body)


class Lights:
    def __init__(self, world):
        self._world = world
        self.reset_from_current_state()

    def reset_from_current_state(self):
        self._switch = self._world.things["switch"].state["toggled_on"]
        self._target_visibility = {"lamp": True}
        self._world.things["lamp"].visible = True

    def sync_from_current_state(self):
        if self._switch != self._world.things["switch"].state["toggled_on"]:
            self._switch ^= True
            self._toggle_light(self._world.things["lamp"])

    def _toggle_light(self, obj):
        obj.visible = self._target_visibility[obj.name] = not self._target_visibility[obj.name]


class Metric:
    def __init__(self, world):
        self.state = {world: {"timesteps": []}}
        self.state_cache = {"base": world.things["robot_r1"].get_position_orientation()[0]}
        self.initial_predicate_states = [np.bool_(world.touching)]


class Official:
    """What the generations share."""

    def __init__(self, cfg, world, old):
        self.cfg, self._world, self._old, self.closed = cfg, world, old, False
        wrapper = cfg["env_wrapper"]["_target_"].rsplit(".", 1)[1]
        small, full = (
            ("RGBLowResWrapper", "DefaultWrapper")
            if old
            else ("DefaultWrapper", "RGBDFullResWrapper")
        )
        self.side = {small: 224, full: 720}[wrapper]
        self._limit = cfg["max_steps"] or 10
        world.start(0)

    def __exit__(self, exc_type, exc_value, exc_tb):
        self.closed = True

    def _goal(self, evaluate):
        def head(body):
            return SimpleNamespace(body=body, evaluate=lambda *args: evaluate(body, *args))

        return [[head(body) for body in option] for option in GOAL]

    def _nested(self):
        robot = self._world.things["robot_r1"].state
        proprio = np.zeros(256 if self._old else 61, np.float32)
        proprio[:10] = robot["pose"] + robot["joints"]
        proprio[[193, 194, 232, 233] if self._old else [24, 25, 49, 50]] = 0.05  # open fingers
        sides = {HEAD: self.side} | dict.fromkeys(WRISTS, min(self.side, 480))
        images = {
            key.split("::", 1)[1]: Tensor(np.full((side, side, 4), self._world.frames[0], np.uint8))
            for key, side in sides.items()
        }
        return {"robot_r1": images | {"proprio": Tensor(proprio)}}

    def _flat(self, nested):
        flat = {f"robot_r1::{key}": value for key, value in nested["robot_r1"].items()}
        return flat | {"task_id": Tensor(np.int64([TASK_IDS[self.cfg["task"]["name"]]]))}

    def _begin(self, row, instance):
        self._world.start(instance)
        row.obs, row.metrics = self._flat(self._nested()), [Metric(self._world)]
        if not self._old:
            row.light_synchronizer = Lights(self._world)

    def _advance(self, row, action, clock):
        assert action.shape == (23,) and action.dtype == np.float32
        self._world.play(action)
        if not self._old:
            row.light_synchronizer.sync_from_current_state()
        row.obs = self._flat(self._nested())
        row.metrics[0].state[self._world]["timesteps"].append(int(clock) + 1)
        met = any(all(truth(body, self._world.predicate) for body in option) for option in GOAL)
        return met, clock >= self._limit


class Evaluator(Official):
    def __init__(self, cfg, world, old):
        super().__init__(cfg, world, old)
        evaluate = (lambda body: truth(body, world.predicate)) if old else truth
        task = SimpleNamespace(
            object_scope=world.scope, ground_goal_state_options=self._goal(evaluate)
        )
        if not old:
            task._evaluate_predicate = world.predicate
        self.env = SimpleNamespace(
            scene=world,
            task=task,
            unwrapped=SimpleNamespace(),
            get_obs=lambda: (self._nested(), {}),
        )
        self.policy, self._instance = SimpleNamespace(policy=None), 0

    @property
    def robot(self):
        return self._world.things["robot_r1"]

    def load_task_instance(self, instance_id, **options):
        assert self._old or not options
        self._instance, self.hidden = instance_id, options.get("test_hidden", False)

    def reset(self):
        self._begin(self, self._instance)
        self.env.unwrapped._current_step = 0
        if self.policy.policy is not None:
            self.policy.policy.reset()

    def step(self):
        action = self.policy.policy.act(self.obs).detach().cpu().numpy()
        met, late = self._advance(self, action, self.env.unwrapped._current_step)
        self.env.task.success = met
        self.env.unwrapped._current_step += 1
        return met, late

    def _preprocess_obs(self, obs):
        return self._flat(obs)


class BatchedEvaluator(Official):
    def __init__(self, cfg, world, old):
        super().__init__(cfg, world, old)
        assert cfg["num_envs"] == 1
        task = SimpleNamespace(
            ground_goal_state_options=self._goal(truth),
            _evaluate_predicate=lambda row, *terms: [world][row].predicate(*terms),
        )
        self.env = SimpleNamespace(
            task=task,
            unwrapped=SimpleNamespace(_current_steps=np.zeros(1, int)),
            get_obs=lambda: ([self._nested()], [{}]),
        )
        accessor = SimpleNamespace(
            scene=world, object_scope=world.scope, robot=world.things["robot_r1"]
        )
        self.instance_eval_states = [SimpleNamespace(env_accessor=accessor)]

    def load_batch(self, env_idx_to_instance):
        row = self.instance_eval_states[0]
        self._begin(row, env_idx_to_instance[0])
        row.env_accessor.robot = self._world.things["robot_r1"]
        row.metrics[0].env_accessor = row.env_accessor
        self.env.unwrapped._current_steps[0] = 0

    def _apply_actions(self, actions, active_env_indices):
        (index,) = active_env_indices
        row, clocks = self.instance_eval_states[index], self.env.unwrapped._current_steps
        met, late = self._advance(row, actions.numpy()[index], clocks[index])
        row.env_accessor.success = met
        clocks += 1
        return np.array([met]), np.array([late]), [{}]

    def _preprocess_obs(self, obs, instance_eval_state):
        return self._flat(obs)


def install(monkeypatch, generation, world=World):
    """Makes one generation importable. Returns its `world`, `torch`, and `evaluator` once built."""
    old, gm = generation == "2025", SimpleNamespace(HEADLESS=False)
    base = BatchedEvaluator if generation == "3.9.3" else Evaluator
    package = "omnigibson.learning" if old else "omnigibson.eval"
    installed = SimpleNamespace(world=world(wrapped=old), evaluator=None)

    def module(name, **contents):
        made = ModuleType(name)
        vars(made).update(contents, __path__=[])
        monkeypatch.setitem(sys.modules, name, made)
        return made

    def build(self, cfg):
        assert gm.HEADLESS and cfg["model"]["_target_"] == f"{package}.policies.LocalPolicy"
        assert cfg["env_wrapper"]["_target_"].startswith(f"{package}.wrappers.")
        base.__init__(self, cfg, installed.world, old)
        installed.evaluator = self

    official = type(base.__name__, (base,), {"__init__": build})
    module("omnigibson", sim=installed.world)
    module("omnigibson.macros", gm=gm)
    module(f"{package}.{'eval' if old else 'evaluator'}", **{base.__name__: official})
    if not old:
        module(f"{package}.eval")
    utilities = module(f"{package}.utils.eval_utils", TASK_NAMES_TO_INDICES=TASK_IDS)
    if generation == "3.9.3":
        utilities.DEFAULT_EVAL_SEED, utilities.seed_everything = 7, lambda seed: seed
    module("omegaconf", OmegaConf=SimpleNamespace(create=dict))
    torch = installed.torch = module(
        "torch",
        Tensor=Tensor,
        from_numpy=Tensor,
        rng=Tensor(np.uint8([1, 2])),
        get_rng_state=lambda: torch.rng,
        set_rng_state=lambda state: setattr(torch, "rng", state),
        cuda=SimpleNamespace(is_initialized=lambda: False),
    )
    return installed


def install_for_good(generation, world=Timetable):
    """In a process of its own, for a real model."""
    return install(SimpleNamespace(setitem=dict.__setitem__), generation, world)


def write_package(directory, generation, world=Timetable, extra_code=""):
    """A process with `directory` on its path imports the stand-in as OmniGibson."""
    shutil.copy(__file__, directory / "stand_in.py")
    code = f"import stand_in\nstand_in.install_for_good({generation!r}, stand_in.{world.__name__})"
    (directory / "omnigibson.py").write_text(f"{code}\n{extra_code}\n")
