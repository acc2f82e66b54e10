"""Boils records down to a few hundred points, so that a plot's size does not follow the run's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.store.saved import Saved, read_records
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.spec import SWEEP

_POINTS = 100


def distribution(records: Columns, *, per_query: bool) -> tuple[list[float], list[float]]:
    """Percentiles that crowd towards the tail, as far as the run can tell, and their latencies in ms."""
    ordered = np.sort(figures.latencies(records, per_query=per_query)) / 1e6
    percents = (100 * (1 - np.geomspace(1, 1 / max(2, len(ordered)), _POINTS))).tolist()
    return percents, [figures.percentile(ordered, percent) for percent in percents]


def timeline(records: Columns) -> dict[str, NDArray[Any]]:
    """By the time of the answer: the answered and failed rates, and the median and greatest latency in ms."""
    answered, end = records["status"] == Status.OK, figures.duration(records) or 1
    edges = np.linspace(0, end, min(_POINTS, max(2, int(answered.sum()) // 20)) + 1)
    done, waits = records["done"][answered] / 1e9, figures.latencies(records) / 1e6
    counts = np.histogram(done, edges)[0]
    slices = np.split(waits[np.argsort(done, kind="stable")], np.cumsum(counts)[:-1])
    return {
        "seconds": (edges[1:] + edges[:-1]) / 2,
        "answered": counts / edges[1],
        "failed": np.histogram(records["done"][~answered] / 1e9, edges)[0] / edges[1],
        "median": np.array([np.median(part) if len(part) else np.nan for part in slices]),
        "max": np.array([part.max() if len(part) else np.nan for part in slices]),
    }


def overlay_curves(runs: Mapping[str, Saved]) -> dict[str, dict[str, tuple[list[float], list[float]]]]:
    """For each scenario, each run's latency distribution. For sweeps, p99 against the answered rate."""
    curves: dict[str, dict[str, tuple[list[float], list[float]]]] = {}
    for label, saved in runs.items():
        for result, folder in saved.each():
            if result.mode != "performance" or result.scenario == "Offline" or not result.latency_ms:
                continue
            if result.scenario == SWEEP:
                rates, tails = curves.setdefault(SWEEP, {}).setdefault(label, ([], []))
                rates.append(result.throughput or 0)
                tails.append(result.latency_ms["p99"])
            elif folder.name == "performance" and (records := read_records(folder)):
                rate = f" at {result.settings['qps']:g}/s" if result.scenario == "Server" else ""
                curve = distribution(records, per_query=result.scenario == "MultiStream")
                curves.setdefault(result.scenario, {})[label + rate] = curve
    return curves
