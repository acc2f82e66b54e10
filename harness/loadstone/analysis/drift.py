"""Looks for latency or memory that creeps up while the load stays the same."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.sdk.units import byte_size, figure, rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.records import ROW, Columns
from loadstone.trial.result import Drift, Telemetry
from loadstone.trial.spec import Trial
from loadstone.trial.token_rows import TOKEN_ROW

_PARTS = 5
_SHORTEST_SECONDS, _FEWEST_IN_A_PART = 5.0, 10
# Less growth than these is not warned of.
_LATENCY_GROWTH, _MEMORY_GROWTH, _LEAST_BYTES = 1.2, 1.02, 10e6


def without_own_records(telemetry: Telemetry, records: Columns) -> Telemetry:
    """Take our records out of the memory of a model in process, where they would look like a leak."""
    row_bytes = ROW.itemsize + (TOKEN_ROW.itemsize if "first_token" in records else 0)
    rows = np.searchsorted(records["issued"], slice_times(telemetry, records) * 1e9)
    return telemetry.model_copy(update={"memory_bytes": (telemetry.memory_bytes - rows * row_bytes).tolist()})


def slice_times(telemetry: Telemetry, records: Columns) -> NDArray[np.float64]:
    """Give the middle of each slice of `memory_bytes`. Of a very long trial, the slices cover only the end."""
    count = len(telemetry.memory_bytes)
    start = max(0.0, (figures.duration(records) or 0) - telemetry.seconds)
    return start + (np.arange(count) + 0.5) * telemetry.seconds / max(1, count)


def find_drift(trial: Trial, records: Columns, telemetry: Sequence[Telemetry]) -> Drift | None:
    start, seconds = _steadiest(trial, records)
    if seconds < _SHORTEST_SECONDS:
        return None
    edges = np.linspace(start, start + seconds, _PARTS + 1)
    due = records["scheduled"][records["status"] == Status.OK] / 1e9
    parts = np.split(figures.latencies(records) / 1e6, np.searchsorted(due, edges))[1:-1]
    if min(map(len, parts)) < _FEWEST_IN_A_PART:
        return None
    memory = None
    if telemetry and all(len(each.memory_bytes) >= _PARTS for each in telemetry):
        middles = (edges[1:] + edges[:-1]) / 2
        memory = np.sum([np.interp(middles, slice_times(each, records), each.memory_bytes) for each in telemetry], 0)
    return Drift(
        start_s=start,
        duration_s=seconds,
        p50_ms=[figures.percentile(np.sort(part), 50) for part in parts],
        p99_ms=[figures.percentile(np.sort(part), 99) for part in parts],
        memory_bytes=None if memory is None else memory.tolist(),
    )


def drift_warnings(drift: Drift) -> Iterator[str]:
    stretch = f"Over {rough_duration(drift.duration_s)} at one load"
    if _keeps_rising(drift.p50_ms, _LATENCY_GROWTH):
        first, *_, last = map(figure, drift.p50_ms)
        yield f"{stretch}, the median latency kept rising, from {first} to {last} ms."
    memory = drift.memory_bytes
    if memory and _keeps_rising(memory, _MEMORY_GROWTH) and memory[-1] - memory[0] > _LEAST_BYTES:
        hours = drift.duration_s * (_PARTS - 1) / _PARTS / 3600
        yield (
            f"{stretch}, memory kept rising, from {byte_size(memory[0])} to {byte_size(memory[-1])}, which is "
            f"{byte_size((memory[-1] - memory[0]) / hours)} an hour. Look for a leak or a cache with no limit."
        )


def _keeps_rising(values: Sequence[float], least_ratio: float) -> bool:
    return values[-1] > least_ratio * values[0] and all(before < after for before, after in pairwise(values))


def _steadiest(trial: Trial, records: Columns) -> tuple[float, float]:
    """Give the start and the length of the longest stretch at one load."""
    if not trial.stages:
        steady = trial.pacing is not None and trial.pacing.arrivals != "replay"
        return 0, float(records["scheduled"].max(initial=0)) / 1e9 if steady else 0
    start, longest = 0.0, (0.0, 0.0)
    for stage in trial.stages:
        if stage.qps and stage.qps == stage.last_qps and stage.duration > longest[1]:
            longest = start, stage.duration
        start += stage.duration
    return longest
