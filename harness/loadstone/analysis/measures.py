"""The one figure by which runs of a scenario are compared, and its noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, stdev, variance
from typing import Any

import numpy as np

from loadstone.analysis import figures
from loadstone.trial.records import Columns
from loadstone.trial.result import Result
from loadstone.trial.spec import SWEEP

_PARTS = 5
# Student's t for a two-sided 95% interval, by degrees of freedom.
_STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 12: 2.18, 20: 2.09, 60: 2.00}


@dataclass(frozen=True)
class Measure:
    """Two results can be compared only if their measures are equal."""

    name: str
    unit: str
    # Of latency. None for a throughput.
    percentile: float | None = None


@dataclass(frozen=True)
class Noise:
    """The variance of a figure's logarithm, and the degrees of freedom behind that estimate."""

    variance: float
    freedom: float


def measure_of(result: Result) -> tuple[Measure, float | None]:
    settings, score = result.settings, result.score.value if result.score else None
    if result.scenario == "Offline":
        return Measure("Offline throughput", "samples/s"), score
    if settings.get("concurrency"):
        return Measure(f"Throughput at concurrency {settings['concurrency']}", "samples/s"), score
    percentile = settings.get("percentile") or 99
    if result.scenario not in ("Server", SWEEP):
        size = f" of {settings['samples_per_query']}" if result.scenario == "MultiStream" else ""
        return Measure(f"{result.scenario}{size} p{percentile:g}", "ms", percentile), score
    # The highest percentile that results hold, without passing the one that was judged.
    shown = max(known for known in figures.PERCENTILES if known <= percentile)
    rate = f"{settings['qps']:g}" if settings.get("qps") else "no"
    name = f"{settings.get('arrivals', result.scenario).title()} p{shown} at {rate} queries/s"
    return Measure(name, "ms", shown), (result.latency_ms and result.latency_ms[f"p{shown}"]) or None


def scaled_measure(measure: Measure, nodes: int) -> Measure:
    return replace(measure, name=f"{measure.name} on {nodes} {'node' if nodes == 1 else 'nodes'}")


def spreads(results: Iterable[Result]) -> list[dict[str, Any]]:
    groups: dict[Measure, list[float]] = {}
    for result in results:
        measure, value = measure_of(result)
        if result.mode == "performance" and result.valid and value:
            groups.setdefault(measure, []).append(value)
    return [
        {
            "name": measure.name,
            "unit": measure.unit,
            "values": values,
            "median": median(values),
            "deviation_percent": 100 * stdev(values) / fmean(values) if len(values) > 1 else None,
        }
        for measure, values in groups.items()
    ]


def noise_between(values: Sequence[float]) -> Noise:
    return Noise(variance(map(math.log, values)) / len(values), len(values) - 1)


def noise_within(measure: Measure, records: Columns, *, per_query: bool) -> Noise | None:
    """From the fifths of one run. Their scatter is taken whole, since another run would differ by more."""
    if measure.percentile:
        waits = figures.latencies(records, per_query=per_query)
        if len(waits) < 4 * _PARTS:
            return None
        values = [figures.percentile(np.sort(part), measure.percentile) for part in np.array_split(waits, _PARTS)]
    else:
        done = np.sort(records["done"])
        ends = np.unique(done[np.linspace(0, len(done) - 1, _PARTS + 1).astype(int)])
        values = list(np.diff(np.searchsorted(done, ends, "right")) / np.diff(ends))
    return Noise(variance(map(math.log, values)), len(values) - 1) if len(values) == _PARTS else None


def interval(first: Noise, second: Noise) -> float:
    """Welch's 95% half-width for the logarithm of their ratio."""
    if not (total := first.variance + second.variance):
        return 0
    freedom = total**2 / (first.variance**2 / first.freedom + second.variance**2 / second.freedom)
    return math.sqrt(total) * _STUDENT[max(known for known in _STUDENT if known <= freedom + 1e-9)]
