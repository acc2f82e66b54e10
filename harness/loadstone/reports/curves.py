"""Reduces records to a few hundred points, so that a plot's size does not follow the run's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.analysis.token_readings import known_times, streamed_times_ms, written_by
from loadstone.rules.scenarios import scenario_named
from loadstone.store.saved import Saved, read_records
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Result

_POINTS = 100
# The least that a point of a timeline stands for, on average.
_SAMPLES_PER_POINT = 20
_FEWEST_TOKEN_POINTS = 10
_MOST_DOTS = 300

# The x values, then the y values.
Curve: TypeAlias = tuple[list[float], list[float]]


@dataclass(frozen=True)
class Timeline:
    """Holds rates and latencies for equal slices of a run. A sample counts in the slice in which it ended."""

    seconds: NDArray[np.float64]
    answered_per_second: NDArray[np.float64]
    failed_per_second: NDArray[np.float64]
    median_ms: NDArray[np.float64]
    greatest_ms: NDArray[np.float64]


@dataclass(frozen=True)
class Groups:
    across: list[float]
    median: list[float]
    greatest: list[float]


def distribution(records: Columns, *, per_query: bool) -> Curve:
    return _percentiles(figures.latencies(records, per_query=per_query))


def streamed_distribution(figure: str, records: Columns) -> Curve:
    _, nanoseconds = known_times(figure, records)
    return _percentiles(nanoseconds)


def _percentiles(nanoseconds: NDArray[Any]) -> Curve:
    """Give times in ms at percentiles that crowd towards the tail, as far as the run can tell."""
    if not len(nanoseconds):
        return [], []
    ordered = np.sort(nanoseconds) / 1e6
    percents = (100 * (1 - np.geomspace(1, 1 / max(2, len(ordered)), _POINTS))).tolist()
    return percents, [figures.percentile(ordered, percent) for percent in percents]


def timeline(records: Columns) -> Timeline:
    answered = records["status"] == Status.OK
    points = min(_POINTS, max(2, int(answered.sum()) // _SAMPLES_PER_POINT))
    edges = np.linspace(0, figures.duration(records) or 1, points + 1)
    done = records["done"][answered] / 1e9
    latencies = figures.latencies(records) / 1e6
    counts = np.histogram(done, edges)[0]
    slices = np.split(latencies[np.argsort(done, kind="stable")], np.cumsum(counts)[:-1])
    return Timeline(
        seconds=(edges[1:] + edges[:-1]) / 2,
        answered_per_second=counts / edges[1],
        failed_per_second=np.histogram(records["done"][~answered] / 1e9, edges)[0] / edges[1],
        median_ms=np.array([np.median(part) if len(part) else np.nan for part in slices]),
        greatest_ms=np.array([part.max() if len(part) else np.nan for part in slices]),
    )


def token_rate(records: Columns) -> Curve:
    """Give output tokens a second over equal slices of a run."""
    points = min(_POINTS, max(_FEWEST_TOKEN_POINTS, len(records["done"])))
    edges = np.linspace(0, figures.duration(records) or 1, points + 1)
    written = written_by(edges * 1e9, records, records["tokens_out"])
    return ((edges[1:] + edges[:-1]) / 2).tolist(), (np.diff(written) / edges[1]).tolist()


def grouped(across: NDArray[Any], up: NDArray[Any]) -> Groups:
    """Gather samples that are neighbours along `across`. While they are few, each is a group of its own."""
    order = np.argsort(across, kind="stable")
    if len(order) <= _MOST_DOTS:
        return Groups(across[order].tolist(), up[order].tolist(), up[order].tolist())
    parts = np.array_split(order, _POINTS)
    return Groups(
        across=[float(np.median(across[part])) for part in parts],
        median=[float(np.median(up[part])) for part in parts],
        greatest=[float(up[part].max()) for part in parts],
    )


def speeds(result: Result) -> tuple[float, float] | None:
    """Give output tokens a second in all and for each user, if both are known."""
    tokens = result.tokens
    if tokens and tokens.output_per_second and tokens.output_per_second_per_user:
        return tokens.output_per_second, tokens.output_per_second_per_user
    return None


def overlay_curves(runs: Mapping[str, Saved]) -> dict[str, dict[str, Curve]]:
    """Give each run's latency distribution by scenario or, for a sweep, its p99 against the answered rate.

    A language model has further curves, under the scenario's name and `ttft`, `tpot` or `tokens`.
    """
    curves: dict[str, dict[str, Curve]] = {}
    for label, saved in runs.items():
        for result, folder in saved.each():
            scenario = scenario_named(result.scenario)
            if result.mode != "performance" or scenario.all_at_once or not result.latency_ms:
                continue
            if scenario.paced:
                for name, (across, up) in _sweep_point(result, result.latency_ms).items():
                    x_values, y_values = curves.setdefault(name, {}).setdefault(label, ([], []))
                    x_values.append(across)
                    y_values.append(up)
            elif folder.name == "performance" and (records := read_records(folder)):
                name = f"{label} at {result.settings['qps']:g}/s" if scenario.chosen_load else label
                curves.setdefault(scenario.name, {})[name] = distribution(records, per_query=scenario.grouped)
                for figure in streamed_times_ms(result):
                    curves.setdefault(f"{scenario.name} {figure}", {})[name] = streamed_distribution(figure, records)
    return curves


def _sweep_point(point: Result, latency_ms: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Give the point's place on each of the curves that it is part of."""
    rate = point.throughput or 0
    places = {point.scenario: (rate, latency_ms["p99"])}
    if speed := speeds(point):
        places[f"{point.scenario} tokens"] = speed
    for figure, times in streamed_times_ms(point).items():
        places[f"{point.scenario} {figure}"] = (rate, times["p99"])
    return places
