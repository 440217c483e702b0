"""The one forecaster of inference delay."""

from collections import deque

from rtcore.config import StrategyConfig


class DelayForecast:
    """The largest of the last few delays, in rows. They expire, so a slow reply is forgotten."""

    def __init__(self, config: StrategyConfig) -> None:
        self._config = config
        self.samples: deque[tuple[float, int]] = deque(maxlen=config.delay_history)

    def add(self, now_s: float, rows: int) -> None:
        self.samples.append((now_s, rows))

    def longest(self, now_s: float) -> int:
        return max(self._recent(now_s))

    def shortest(self, now_s: float) -> int:
        return min(self._recent(now_s))

    def _recent(self, now_s: float) -> list[int]:
        oldest_s = now_s - self._config.delay_expiry_s
        recent = [rows for time_s, rows in self.samples if time_s > oldest_s]
        return recent or [self._config.initial_delay_rows]
