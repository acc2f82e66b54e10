"""Chooses each rate of a peak search: it narrows a bracket, gathers evidence, then confirms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from loadstone.procedures.peak import Attempt, Goal, PeakEvidence, Support

# Peaks usually lie between these shares of the capacity.
_LOW_GUESS, _HIGH_GUESS = 0.75, 1.1
# Evidence is gathered up to this many trials near the peak. Each further one would narrow the interval by a twentieth.
_ENOUGH_TRIALS = 10
# Kept for the confirmation, and for a second if the first fails.
_CONFIRMATIONS = 2


class Stage(Enum):
    """Says why a rate is tried, which sets the trial's length."""

    ROUGH = "rough"
    NEAR = "near"
    CONFIRMING = "confirming"


@dataclass(frozen=True)
class Peak:
    # A full-length pass, at a rate that all the trials together support.
    confirmed: Attempt | None
    # The true peak is under this. Infinite if no trial shows a limit.
    high: float
    # The lowest rate over the confirmed one whose trial failed, perhaps only by chance.
    lowest_failure: float

    def figures(self) -> dict[str, object]:
        """Give the peak for a summary, in which unknown is null."""
        high, failure = (rate if rate < math.inf else None for rate in (self.high, self.lowest_failure))
        interval = [self.confirmed.qps, high] if self.confirmed else None
        return {"peak_interval_qps": interval, "lowest_failing_qps": failure}


class Search:
    def __init__(
        self, goal: Goal, run: Callable[[float, Stage], Attempt], hurried: Callable[[], bool] = lambda: False
    ) -> None:
        """Set a search up. `run` makes one trial. Once `hurried` is true, only confirmations are still made."""
        self.attempts: list[Attempt] = []
        self._goal, self._run, self._hurried = goal, run, hurried
        self._cap = _tidy(goal.max_qps)

    def find(self) -> Peak:
        self._try(self._goal.start, Stage.ROUGH)
        while self._has_room() and not self._is_hopeless() and (qps := self._next_probe()):
            bracketed = self._evidence.best_pass and self._evidence.lowest_failure < math.inf
            self._try(qps, Stage.NEAR if bracketed else Stage.ROUGH)
        confirmed = None if self._is_hopeless() else self._confirm()
        low = confirmed.qps if confirmed else 0
        failures = [attempt.qps for attempt in self.attempts if not attempt.passed and attempt.qps > low]
        return Peak(confirmed, self._evidence.upper_limit(low), min(failures, default=math.inf))

    def _next_probe(self) -> float | None:
        evidence, step = self._evidence, 1 + self._goal.precision
        low, high = evidence.best_pass, evidence.lowest_failure
        if not low:
            return min(high / 2, _LOW_GUESS * evidence.capacity)
        support = evidence.support(low)
        assert support
        if min(low, support.low) >= self._cap:
            return None
        if high <= low * step < min(support.estimate, evidence.lowest_overload):
            # The failure just above looks like noise.
            high = min(evidence.lowest_overload, support.estimate * step)
        if low < self._cap and high > low * (step + 1e-9):
            return self._between(low, high)
        return self._most_telling(support) if support.trials < _ENOUGH_TRIALS else None

    def _between(self, low: float, high: float) -> float:
        capacity = self._evidence.capacity
        if low < 0.8 * _LOW_GUESS * capacity and capacity < high:
            return _LOW_GUESS * capacity
        # Once a rate has held that is over the calibrated capacity, that is no guide.
        if low < capacity and low * (1 + self._goal.precision) < _HIGH_GUESS * capacity < high:
            return math.sqrt(low * _HIGH_GUESS * capacity)
        if high == math.inf:
            return low * (4 if capacity == math.inf else 1.5)
        return math.sqrt(low * min(high, 4 * low))

    def _most_telling(self, support: Support) -> float | None:
        """Choose the rate at which one more trial would narrow the interval most, if it is still too wide."""
        evidence, precision = self._evidence, self._goal.precision
        low, highest = evidence.best_pass, max(attempt.qps for attempt in self.attempts)
        if evidence.upper_limit(low) == math.inf and highest < self._cap:
            return highest * (1 + precision)
        if not support.improvable or support.low * (1 + precision / 2) >= min(support.estimate, low):
            return None
        return min(support.estimate, math.sqrt(low * min(evidence.lowest_overload, low * (1 + 2 * precision))))

    def _confirm(self) -> Attempt | None:
        ceiling, retreat = math.inf, self._goal.precision / 2
        while len(self.attempts) < self._goal.max_trials:
            best = self._evidence.best_pass or self._evidence.lowest_failure / 2
            support = self._evidence.support(best)
            attempt = self._try(min(ceiling, best, max(best / 2, support.low) if support else best), Stage.CONFIRMING)
            # The confirmation is evidence too, and may take back what the probes supported.
            support = self._evidence.support(attempt.qps)
            if attempt.passed and support and attempt.qps <= support.estimate:
                return attempt
            if self._is_hopeless():
                break
            ceiling, retreat = attempt.qps / (1 + retreat), 2 * retreat
        return None

    def _try(self, qps: float, stage: Stage) -> Attempt:
        self.attempts.append(attempt := self._run(min(_tidy(qps), self._cap), stage))
        self._evidence = PeakEvidence(self.attempts, self._goal)
        return attempt

    def _has_room(self) -> bool:
        return len(self.attempts) < self._goal.max_trials - _CONFIRMATIONS and not self._hurried()

    def _is_hopeless(self) -> bool:
        return not self._evidence.best_pass and sum(attempt.hopeless for attempt in self.attempts) >= 2


def _tidy(qps: float) -> float:
    """Round down to three digits."""
    if qps == math.inf:
        return qps
    step = 10.0 ** (math.floor(math.log10(qps)) - 2)
    return float(f"{math.floor(qps / step + 1e-9) * step:.3g}")
