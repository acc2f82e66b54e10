"""Chooses each rate of a peak search from the attempts so far. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

# A pass with a tail this far inside the bound makes a failure just above it look like noise.
_ROOMY = 0.5
# Peaks usually lie between these shares of the capacity.
_LOW_GUESS, _HIGH_GUESS = 0.75, 1.1


@dataclass(frozen=True)
class Attempt:
    qps: float
    passed: bool
    full_length: bool
    # The percentile's latency over the bound.
    tail: float
    # The rate that was answered, if the attempt was plainly too fast.
    saturated_at: float | None = None
    # It would have missed the bound even without queueing.
    hopeless: bool = False


@dataclass(frozen=True)
class Goal:
    start: float
    precision: float
    max_trials: int
    max_qps: float = math.inf
    capacity: float | None = None


class Bracket:
    """A rate's latest attempt is the one that counts."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self.attempts = attempts
        latest = {attempt.qps: attempt for attempt in attempts}
        self.failing = min((qps for qps, attempt in latest.items() if not attempt.passed), default=math.inf)
        passes = sorted((latest[qps] for qps in latest if qps < self.failing), key=lambda attempt: -attempt.qps)
        self.passing = next(iter(passes), None)
        self.confirmed = next((attempt for attempt in passes if attempt.full_length), None)

    def within(self, precision: float) -> bool:
        return self.passing is not None and self.failing <= self.passing.qps * (1 + precision + 1e-9)

    def next_step(self, goal: Goal) -> tuple[float, bool] | None:
        """The next rate, and whether to run it at full length. None when the search is over."""
        attempts, passing = self.attempts, self.passing
        left = goal.max_trials - len(attempts)
        if not attempts:
            return _tidy(min(goal.start, goal.max_qps)), False
        if left <= 0 or (passing is None and sum(attempt.hopeless for attempt in attempts) >= 2):
            return None
        # Once a probe has misled, or few trials are left, only full-length ones are worth running.
        full = left <= 2 or any(attempt.full_length and not attempt.passed for attempt in attempts)
        capacity = goal.capacity or next((tried.saturated_at for tried in attempts if tried.saturated_at), None)
        if passing is None:
            return _tidy(min(self.failing / 2, _LOW_GUESS * (capacity or math.inf))), full
        if left > 2 and self._failure_is_doubtful(passing, goal, capacity):
            return self.failing, full
        settled = self.within(goal.precision) or passing.qps >= _tidy(goal.max_qps)
        if not passing.full_length and (settled or (left <= 2 and not self.confirmed)):
            # The last trial must not be staked on the very edge.
            return (passing.qps if left > 1 or len(attempts) == 1 else _tidy(passing.qps / (1 + goal.precision))), True
        higher = _tidy(min(goal.max_qps, self._higher(passing.qps, goal.precision, capacity)))
        if settled or not passing.qps < higher < self.failing:
            return None if passing.full_length else (passing.qps, True)
        return higher, full

    def _higher(self, low: float, precision: float, capacity: float | None) -> float:
        if capacity and low < 0.8 * _LOW_GUESS * capacity and self.failing > capacity:
            return _LOW_GUESS * capacity
        if capacity and low * (1 + precision) < _HIGH_GUESS * capacity < self.failing:
            return math.sqrt(low * _HIGH_GUESS * capacity)
        if self.failing == math.inf:
            return low * (1.5 if capacity else 4)
        return math.sqrt(low * min(self.failing, 4 * low))

    def _failure_is_doubtful(self, passing: Attempt, goal: Goal, capacity: float | None) -> bool:
        tried_twice = sum(not attempt.passed for attempt in self.attempts if attempt.qps == self.failing) > 1
        if tried_twice or passing.tail > _ROOMY or self.failing > (goal.capacity or math.inf):
            return False
        far_below = self.failing < 0.8 * (capacity or 0) and self.failing <= 2.01 * passing.qps
        return far_below or self.within(goal.precision)


def _tidy(qps: float) -> float:
    """Three digits, rounded down."""
    if qps == math.inf:
        return qps
    step = 10.0 ** (math.floor(math.log10(qps)) - 2)
    return float(f"{math.floor(qps / step + 1e-9) * step:.3g}")
