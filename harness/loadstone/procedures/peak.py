"""Works out, from a search's attempts, between which rates the peak lies. It has no clock and no I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.analysis.backlog import Drain
from loadstone.analysis.tails import CAUTION, Estimate, Tail, pool

# Standard errors that make a failure certain.
_CERTAINTY = 2.0
# Trials are pooled if their rates lie within this ratio.
_NEAR = 1.2
# A trial ends before its waits have settled if its rate is within this many slacks of the capacity.
_UNSETTLED = 2.2
_STEP = 1.01


@dataclass(frozen=True)
class Attempt:
    qps: float
    passed: bool
    full_length: bool
    # One for each bound, or none if the rate was plainly too high: samples failed, or the answers fell behind.
    tails: tuple[Tail, ...] = ()
    drain: Drain | None = None
    # A lower rate would not help: it would have missed the bound even without queueing, or failed even without load.
    hopeless: bool = False


@dataclass(frozen=True)
class Goal:
    start: float
    precision: float
    max_trials: int
    # In the unit of the attempts' tails.
    bound: float
    percentile: float
    max_qps: float = math.inf
    capacity: float | None = None


@dataclass(frozen=True)
class Support:
    """Holds what the trials around one rate say of the peak."""

    low: float
    estimate: float
    # False if only longer trials, and not more of them, would raise `low`.
    improvable: bool
    trials: int


class PeakEvidence:
    def __init__(self, attempts: Sequence[Attempt], goal: Goal) -> None:
        self._attempts, self._goal = attempts, goal
        self._measured = [attempt for attempt in attempts if attempt.tails]
        self.best_pass = max((attempt.qps for attempt in attempts if attempt.passed), default=0.0)
        above = [attempt for attempt in attempts if attempt.qps > self.best_pass]
        self.lowest_failure = min((attempt.qps for attempt in above), default=math.inf)
        self.lowest_overload = min((attempt.qps for attempt in above if not attempt.tails), default=math.inf)
        # The most answers a second: as seen under a backlog, or else as calibrated. It is never under a rate that held.
        self.capacity = max(self._drain_rate() or goal.capacity or math.inf, self.best_pass)

    def support(self, around: float) -> Support | None:
        """Scale the waits of each nearby trial to this rate, pool them, and see where they meet the bound."""
        near = [attempt for attempt in self._measured if 1 / _NEAR <= attempt.qps / around <= _NEAR]
        if not near:
            return None
        queue = self._queue(near)
        pooled = self._pool(near, [queue.growth(around) / queue.growth(attempt.qps) for attempt in near])

        def highest_rate(errors: float) -> float:
            room = min(max(1e-9, self._goal.bound - each.fastest) / each.wait_at(errors) for each in pooled)
            return queue.rate_at(queue.growth(around) * room)

        low, estimate = highest_rate(CAUTION), highest_rate(0)
        settled = self.capacity / (1 + _UNSETTLED * queue.slack)
        return Support(min(low, settled), min(estimate, self.capacity), improvable=low < settled, trials=len(near))

    def upper_limit(self, above: float) -> float:
        """Find the lowest rate over `above` that the trials show to be too high, beyond their noise."""
        overloads = [
            max(attempt.qps, attempt.drain.most) if attempt.drain else attempt.qps
            for attempt in self._attempts
            if not attempt.tails and attempt.qps > above
        ]
        limit, rate = min(overloads, default=math.inf), _STEP * (above or min(each.qps for each in self._attempts))
        while rate < limit and any(attempt.qps * _STEP >= rate for attempt in self._measured):
            if self._surely_misses(rate):
                return rate
            rate *= _STEP
        return limit

    def _surely_misses(self, qps: float) -> bool:
        """Tell whether the rate misses a bound beyond doubt."""
        near = [attempt for attempt in self._measured if 1 / _STEP**2 <= attempt.qps / qps <= _NEAR]
        if not near:
            return False
        queue = self._queue(near)
        # Waits are scaled only down here, since they may grow less with the load than a plain queue's.
        pooled = self._pool(near, [min(1, queue.growth(qps) / queue.growth(attempt.qps)) for attempt in near])
        return any(each.fastest + each.wait_at(-_CERTAINTY) > self._goal.bound for each in pooled)

    def _pool(self, attempts: list[Attempt], scales: list[float]) -> list[Estimate]:
        """Pool each bound's tails apart: in one pool, a steady figure would hide the waits in another."""
        by_bound = zip(*(attempt.tails for attempt in attempts), strict=True)
        return [pool(tails, scales, self._goal.percentile) for tails in by_bound]

    def _queue(self, attempts: list[Attempt]) -> "_Queue":
        slack = 1 / math.sqrt(max(attempt.tails[0].count for attempt in attempts))
        return _Queue(max(self.capacity, *(_STEP**2 * attempt.qps for attempt in attempts)), slack)

    def _drain_rate(self) -> float | None:
        drains = [attempt.drain for attempt in self._attempts if attempt.drain]
        weights = [1 / max(drain.error, 0.01) ** 2 for drain in drains]
        weighted = sum(drain.rate * weight for drain, weight in zip(drains, weights, strict=True))
        return weighted / sum(weights) if drains else None


@dataclass(frozen=True)
class _Queue:
    """Models waits as load / (1 - load), except that in a trial of limited length they stay finite at the capacity."""

    capacity: float
    # The share by which a trial's own rate may stray from the mean.
    slack: float

    def growth(self, qps: float) -> float:
        return qps / (1 - qps / (self.capacity * (1 + self.slack)))

    def rate_at(self, growth: float) -> float:
        return growth / (1 + growth / (self.capacity * (1 + self.slack)))
