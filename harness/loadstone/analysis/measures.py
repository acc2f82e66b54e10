"""Picks the figures by which runs of a scenario are compared, and estimates their noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, stdev, variance
from typing import TypedDict

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.token_readings import known_times, streamed_times_ms, written_by
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.bound import Bound, figure_name
from loadstone.sdk.units import counted
from loadstone.trial.records import Columns
from loadstone.trial.result import Result

SCORE = "score"
TOKEN_RATE = "tokens/s"
_PARTS = 5
_MOMENTS = 200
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
    # The time that the percentile is of.
    figure: str = "latency"
    # It is no percentile, but less is better all the same, as of a mean time or a cost.
    is_expense: bool = False
    # The name in `--figure` that chose it. Such a figure is judged whatever set it.
    chosen_as: str | None = None

    @property
    def lower_is_better(self) -> bool:
        return self.is_expense or self.percentile is not None


@dataclass(frozen=True)
class Noise:
    """Holds the variance of a figure's logarithm, and the degrees of freedom behind that estimate."""

    variance: float
    freedom: float

    def with_repeats(self, had: int, repeats: int) -> "Noise":
        """Predict the noise of that many repeats."""
        return Noise(self.variance * had / repeats, repeats - 1)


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
    shown = _shown_percentile(result)
    name = name_at_load(result, f"p{shown}")
    latency = result.latency_ms[f"p{shown}"] if result.latency_ms else None
    return Measure(name, "ms", shown, under_load=True), latency


def token_measures_of(result: Result) -> dict[Measure, float]:
    """Give a language model's further figures: the median and the tail of TTFT and of TPOT, and tokens a second."""
    scenario = scenario_named(result.scenario)
    at_a_rate = scenario.chosen_load and not result.settings.get("concurrency")
    values = {}
    for figure, times in streamed_times_ms(result).items():
        for percentile in (50, _shown_percentile(result)):
            name = name_at_load(result, f"{figure_name(figure)} p{percentile}")
            values[Measure(name, "ms", percentile, at_a_rate, figure)] = times[f"p{percentile}"]
    if result.tokens and result.tokens.output_per_second:
        measure = Measure(name_at_load(result, "output"), TOKEN_RATE, under_load=at_a_rate)
        values[measure] = result.tokens.output_per_second
    return values


def _shown_percentile(result: Result) -> float:
    """Give the highest percentile that results hold, without passing the one that was judged."""
    judged = result.settings.get("percentile") or 99
    return max((known for known in figures.PERCENTILES if known <= judged), default=figures.PERCENTILES[0])


def name_at_load(result: Result, what: str) -> str:
    scenario, settings = scenario_named(result.scenario), result.settings
    if settings.get("concurrency"):
        return f"{what[0].upper()}{what[1:]} at concurrency {settings['concurrency']}"
    if not scenario.chosen_load:
        size = f" of {settings['samples_per_query']}" if scenario.grouped else ""
        return f"{scenario}{size} {what}"
    rate = f"{settings['qps']:g}" if settings.get("qps") else "no"
    return f"{settings.get('arrivals', scenario.name).title()} {what} at {rate} queries/s"


def bound_names(bounds: Sequence[Bound]) -> dict[Bound, str]:
    """Name each bound by its percentile and, unless it is latency alone, by its figure too."""
    if [bound.figure for bound in bounds] == ["latency"]:
        return {bounds[0]: f"p{bounds[0].percentile:g}"}
    return {bound: f"p{bound.percentile:g} {figure_name(bound.figure)}" for bound in bounds}


def scaled_measure(measure: Measure, nodes: int) -> Measure:
    return replace(measure, name=f"{measure.name} on {counted(nodes, 'node')}")


def spreads(results: Iterable[Result]) -> list[Spread]:
    groups: dict[Measure, list[float]] = {}
    for result in results:
        if result.mode == "performance" and result.valid:
            for measure, value in [measure_of(result), *token_measures_of(result).items()]:
                if value:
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
    if measure.is_expense:
        return None
    if measure.percentile:
        if measure.figure == "latency":
            latencies = figures.latencies(records, per_query=per_query)
        else:
            _, latencies = known_times(measure.figure, records)
        if len(latencies) < 4 * _PARTS:
            return None
        values = [figures.percentile(np.sort(part), measure.percentile) for part in np.array_split(latencies, _PARTS)]
    elif "tokens_out" in records:
        values = _written_in_parts(measure, records)
    else:
        done = np.sort(records["done"])
        ends = np.unique(done[np.linspace(0, len(done) - 1, _PARTS + 1).astype(int)])
        values = list(np.diff(np.searchsorted(done, ends, "right")) / np.diff(ends))
    if len(values) < _PARTS or min(values) <= 0:
        return None
    return Noise(variance(map(math.log, values)), len(values) - 1)


def _written_in_parts(measure: Measure, records: Columns) -> list[float]:
    """Give the rate at which a language model wrote each of five equal parts of its tokens, or of its replies."""
    if len(records["done"]) < _PARTS:
        return []
    amounts = records["tokens_out"] if measure.unit == TOKEN_RATE else np.ones_like(records["done"])
    moments = np.linspace(0, records["done"].max(), _MOMENTS)
    written = written_by(moments, records, amounts)
    if not written[-1]:
        return []
    # The server fills at the start and empties at the end in every run alike, so a part at each end is left out.
    shares = np.linspace(0, 1, _PARTS + 3)[1:-1]
    return list(1 / np.diff(np.interp(written[-1] * shares, written, moments)))


def interval(first: Noise, second: Noise) -> float:
    """Give Welch's 95% half-width for the logarithm of their ratio."""
    total = first.variance + second.variance
    if not total:
        return 0
    freedom = total**2 / (first.variance**2 / first.freedom + second.variance**2 / second.freedom)
    return math.sqrt(total) * _STUDENT[max(known for known in _STUDENT if known <= freedom + 1e-9)]
