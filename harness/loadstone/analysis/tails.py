"""Estimates the latency percentile that a rate would give for good, from trials of limited length.

Queries that queue together are slow together, so a trial says much less about its tail than its count suggests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Standard errors between an estimate and what is quoted.
CAUTION = 2.3
# A tail keeps this many times the percentile's share of the latencies, which is all that pooling can need.
_KEPT_SHARES = 10
_BLOCKS = 50
# However short a trial is, its tail is seldom under a third of the lasting one.
_MOST_DOUBT = 3.0


@dataclass(frozen=True, eq=False)
class Tail:
    """Holds the slow end of one trial's latencies, in any one unit."""

    count: int
    fastest: float
    slowest: NDArray[Any]
    # How many independent queries the trial is worth.
    worth: float
    # How much the wait's logarithm grows, at the least, as misses get e times rarer.
    least_spread: float

    @classmethod
    def of(cls, latencies: NDArray[Any], percentile: float, queued: bool = True) -> "Tail":
        """Take the tail of latencies that are in the order of issue. `queued` says that they include waiting."""
        ordered, count = np.sort(latencies), len(latencies)
        kept = min(count, math.ceil(_KEPT_SHARES * count * (1 - percentile / 100)))
        spread = _least_spread(ordered - ordered[0], 1 - percentile / 100, queued)
        return cls(count, float(ordered[0]), ordered[count - kept :].copy(), _worth(latencies), spread)


@dataclass(frozen=True)
class Estimate:
    """Holds a percentile, as the fastest answer and the wait on top of it."""

    fastest: float
    wait: float
    # The standard error of the wait's logarithm.
    error: float

    def wait_at(self, errors: float) -> float:
        """Move the wait up or down by this many standard errors."""
        return self.wait * min(_MOST_DOUBT, max(1 / _MOST_DOUBT, math.exp(errors * self.error)))


def pool(tails: Sequence[Tail], scales: Sequence[float], percentile: float) -> Estimate:
    """Estimate the percentile of all the trials' queries, with each trial's waits multiplied by its scale."""
    fastest, count, miss = min(tail.fastest for tail in tails), sum(tail.count for tail in tails), 1 - percentile / 100
    waits = np.concatenate([(tail.slowest - fastest) * scale for tail, scale in zip(tails, scales, strict=True)])
    slowest = np.sort(waits)[::-1].clip(1e-9)
    missing = min(len(slowest), max(1, math.ceil(count * miss)))
    upper = slowest[: 4 * missing]
    spread = max(float(np.median([tail.least_spread for tail in tails])), float(np.log(upper / upper[-1]).mean()))
    error = spread * math.sqrt((1 - miss) / miss / sum(tail.worth for tail in tails))
    return Estimate(fastest, float(slowest[missing - 1]), error)


def _least_spread(waits: NDArray[Any], miss: float, queued: bool) -> float:
    """Take the tail to be exponential: from zero for waits in a queue, and otherwise from the median.

    A figure such as TPOT rises with the load for all requests alike, so most of it is no chance wait.
    """
    from_zero = -1 / math.log(miss)
    median, top = np.quantile(waits, [0.5, 1 - miss])
    if queued or top <= median:
        return from_zero
    return min(from_zero, float(1 - median / top) / math.log(0.5 / miss))


def _worth(latencies: NDArray[Any]) -> float:
    """Count the independent queries, by how widely the means of blocks scatter and how slowly they move."""
    count = len(latencies)
    means = np.array([block.mean() for block in np.array_split(latencies, min(count, _BLOCKS))])
    if not np.ptp(means):
        return count
    blocks_alike = max(1.0, 4 * means.var() / np.mean(np.diff(means) ** 2) - 1)
    return float(min(count, len(means) / blocks_alike * latencies.var() / means.var()))
