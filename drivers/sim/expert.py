"""The script that demonstrates the tasks. It makes training data and never runs in an episode.

It decides from positions alone, with no memory of a phase, so it also shows the way on from a
missed grasp or a dropped ball, and a policy that sees one instant can copy it.
"""

import cmath
from typing import NamedTuple, Self

import numpy as np

from drivers.sim import scene
from drivers.sim.hands import Hand, hand_at, joints_for
from drivers.sim.tasks import Task
from drivers.sim.world import World
from drivers.yam.gripper import LINEAR_4310
from rtcore.arrays import Floats

GRIP_ON_BALL = scene.BALL_RADIUS / LINEAR_4310.finger_travel_m
SQUEEZE = 0.2
OPEN = 0.95  # short of 1, like a learned policy's command, so that the gripper snap has work to do
GRIP_RATE = 1.8  # strokes per second
GAIN = 5.0  # per second, near a goal
RESPONSE = 0.35  # the share of a change in velocity that one row makes
DROP_HEIGHTS = {"box": 0.095, "mat": 0.035}
ACROSS_M = 0.12  # how far an arm reaches beyond the middle
ELBOW_ROOM_M = 0.14  # between one hand and where the other is to go


class Style(NamedTuple):
    """What makes one demonstration's route differ from another's."""

    speed: float  # m/s
    swerve: float  # rad to the left of the straight way, while the goal is far
    height: float  # m, while travelling

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        return cls(rng.uniform(0.2, 0.3), rng.uniform(-0.5, 0.5), rng.uniform(0.12, 0.17))


class Job(NamedTuple):
    """One arm takes one ball somewhere."""

    arm: str
    ball: complex
    place: complex
    drop_height: float
    holds: bool = False


class Lesson(NamedTuple):
    rows: Floats
    stage: int  # how many jobs are done
    progress: float  # from 0 to 1


def stage_count(task: Task) -> int:
    return sum(goal.kind == "lifted" for goal in task.goals) + 1


def demonstrate(
    world: World, recent: Floats, idle: Floats, style: Style, rows: int, row_period_s: float
) -> Lesson:
    """A chunk that goes on from the two `recent` rows. Its row 0 is the later of them."""
    (before, hands), script = map(_hands, recent), Script(_jobs(world), style, _hands(idle))
    last = stage_count(world.task) - 1
    stage, nearness = last, 0.0
    if script.jobs:
        job = script.jobs[0]
        stage = max(last - len(script.jobs), 0)
        way = (job.place if job.holds else job.ball) - hands[job.arm].spot
        nearness = 0.5 * job.holds + 0.4 * _ramp(abs(way), 0.25, 0)
    path = np.array(
        [
            [angle for arm, hand in step.items() for angle in joints_for(arm, hand)]
            for step in script.path(before, hands, rows, row_period_s)
        ]
    )
    # What the hand's position leaves open, such as a twisted wrist, fades away.
    fading = np.exp(-3 * row_period_s * np.arange(rows))
    return Lesson(path + np.outer(fading, recent[1] - path[0]), stage, (stage + nearness) / last)


def _jobs(world: World) -> list[Job]:
    """What is left to do, in order. A ball that is in a hand comes first."""
    errands = []
    for kind, ball, place in world.task.goals:
        holder = world.holder(ball)
        if kind != "in" or (world.is_over(ball, place) and not holder):
            continue
        start, end = world.spot(ball), world.spot(place)
        arm = holder or _nearest(end if abs(end.imag) > ACROSS_M > abs(start.imag) else start)
        job = Job(arm, start, end, DROP_HEIGHTS[place], bool(holder))
        if abs(end.imag) > ACROSS_M and (other := _nearest(end)) != arm:
            mat = world.spot("mat")
            first = job._replace(place=mat, drop_height=DROP_HEIGHTS["mat"])
            errands.append([first, Job(other, mat, end, job.drop_height)])
        else:
            errands.append([job])
    return [job for errand in sorted(errands, key=lambda e: not e[0].holds) for job in errand]


