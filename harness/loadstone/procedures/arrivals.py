"""Works out when each request of a paced trial is due, from a seed or from recorded times."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.config.procedures import LoadStage

# Nanoseconds from the start, in order.
Offsets: TypeAlias = NDArray[np.int64]


def draw(law: str, qps: float, seed: int, *, seconds: float, requests: int | None = None) -> Offsets:
    """Draws `requests` arrivals if that is given, else `seconds` of them. The first is at zero."""
    count = requests or max(1, round(qps * seconds))
    gaps = _gaps(law, count - 1, np.random.default_rng(seed))
    # Scaled to the exact rate, which a short draw could miss by a tenth. For Poisson that only fixes the count.
    return nanoseconds(np.append(0, np.cumsum(gaps)) * (len(gaps) / (gaps.sum() or 1) / qps))


def draw_stages(law: str, stages: Sequence[LoadStage], seed: int) -> Offsets:
    """Draws each stage's exact number of arrivals, one stage after another."""
    generator, start, parts = np.random.default_rng(seed), 0.0, []
    for stage in stages:
        if stage.requests:
            gaps = _gaps(law, stage.requests, generator)
            shares = np.append(0, np.cumsum(gaps[:-1])) / gaps.sum()
            parts.append(start + stage.duration * _moments(shares, stage.qps, stage.last_qps))
        start += stage.duration
    return nanoseconds(np.concatenate(parts))


def _moments(shares: NDArray[np.float64], first: float, last: float) -> NDArray[np.float64]:
    """Gives how far through a stage each share of its requests has come, if its rate moves evenly."""
    if first == last:
        return shares
    rates = np.sqrt(first**2 + shares * (last**2 - first**2))
    return np.asarray((rates - first) / (last - first)).clip(0)


def _gaps(law: str, count: int, generator: np.random.Generator) -> NDArray[np.float64]:
    if law == "uniform":
        return np.ones(count)
    # NumPy's Pareto is the Lomax form, and at shape 2 its variance is infinite.
    return generator.pareto(2, count) if law == "pareto" else generator.standard_exponential(count)


def replay(recorded: Offsets, qps: float | None) -> Offsets:
    return recorded if qps is None else nanoseconds(recorded / 1e9 * mean_rate(recorded) / qps)


def mean_rate(times: NDArray[np.int64]) -> float:
    return (len(times) - 1) * 1e9 / max(1, int(times.max() - times.min()))


def nanoseconds(seconds: NDArray[np.floating]) -> Offsets:
    return np.rint(seconds * 1e9).astype(np.int64)
