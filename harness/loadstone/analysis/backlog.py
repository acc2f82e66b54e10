"""Tells from a trial's records whether the answers kept up with the rate that was asked for.

A short trial can meet a loose bound at a rate that the system cannot hold, because the backlog has had no time to
grow. What decides is how fast the answers come while the backlog is deep: faster than the rate, and it clears.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.spec import Trial

_FEWEST_ANSWERS = 4
# A system may be this much slower under a backlog than without one.
_LEEWAY = 0.01
# Standard errors by which latencies must rise to count as a queue: from the first ones, or from the lowest of all.
_SIGNIFICANT, _SIGNIFICANT_ANYWHERE = 3.5, 5.5
# Times the root of the trial's count. An overloaded system's backlog is several times this.
_STANDING_REQUESTS = 0.1
# A trial in which an overload of this share would be lost in the noise says little about its rate.
TOLERATED_BLINDNESS = 0.05
# A system that serves many at once has no backlog until it has filled, so a trial must last this many replies' time.
_FILLING_REPLIES = 4


@dataclass(frozen=True)
class Drain:
    """Holds the answers a second while a backlog stood, which is the most that the system can give."""

    rate: float
    # The rate's standard error, as a share of it.
    error: float

    @property
    def least(self) -> float:
        return self.rate * math.exp(-3 * self.error)

    @property
    def most(self) -> float:
        return self.rate * math.exp(3 * self.error + _LEEWAY)


def find_drain(trial: Trial, records: Columns) -> Drain | None:
    """Measure the answers a second under a backlog. Gives None if none stood, or if no rate was asked for."""
    if not (qps := trial.qps):
        return None
    # Under round robin, the slowest node sets the rate of all.
    round_robin = isinstance(trial.target, DispatchSettings) and trial.target.balance == "round-robin"
    answered = records["status"] == Status.OK
    done, latencies, nodes = records["done"][answered], figures.latencies(records), records["node"][answered]
    groups = [nodes == node for node in np.unique(nodes)] if round_robin else [np.ones(len(done), bool)]
    drains = [
        Drain(drain.rate * len(groups), drain.error)
        for own in groups
        if (drain := drain_of((done - latencies)[own] / 1e9, done[own] / 1e9, qps / len(groups)))
    ]
    return min(drains, key=lambda drain: drain.rate, default=None)


def drain_of(due: NDArray[Any], done: NDArray[Any], qps: float) -> Drain | None:
    """Measure the drain of one queue, from times in seconds and in the order of issue."""
    count = len(due)
    if count < _FEWEST_ANSWERS or not _backlog_stood(done - due, qps):
        return None
    # A request is waiting once it has been out for longer than the fastest answer took.
    ends = np.sort(done)
    waiting = np.searchsorted(due + (done - due).min(), ends, "right") - np.arange(1, count + 1)
    deep = max(1, int(np.median(waiting)))
    # With `deep` waiting, that many answers follow with no idle time between them.
    answers = min(deep, math.isqrt(count))
    before, after = waiting[:-answers], waiting[answers:]
    # A stall begins when the backlog is at its lowest, so spans that make it deep count too.
    deepening = (after >= deep) & (before >= answers / 2) & (deep > answers)
    spans = (ends[answers:] - ends[:-answers])[(before >= deep) | deepening]
    if not spans.any():
        return None
    independent = max(1.0, len(spans) / answers)
    return Drain(answers / float(spans.mean()), float(spans.std() / spans.mean()) / math.sqrt(independent))


def blindness(latencies: NDArray[Any], qps: float) -> float:
    """Give the overload, as a share of the rate, whose backlog would be lost in the scatter of these latencies."""
    if len(latencies) < _FEWEST_ANSWERS:
        return 0
    # The later half is judged by its middle, which is three quarters of the way through.
    return _SIGNIFICANT * _block_means(latencies)[1] / (0.75 * len(latencies) / qps)


def queries_to_show_overload(latencies: NDArray[Any], qps: float) -> int:
    """Give the fewest queries in which an overload would stand out, going by these latencies in seconds."""
    count = len(latencies)
    filling = _FILLING_REPLIES * qps * float(latencies[: math.isqrt(count)].mean())
    # Blindness falls with the count and with the root of a block's size, so as the count to the power of 1.25.
    clear = count * (blindness(latencies, qps) / TOLERATED_BLINDNESS) ** 0.8
    return math.ceil(max(_FEWEST_ANSWERS, filling, clear))


def _backlog_stood(latencies: NDArray[Any], qps: float) -> bool:
    """Tell whether many requests waited longer than others did, by more than answers vary from one to the next."""
    means, error = _block_means(latencies)
    least = _STANDING_REQUESTS * math.sqrt(len(latencies)) / qps
    rise = float(np.median(means[len(means) // 2 :])) - min(means[:2])
    # At the very capacity, a backlog comes and goes, and may be at its lowest late.
    swing = float(np.percentile(means, 75)) - min(means)
    return rise > max(_SIGNIFICANT * error, least) or swing > max(_SIGNIFICANT_ANYWHERE * error, 2 * least)


def _block_means(latencies: NDArray[Any]) -> tuple[list[float], float]:
    """Give the means of consecutive blocks, and their standard error were the latencies independent."""
    blocks = np.array_split(latencies, math.isqrt(len(latencies)))
    scatter = float(np.median([math.sqrt(np.mean(np.diff(block) ** 2) / 2) for block in blocks]))
    return [float(block.mean()) for block in blocks], scatter / math.sqrt(len(blocks[0]))
