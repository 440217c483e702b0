"""Samplers: pure functions over `flow.velocity(x, t)`. Time runs from 1 (noise) to 0 (actions)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from policy.noise import Correlation
from rtcore.arrays import Floats
from rtcore.strategy.refusals import ATTENTION_STEP, VARIANCE_STEPS
from rtcore.strategy.weights import row_weights

Velocity = Callable[[Array, Array], Array]
ToModel = Callable[[ArrayLike], Floats]  # robot-unit rows to a whole normalised chunk
Noted = tuple[Array, dict[str, Array]]  # a chunk, and named arrays for the robot's side


SOFT_UNTIL = 0.3  # the flow time at which soft inpainting lets go
MAX_SPREAD = 1.0  # a larger correction of the free rows is dropped whole


class Flow(NamedTuple):
    """The network, on one cached observation."""

    # Gives the velocity, and the rows' attention to each other over all layers and heads.
    evaluate: Callable[[Array, Array], tuple[Array, Array]]
    steps: int
    joints: int  # the columns beyond these are padding
    correlation: Correlation | None = None  # of the noise, unless it is white

    def velocity(self, x: Array, t: Array) -> Array:
        return self.evaluate(x, t)[0]


def trace[T](
    evaluate: Callable[[Array, Array], tuple[Array, T]], times: Array, step: float, x: Array
) -> tuple[Array, T]:
    """The one Euler loop. What `evaluate` gives beside the velocity is stacked, step by step."""

    def advance(x: Array, t: Array) -> tuple[Array, T]:
        velocity, noted = evaluate(x, t)
        return x + step * velocity, noted

    return jax.lax.scan(advance, x, times)


def denoise[T](
    evaluate: Callable[[Array, Array], tuple[Array, T]], steps: int, noise: Array
) -> tuple[Array, T]:
    return trace(evaluate, jnp.arange(steps, 0, -1) / steps, -1 / steps, noise)


def euler(velocity: Velocity, steps: int, noise: Array) -> Array:
    """From t = 1 down to 0. Each step takes the velocity at the time that it leaves."""
    return denoise(lambda x, t: (velocity(x, t), None), steps, noise)[0]


def invert(velocity: Velocity, steps: int, chunk: Array, shifted: ArrayLike = False) -> Array:
    """Back up to t = 1. With `shifted`, each step takes the velocity at the time it reaches."""
    times = (jnp.arange(steps) + jnp.asarray(shifted)) / steps
    return trace(lambda x, t: (velocity(x, t), None), times, 1 / steps, chunk)[0]


class Sampler:
    """The plain sampler, and the base of the others."""

    @property
    def passes(self) -> int:
        """Of N evaluations each."""
        return 1

    def condition(self, to_model: ToModel) -> Any:
        """What `sample` needs, as numbers and arrays whose shapes never change."""
        return None

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Array | Noted:
        """It is compiled once."""
        return euler(flow.velocity, flow.steps, noise)


class Plain(Sampler):
    pass


class _Soft(NamedTuple):
    """As a type of its own, it is compiled apart from hard inpainting."""

    target: Array
    in_prefix: Array


@dataclass(frozen=True)
class Inpaint(Sampler):
    """Holds the first rows on the straight line from their noise to `prefix`.

    `prefix` is `[d, joints]` in robot units. With `soft`, the last steps run free, and the other
    rows follow each correction as far as the noise correlates them with the first.
    """

    prefix: ArrayLike
    soft: bool = False

    def condition(self, to_model: ToModel) -> Any:
        target, delay = to_model(self.prefix), len(np.asarray(self.prefix))
        if not 0 < delay < len(target):
            raise ValueError(f"a prefix has 1 to {len(target) - 1} rows, not {delay}")
        condition: Any = target, np.arange(len(target))[:, None] < delay
        return _Soft(*condition) if self.soft else condition

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Array:
        if isinstance(condition, _Soft):
            return _inpaint_softly(flow, noise, *condition)
        target, in_prefix = condition

        def held(x: Array, t: Array) -> Array:
            return jnp.where(in_prefix, noise - target, flow.velocity(x, t))

        return euler(held, flow.steps, noise)


def held_steps(steps: int) -> int:
    """How many steps end above `SOFT_UNTIL` when time is summed in float32, as the winner's is."""
    times = np.cumsum(np.array([1] + [-1 / steps] * steps, np.float32))
    return int(np.sum(times[1:] > np.float32(SOFT_UNTIL)))


