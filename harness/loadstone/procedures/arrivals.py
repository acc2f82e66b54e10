"""Works out when each request of a paced trial is due, from a seed or from recorded times."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# Nanoseconds from the start, in order.
Offsets: TypeAlias = NDArray[np.int64]


def draw(law: str, qps: float, seed: int, *, seconds: float, requests: int | None = None) -> Offsets:
    """Draws `requests` arrivals if that is given, else `seconds` of them. The first is at zero."""
    count = requests or max(1, round(qps * seconds))
    generator = np.random.default_rng(seed)
    # NumPy's Pareto is the Lomax form, and at shape 2 its variance is infinite.
    laws: dict[str, Callable[[int], NDArray[np.float64]]] = {
        "uniform": np.ones,
        "poisson": generator.standard_exponential,
        "pareto": lambda size: generator.pareto(2, size),
    }
    gaps = laws[law](count - 1)
    # Scaled to the exact rate, which a short draw could miss by a tenth. For Poisson that only fixes the count.
    return nanoseconds(np.append(0, np.cumsum(gaps)) * (len(gaps) / (gaps.sum() or 1) / qps))


def replay(recorded: Offsets, qps: float | None) -> Offsets:
    return recorded if qps is None else nanoseconds(recorded / 1e9 * mean_rate(recorded) / qps)


def mean_rate(times: NDArray[np.int64]) -> float:
    return (len(times) - 1) * 1e9 / max(1, int(times.max() - times.min()))


def nanoseconds(seconds: NDArray[np.floating]) -> Offsets:
    return np.rint(seconds * 1e9).astype(np.int64)
