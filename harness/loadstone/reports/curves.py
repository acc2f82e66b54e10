"""Reduces records to a few hundred points, so that a plot's size does not follow the run's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.rules.scenarios import scenario_named
from loadstone.store.saved import Saved, read_records
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns

_POINTS = 100
# The least that a point of a timeline stands for, on average.
_SAMPLES_PER_POINT = 20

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


def distribution(records: Columns, *, per_query: bool) -> Curve:
    """Give latencies in ms at percentiles that crowd towards the tail, as far as the run can tell."""
    ordered = np.sort(figures.latencies(records, per_query=per_query)) / 1e6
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


def overlay_curves(runs: Mapping[str, Saved]) -> dict[str, dict[str, Curve]]:
    """Give each run's latency distribution by scenario or, for a sweep, its p99 against the answered rate."""
    curves: dict[str, dict[str, Curve]] = {}
    for label, saved in runs.items():
        for result, folder in saved.each():
            scenario = scenario_named(result.scenario)
            if result.mode != "performance" or scenario.all_at_once or not result.latency_ms:
                continue
            if scenario.paced:
                rates, tails = curves.setdefault(scenario.name, {}).setdefault(label, ([], []))
                rates.append(result.throughput or 0)
                tails.append(result.latency_ms["p99"])
            elif folder.name == "performance" and (records := read_records(folder)):
                name = f"{label} at {result.settings['qps']:g}/s" if scenario.chosen_load else label
                curves.setdefault(scenario.name, {})[name] = distribution(records, per_query=scenario.grouped)
    return curves