def _inpaint_softly(flow: Flow, noise: Array, target: Array, in_prefix: Array) -> Array:
    steps = flow.steps

    def corrected(x: Array, t: Array) -> Array:
        velocity, reached = flow.velocity(x, t), t - 1 / steps
        change = in_prefix * ((1 - reached) * target + reached * noise - (x - velocity / steps))
        if flow.correlation is not None:
            spread = jnp.where(in_prefix, 0, flow.correlation.spread(change, in_prefix))
            change += jnp.where(jnp.abs(spread).max() <= MAX_SPREAD, spread, 0)
        held = jnp.round((1 - t) * steps) < held_steps(steps)
        return jnp.where(held, velocity - steps * change, velocity)

    return euler(corrected, steps, noise)


@dataclass(frozen=True)
class Paint(Sampler):
    """PAINT (arXiv:2606.19774): choose the noise from which the chunk begins with `prefix`.

    `prefix` is `[d, joints]` in robot units. The result is not overwritten with it.
    """

    prefix: ArrayLike
    shifted_grid: bool = False

    @property
    def passes(self) -> int:
        return 3

    def condition(self, to_model: ToModel) -> Any:
        return *Inpaint(self.prefix).condition(to_model), bool(self.shifted_grid)

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Array:
        target, in_prefix, shifted = condition
        naive = euler(flow.velocity, flow.steps, noise)
        inverted = invert(flow.velocity, flow.steps, jnp.where(in_prefix, target, naive), shifted)
        return euler(flow.velocity, flow.steps, jnp.where(in_prefix, inverted, noise))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Jacobian:
    """It is static, so that a program without the backward pass can use the fused kernels."""

    is_used: bool


@dataclass(frozen=True)
class Rtc(Sampler):
    """RTC (arXiv:2506.07339): guide each step's estimate of the chunk towards `previous`.

    `previous` is `[H - s, joints]` in robot units. `beta` caps the guidance, a `sigma` below 1
    strengthens it at middle times, and without `jacobian` it takes no backward pass.
    """

    previous: ArrayLike
    delay: int
    beta: float = 5.0
    weights: str | Sequence[float] = "exp"
    sigma: float = 1.0
    jacobian: bool = True

    @property
    def passes(self) -> int:
        return 2 if self.jacobian else 1

    def condition(self, to_model: ToModel) -> Any:
        target, overlap = to_model(self.previous), len(np.asarray(self.previous))
        if not 0 <= self.delay <= overlap:
            raise ValueError(f"the delay is 0 to {overlap}, the rows given, not {self.delay}")
        if not (0 < self.beta < np.inf and 0 < self.sigma < np.inf):
            raise ValueError("beta and sigma must be positive and finite")
        weights = np.zeros((len(target), 1))  # padding would decode to the data's mean pose
        weights[:overlap, 0] = row_weights(self.weights, self.delay, overlap)
        return target, weights, float(self.beta), float(self.sigma), _Jacobian(bool(self.jacobian))

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Array:
        target, weights, beta, sigma, jacobian = condition

        def guided(x: Array, t: Array) -> Array:
            if jacobian.is_used:
                velocity, pull_back = jax.vjp(lambda x: flow.velocity(x, t), x)
            else:
                velocity = flow.velocity(x, t)
            error = weights * (target - (x - t * velocity))
            guidance = error - t * pull_back(error)[0] if jacobian.is_used else error
            gain = jnp.minimum(beta, ((t / sigma) ** 2 + (1 - t) ** 2) / (t * (1 - t)))
            return jnp.asarray(velocity - gain * guidance)

        return euler(guided, flow.steps, noise)


class Attention(Sampler):
    """Plain, and notes how the rows attend to each other early in the pass."""

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Noted:
        chunk, attention = denoise(flow.evaluate, flow.steps, noise)
        return chunk, {"attention": attention[min(ATTENTION_STEP, flow.steps) - 1]}


@dataclass(frozen=True)
class Variance(Sampler):
    """Plain, and notes for each row how much the last steps' estimates of it differ."""

    tail_steps: int = VARIANCE_STEPS

    def condition(self, to_model: ToModel) -> Any:
        if self.tail_steps < 2:
            raise ValueError(f"a variance needs 2 tail_steps or more, not {self.tail_steps}")
        return float(self.tail_steps)

    @staticmethod
    def sample(flow: Flow, noise: Array, condition: Any) -> Noted:
        def estimating(x: Array, t: Array) -> tuple[Array, Array]:
            velocity = flow.velocity(x, t)
            return velocity, (x - t * velocity)[:, : flow.joints]

        chunk, estimates = denoise(estimating, flow.steps, noise)
        in_tail = jnp.arange(flow.steps, 0, -1)[:, None, None] <= condition
        return chunk, {"variance": estimates.var(axis=0, where=in_tail).sum(axis=1)}


SAMPLERS: dict[str, type[Sampler]] = {
    kind.__name__.lower(): kind for kind in (Plain, Paint, Rtc, Inpaint, Attention, Variance)
}