class Script:
    """The jobs, played forward in the script's head."""

    def __init__(self, jobs: list[Job], style: Style, idle: dict[str, Hand]) -> None:
        self.jobs, self._style, self._idle = jobs, style, idle

    def path(
        self, before: dict[str, Hand], hands: dict[str, Hand], rows: int, period_s: float
    ) -> list[dict[str, Hand]]:
        path = [before, hands]
        for _ in range(rows - 1):
            before, hands = path[-2:]
            goals = {arm: self._goal(arm, hands) for arm in hands}
            path.append({a: self._towards(goals[a], before[a], hands[a], period_s) for a in hands})
        return path[1:]

    def _towards(self, goal: Hand, before: Hand, hand: Hand, period_s: float) -> Hand:
        slide, climb = hand.spot - before.spot, hand.height - before.height
        stride, way = self._style.speed * period_s, goal.spot - hand.spot
        way *= cmath.rect(1, self._style.swerve * _ramp(abs(way), 0.02, 0.12))
        slide += RESPONSE * (way * min(GAIN * period_s, stride / (abs(way) + 1e-9)) - slide)
        climb += RESPONSE * (_within(GAIN * period_s * (goal.height - hand.height), stride) - climb)
        grip = hand.grip + _within(goal.grip - hand.grip, GRIP_RATE * period_s)
        return Hand(hand.spot + slide, hand.height + climb, grip)

    def _goal(self, arm: str, hands: dict[str, Hand]) -> Hand:
        hand, idle = hands[arm], self._idle[arm]
        if self.jobs and (job := self.jobs[0]).arm == arm:
            if job.holds:
                return self._carry(job, hand)
            other = next(hands[name] for name in hands if name != arm)
            if abs(other.spot - job.ball) > ELBOW_ROOM_M:
                return self._pick(job, hand)
        clear = _ramp(hand.height, 0.05, 0.09) * _ramp(hand.grip, 0.5, 0.8)
        return Hand(hand.spot + clear * (idle.spot - hand.spot), idle.height, OPEN)

    def _pick(self, job: Job, hand: Hand) -> Hand:
        miss, above = abs(job.ball - hand.spot), hand.height - scene.BALL_RADIUS
        if miss < 0.014 and above < 0.015 and hand.grip > GRIP_ON_BALL - 0.1:
            self.jobs[0] = job._replace(holds=hand.grip < GRIP_ON_BALL)
            return Hand(job.ball, scene.BALL_RADIUS, SQUEEZE)
        # Down a funnel, and only with open fingers.
        hover = max(_ramp(miss, 0.01, 0.08), 0.5 * _ramp(hand.grip, 0.8, 0.5))
        free = max(_ramp(above, 0.02, 0.05), _ramp(miss, 0.04, 0.025))
        height = scene.BALL_RADIUS + hover * (self._style.height - scene.BALL_RADIUS)
        return Hand(hand.spot + free * (job.ball - hand.spot), height, OPEN)

    def _carry(self, job: Job, hand: Hand) -> Hand:
        miss, drop = abs(job.place - hand.spot), job.drop_height
        if miss < 0.025 and hand.height < 1.3 * drop + 0.005:
            if hand.grip > GRIP_ON_BALL + 0.1:
                del self.jobs[0]
            return Hand(job.place, drop, OPEN)
        if hand.grip > GRIP_ON_BALL - 0.12 and hand.height < 0.05 and miss > 0.05:
            return hand._replace(grip=SQUEEZE)  # a firm grip before the lift
        lifted = max(_ramp(hand.height, 0.04, 0.09), _ramp(miss, 0.07, 0.05))
        height = drop + _ramp(miss, 0.02, 0.12) * (self._style.height - drop)
        return Hand(hand.spot + lifted * (job.place - hand.spot), height, SQUEEZE)


def _hands(pose: Floats) -> dict[str, Hand]:
    return {arm: hand_at(arm, q) for arm, q in zip(scene.BASES, np.split(pose, 2), strict=True)}


def _nearest(spot: complex) -> str:
    return "left" if spot.imag > 0 else "right"


def _ramp(x: float, zero_at: float, one_at: float) -> float:
    return min(max((x - zero_at) / (one_at - zero_at), 0.0), 1.0)


def _within(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)
