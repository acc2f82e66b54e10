"""Picks the one figure by which runs of a scenario are compared, and estimates its noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, stdev, variance
from typing import TypedDict

import numpy as np

from loadstone.analysis import figures
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.bound import Bound
from loadstone.trial.records import Columns
from loadstone.trial.result import Result

_PARTS = 5
# Student's t for a two-sided 95% interval, by degrees of freedom.
_STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 12: 2.18, 20: 2.09, 60: 2.00}


@dataclass(frozen=True)
class Measure:
    """Says what a figure measures. Two results can be compared only if their measures are equal."""

    name: str
    unit: str
    # Of latency. None for a throughput.
    percentile: float | None = None
    # It is a latency at a chosen rate, which its name gives.
    under_load: bool = False


@dataclass(frozen=True)
class Noise:
    """Holds the variance of a figure's logarithm, and the degrees of freedom behind that estimate."""

    variance: float
    freedom: float


class Spread(TypedDict):
    """Holds the valid repeats of one figure, as a summary saves them."""

    name: str
    unit: str
    values: list[float]
    median: float
    deviation_percent: float | None


def measure_of(result: Result) -> tuple[Measure, float | None]:
    scenario, settings = scenario_named(result.scenario), result.settings
    score = result.score.value if result.score else None
    if scenario.all_at_once:
        return Measure(f"{scenario} throughput", "samples/s"), score
    if settings.get("concurrency"):
        return Measure(f"Throughput at concurrency {settings['concurrency']}", "samples/s"), score
    percentile = settings.get("percentile") or 99
    if not scenario.chosen_load:
        size = f" of {settings['samples_per_query']}" if scenario.grouped else ""
        return Measure(f"{scenario}{size} p{percentile:g}", "ms", percentile), score
    # The highest percentile that results hold, without passing the one that was judged.
    shown = max(known for known in figures.PERCENTILES if known <= percentile)
    rate = f"{settings['qps']:g}" if settings.get("qps") else "no"
    name = f"{settings.get('arrivals', scenario.name).title()} p{shown} at {rate} queries/s"
    latency = result.latency_ms[f"p{shown}"] if result.latency_ms else None
    return Measure(name, "ms", shown, under_load=True), latency


def bound_names(bounds: Sequence[Bound]) -> dict[Bound, str]:
    """Name each bound by its percentile and, where there are several, by its figure too."""
    if len(bounds) == 1:
        return {bounds[0]: f"p{bounds[0].percentile:g}"}
    return {bound: f"p{bound.percentile:g} {bound.figure}" for bound in bounds}


def scaled_measure(measure: Measure, nodes: int) -> Measure:
    return replace(measure, name=f"{measure.name} on {nodes} {'node' if nodes == 1 else 'nodes'}")


def spreads(results: Iterable[Result]) -> list[Spread]:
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
    """Estimate noise from the fifths of one run. Their scatter is taken whole, as another run would differ by more."""
    if measure.percentile:
        latencies = figures.latencies(records, per_query=per_query)
        if len(latencies) < 4 * _PARTS:
            return None
        values = [figures.percentile(np.sort(part), measure.percentile) for part in np.array_split(latencies, _PARTS)]
    else:
        done = np.sort(records["done"])
        ends = np.unique(done[np.linspace(0, len(done) - 1, _PARTS + 1).astype(int)])
        values = list(np.diff(np.searchsorted(done, ends, "right")) / np.diff(ends))
    return Noise(variance(map(math.log, values)), len(values) - 1) if len(values) == _PARTS else None


def interval(first: Noise, second: Noise) -> float:
    """Give Welch's 95% half-width for the logarithm of their ratio."""
    total = first.variance + second.variance
    if not total:
        return 0
    freedom = total**2 / (first.variance**2 / first.freedom + second.variance**2 / second.freedom)
    return math.sqrt(total) * _STUDENT[max(known for known in _STUDENT if known <= freedom + 1e-9)]
