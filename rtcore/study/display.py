"""How names and numbers are shown."""

import math

from rtcore.study.analysis import RATE, SCORES

TITLES = {
    "q": "Q-score",
    "success": "success rate",
    "q_earned": "Q earned",
    RATE: "successes/1000 steps",
    "steps": "episode steps",
    "evaluations": "model evaluations",
}


def printable(text: str) -> str:
    """With escapes for what a terminal would obey, or XML refuse."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number_format(metric: str, values: list[float]) -> str:
    """One for all of them, which gives the largest three digits."""
    largest = max(map(abs, values), default=0)
    if metric in SCORES:
        return ".3f"
    if not 1e-4 <= largest < 1e7:
        return ".2g"
    return f".{max(0, 2 - math.floor(math.log10(largest)))}f"
