"""The physics, and the referee who keeps track of a task's goals."""

import cmath
import math
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
from msgspec import Struct, field

from drivers.sim import scene
from drivers.sim.tasks import Goal, find_task
from rtcore.arrays import Floats
from rtcore.config import SimConfig
from rtcore.errors import ConfigError

REFEREE_STEPS = 10  # of physics, between two looks at the goals
SETTLE_S = 0.3  # how long a ball must lie in its place, untouched
LIFTED_M = 0.06
ROLL_M_PER_S, ROLL_RADIUS_M = 0.035, 0.035
TRAVEL_DEPENDENT_ARRAYS = ("wrap_prm", "dof_armature", "dof_frictionloss", "dof_damping", "eq_data")


class Notes(Struct):
    """What the world remembers beside MuJoCo's state."""

    heading: float  # of a rolling ball, in rad
    turn: int  # 1 to the left
    lifted: set[tuple[str, str]] = field(default_factory=set)  # ball and arm
    astray_s: dict[str, float] = field(default_factory=dict)  # when an `in` last failed, by ball


class World:
    """It starts with the arms folded and the grippers closed."""

    def __init__(
        self, task: str, seed: int, config: SimConfig, arms: Sequence[scene.Stand] = scene.USUAL
    ) -> None:
        self.arms, self.sides = arms, [arm.side for arm in arms]
        self.steps = 0
        self.wide_open = dict.fromkeys(self.sides, True)  # by arm: whether it is told exactly 1.0
        self._config, self._sticky = config, config.sticky_grasp
        self._build_model(task, seed)
        self.place(seed)

    @property
    def time(self) -> float:
        return self.steps * scene.STEP_S

    @property
    def success(self) -> bool:
        return all(map(self.holds, self.task.goals))

    def reset_scene(self, task: str, seed: int) -> None:
        """Lay out an instance of any task. The arms keep their state and their motor commands."""
        if find_task(task) is not self.task:
            old_model, old_data = self.model, self.data
            self._build_model(task, seed)
            self.model.actuator_biasprm[:] = old_model.actuator_biasprm
            for joint_id in np.flatnonzero(old_model.jnt_type != mujoco.mjtJoint.mjJNT_FREE.value):
                old_joint = old_data.joint(joint_id)
                new_joint = self.data.joint(old_joint.name)
                new_joint.qpos, new_joint.qvel = old_joint.qpos, old_joint.qvel
        self.place(seed)

    def place(self, seed: int) -> None:
        """Lay out that instance of the current task. Held balls are released, and goals reset."""
        self.seed = seed
        for name, spot in self.task.layout(seed).items():
            self.things[name][:2] = spot.real, spot.imag
        for ball in self.balls:
            self.things[ball][2], self.data.joint(ball).qvel[:] = scene.BALL_RADIUS, 0
            for arm in self.sides if self._sticky else ():
                self.data.eq_active[self._bond(ball, arm)] = False
        rng = np.random.default_rng([seed, 2])
        self.notes = Notes(rng.uniform(0, math.tau), int(rng.choice((-1, 1))))
        self.notes.astray_s = dict.fromkeys(self.balls, self.time)
        mujoco.mj_forward(self.model, self.data)

    def get_gripper_travels(self) -> list[float]:
        return [scene.get_gripper_travel(arm, self._config) for arm in self.arms]

    def set_gripper_travels(self, travels_rad: list[float]) -> None:
        """Change the model in place, with one travel for each arm."""
        if travels_rad != self.get_gripper_travels():
            pairs = zip(self.arms, travels_rad, strict=True)
            self.arms = [arm._replace(gripper_travel_rad=travel) for arm, travel in pairs]
            rebuilt = scene.build(list(self.things), self._config, self.arms)
            for name in TRAVEL_DEPENDENT_ARRAYS:
                getattr(self.model, name)[:] = getattr(rebuilt, name)
            mujoco.mj_setConst(self.model, mujoco.MjData(self.model))

    def shift(self, by: complex, turn_rad: float) -> None:
        """Moves all that is not held, about the table's middle: as if the robot had been moved."""
        for name, position in self.things.items():
            if not (name in self.balls and self.holder(name)):
                spot = (
                    (self.spot(name) - scene.MIDDLE) * cmath.rect(1, turn_rad) + scene.MIDDLE + by
                )
                position[:2] = spot.real, spot.imag
        mujoco.mj_forward(self.model, self.data)

    def drive(self, motor: int, torque: float, kp: float, kd: float) -> None:
        """Have MuJoCo apply `torque - kp * angle - kd * speed` at every physics step."""
        laws = self._laws
        laws[motor, 0], laws[motor, 1], laws[motor, 2] = torque, -kp, -kd

    def advance_to(self, time: float) -> None:
        end = int(time / scene.STEP_S + 1e-6)
        while self.steps < end:
            steps = min(end - self.steps, REFEREE_STEPS - self.steps % REFEREE_STEPS)
            mujoco.mj_step(self.model, self.data, steps)
            self.steps += steps
            if self.steps % REFEREE_STEPS == 0:
                self._referee()

    def holds(self, goal: Goal) -> bool:
        if goal.kind == "lifted":
            return any(b == goal.ball and goal.what in ("", arm) for b, arm in self.notes.lifted)
        if goal.kind == "not in":
            return not self.is_over(goal.ball, goal.what)
        return self.time - self.notes.astray_s[goal.ball] >= SETTLE_S

    def spot(self, thing: str) -> complex:
        return complex(self.things[thing].item(0), self.things[thing].item(1))

    def is_over(self, ball: str, place: str) -> bool:
        way = self.spot(ball) - self.spot(place)
        return max(abs(way.real), abs(way.imag)) < scene.PLACE_HALF_WIDTH

    def holder(self, ball: str) -> str | None:
        """The arm that has both fingers on it, or to which it is stuck."""
        fingers = set(self._fingers_on(ball))
        for arm in self.sides:
            stuck = self._sticky and self.data.eq_active[self._bond(ball, arm)]
            if stuck or {f"{arm}_finger_a", f"{arm}_finger_b"} <= fingers:
                return arm
        return None

    def _build_model(self, task_name: str, seed: int) -> None:
        task = find_task(task_name)
        if len(self.arms) == 1 and any(goal.what == "right" for goal in task.goals):
            raise ConfigError(f"run.task: {task_name} needs two arms")
        self.task, names = task, list(task.layout(seed))
        self.model = scene.build(names, self._config, self.arms)
        self.data = mujoco.MjData(self.model)
        self.balls = [name for name in names if name in scene.BALLS]
        self.things: dict[str, Floats] = {name: self._position(name) for name in names}
        self.angles: Floats = self.data.actuator_length
        self.speeds: Floats = self.data.actuator_velocity
        self.torques: Floats = self.data.actuator_force
        self._laws: Any = memoryview(self.model.actuator_biasprm)  # quicker to write than NumPy
        self._bodies = [self.model.body(body).name for body in self.model.geom_bodyid]  # by geom

    def _referee(self) -> None:
        for ball in self.balls:
            if self.things[ball].item(2) > LIFTED_M and (arm := self.holder(ball)):
                self.notes.lifted.add((ball, arm))
                if self._sticky:
                    self.data.eq_active[self._bond(ball, arm)] = True
            for arm in self.sides if self._sticky else ():
                self.data.eq_active[self._bond(ball, arm)] &= not self.wide_open[arm]
        for kind, ball, place in self.task.goals:
            if kind == "in" and not self._lies_in(ball, place):
                self.notes.astray_s[ball] = self.time
        if self.task.rolls and not (self.notes.lifted or any(self._fingers_on("red"))):
            self._roll()

    def _lies_in(self, ball: str, place: str) -> bool:
        low = self.is_over(ball, place) and self.things[ball].item(2) < LIFTED_M + scene.BALL_RADIUS
        return low and not (any(self._fingers_on(ball)) or self.holder(ball))

    def _roll(self) -> None:
        """In a circle, whose direction no single picture shows."""
        notes, joint = self.notes, self.data.joint("red")
        notes.heading += notes.turn * ROLL_M_PER_S / ROLL_RADIUS_M * REFEREE_STEPS * scene.STEP_S
        velocity = cmath.rect(ROLL_M_PER_S, notes.heading)
        spin = 1j * velocity / scene.BALL_RADIUS
        joint.qpos[3:] = 1, 0, 0, 0  # its spin is given in its own frame
        joint.qvel[[0, 1, 3, 4]] = velocity.real, velocity.imag, spin.real, spin.imag

    def _fingers_on(self, ball: str) -> Iterator[str]:
        for a, b in self.data.contact.geom.tolist():
            if ball in (pair := (self._bodies[a], self._bodies[b])):
                yield from (name for name in pair if "finger" in name)

    def _bond(self, ball: str, arm: str) -> int:
        return int(self.model.equality(f"{arm}_{ball}").id)

    def _position(self, thing: str) -> Any:
        if thing in scene.BALLS:
            return self.data.joint(thing).qpos[:3]
        return self.data.mocap_pos[self.model.body(thing).mocapid[0]]
