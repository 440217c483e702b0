"""How much of a change in the scene gets through a strategy. A blind one would be smoothest."""

import copy

import numpy as np
from msgspec.structs import replace

from drivers.sim.rig import Rig
from rtcore import wire
from rtcore.arrays import Floats
from rtcore.errors import BadChunk
from rtcore.lockstep import Answerer
from rtcore.strategy.composition import Strategy
from rtcore.study.result import Metrics

BALL_MOVE_M, NOTICED_RAD = 0.04, 0.03


def measure(
    rig: Rig, ask: Answerer, strategy: Strategy, request: wire.Request, due_s: float
) -> Metrics:
    """Had the ball been elsewhere: the share of a free chunk's change that the played rows show.

    `request` is the strategy's open one. There is no measure if a free chunk hardly changes.
    """
    moved = replace(request, images=_with_ball_moved(rig, request.seed))
    trimmed, *before = _chunks(ask, strategy, request, due_s)
    _, *after = _chunks(ask, strategy, moved, due_s)
    row = min(trimmed + strategy.schedule.config.execute_rows, len(before[0]), len(after[0])) - 1
    changes = np.array([new[row] - old[row] for old, new in zip(before, after, strict=True)])
    played, free = changes[:, [not joint.is_gripper for joint in rig.robot.joints]]
    if np.linalg.norm(free) <= NOTICED_RAD:
        return {}
    return {"response": float(played @ free / (free @ free))}


def _with_ball_moved(rig: Rig, seed: int) -> dict[str, wire.Image]:
    world = rig.sim.world
    ball = world.things[world.task.goals[0].ball]
    home = ball.copy()
    ball[:2] += np.random.default_rng(seed).choice([-1, 1], 2) * BALL_MOVE_M / 2**0.5
    images = {name: wire.Image.of(seen) for name, seen in rig.sim.view().pictures().items()}
    ball[:] = home
    return images


def _chunks(
    ask: Answerer, strategy: Strategy, request: wire.Request, due_s: float
) -> tuple[int, Floats, Floats]:
    """How many rows the strategy would trim, the rows that it would play, and a free chunk."""
    plain = wire.Sampling(noise_row=request.sampler.noise_row)
    ours, free = ask(request), ask(replace(request, sampler=plain))
    if not (isinstance(ours, wire.Reply) and isinstance(free, wire.Reply)):
        raise BadChunk(f"the policy failed: {getattr(ours, 'reason', free)}")
    verdict = copy.deepcopy(strategy).answer(ours, np.array(request.state), due_s)
    played = verdict.course.played.rows if verdict.course else verdict.rows
    return verdict.trimmed_rows, played, np.array(free.candidates[0])
