"""An episode's score: BEHAVIOR's Q, and what is needed to know whether to believe it."""

from msgspec import Struct


class Flip(Struct, frozen=True):
    step: int
    literal: str
    holds: bool


class Score(Struct, frozen=True):
    options: tuple[tuple[str, ...], ...]  # the goal is met by all the literals of any one
    start: frozenset[str]  # the literals that held at step 0
    flips: tuple[Flip, ...] = ()
    steps: int = 0
    success: bool = False
    done: bool = False
    implausible_at: int | None = None  # the first step at which the base jumped
    unofficial: frozenset[str] = frozenset()  # why the challenge would not count this episode

    @property
    def holding(self) -> frozenset[str]:
        return self._after(self.flips)

    @property
    def q(self) -> float:
        """As the evaluator reports it, whatever the base did."""
        return 1.0 if self.success else self._credit(self.holding)

    @property
    def plausible_q(self) -> float:
        """Q as it stood before the base jumped."""
        if self.implausible_at is None:
            return self.q
        return self._credit(self._after(self._plausible_flips()))

    @property
    def last_progress(self) -> int | None:
        """The last step, before any jump, at which a literal that earns credit came true."""
        gains = (f for f in self._plausible_flips() if f.holds and f.literal not in self.start)
        return max((flip.step for flip in gains), default=None)

    def flips_to(self, holding: frozenset[str], step: int) -> tuple[Flip, ...]:
        """The log, brought up to a step at which these literals hold."""
        changed = sorted(holding ^ self.holding)
        return (*self.flips, *(Flip(step, literal, literal in holding) for literal in changed))

    def _plausible_flips(self) -> tuple[Flip, ...]:
        end = self.implausible_at
        return tuple(flip for flip in self.flips if end is None or flip.step < end)

    def _after(self, flips: tuple[Flip, ...]) -> frozenset[str]:
        truth = dict.fromkeys(self.start, True) | {flip.literal: flip.holds for flip in flips}
        return frozenset(literal for literal, holds in truth.items() if holds)

    def _credit(self, holding: frozenset[str]) -> float:
        earned = holding - self.start
        shares = (sum(x in earned for x in option) / len(option) for option in self.options)
        return max(shares, default=0.0)
