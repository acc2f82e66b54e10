"""Measures a trial's samples against its bounds, whichever figures those are on."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis.figures import due_times, percentile
from loadstone.analysis.tails import Tail
from loadstone.config.bounds import BOUNDED_FIGURES, on_tokens
from loadstone.sdk.bound import Bound
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import DetailLog
from loadstone.trial.records import Columns, answered_rows
from loadstone.trial.result import Result

_SUFFIX = "_bound_ms"
_FEWEST_ALONE = 3


def bound_settings(bounds: Sequence[Bound]) -> dict[str, float | None]:
    """Give the bounds as a result's settings hold them."""
    limits = {bound.figure: bound.limit * 1000 for bound in bounds}
    # Results always hold the first, so that their settings' fingerprints stay as they are.
    return {figure + _SUFFIX: limit for figure, limit in ({"latency": None} | limits).items()}


def saved_bounds(result: Result) -> tuple[Bound, ...]:
    settings = result.settings
    return tuple(
        Bound(key.removesuffix(_SUFFIX), settings.get("percentile") or 99, milliseconds / 1000)
        for key, milliseconds in settings.items()
        if key.endswith(_SUFFIX) and milliseconds
    )


def bounds_text(bounds: Sequence[Bound]) -> str:
    return " and ".join(map(str, bounds))


def limits_text(bounds: Sequence[Bound]) -> str:
    return " and ".join(rough_duration(bound.limit) for bound in bounds)


def issue_lag(result: Result) -> float:
    """Give the mean seconds from a query's due time to its issue, which LoadGen's records do not hold."""
    return ((result.breakdown_ms or {}).get("issue_lag") or 0) / 1000


def measured(bound: Bound, records: Columns, lag: float = 0) -> NDArray[Any]:
    """Give the bound's figure for each answered sample, in seconds and in the order of issue."""
    figure = BOUNDED_FIGURES[bound.figure]
    seconds = figure.measure(records, due_times(records))[records["status"] == Status.OK] / 1e9
    return np.asarray(seconds + lag if figure.includes_waiting else seconds)


def measured_unloaded(bound: Bound, records: Columns, lag: float = 0) -> NDArray[Any]:
    """Give what the bound's figure would have been for each answered sample, had it not waited."""
    figure = BOUNDED_FIGURES[bound.figure]
    if figure.spans_decoding and "first_token" in records:
        alone = ran_alone(records)[records["status"] == Status.OK]
        return measured(bound, records, lag)[alone] if alone.sum() >= _FEWEST_ALONE else np.zeros(1)
    if not figure.includes_waiting:
        return measured(bound, records)
    answered = answered_rows(records)
    began = np.maximum(answered["issued"], answered["sent"]) + answered["queue"].clip(0)
    seconds = figure.measure(answered, began) / 1e9 + lag
    if (answered["queue"] >= 0).all():
        return np.asarray(seconds)
    # A server that does not report its queue may have hidden one in all but the fastest answer.
    return np.asarray(seconds.min(keepdims=True))


def ran_alone(records: Columns) -> NDArray[Any]:
    """Select the samples that were the only one out from their issue to their end."""
    apart = np.maximum.accumulate(records["done"])[:-1] <= records["issued"][1:]
    return np.asarray(np.append(True, apart) & np.append(apart, True))[: len(records["done"])]


def shares_of_limit(bounds: Sequence[Bound], records: Columns, lag: float = 0) -> NDArray[Any]:
    """Give each answered sample's largest figure as a share of its limit. A sample over 1 missed a bound."""
    return np.asarray(np.max([measured(bound, records, lag) / bound.limit for bound in bounds], axis=0))


def tail_of(bound: Bound, records: Columns, lag: float = 0) -> Tail:
    """Take the slow end of the bound's figure, in shares of its limit."""
    queued = BOUNDED_FIGURES[bound.figure].includes_waiting
    return Tail.of(measured(bound, records, lag) / bound.limit, bound.percentile, queued)


def broken_bounds(bounds: Sequence[Bound], records: Columns, codes: Collection[str] = ()) -> list[Bound]:
    """List the bounds that the answered samples broke, or else those that these reasons name. The worst is first."""
    if not (records["status"] == Status.OK).any():
        return []
    excess = {bound: percentile(np.sort(measured(bound, records)), bound.percentile) / bound.limit for bound in bounds}
    worst_first = sorted(bounds, key=lambda bound: -excess[bound])
    return [bound for bound in worst_first if excess[bound] > 1] or [
        bound for bound in worst_first if bound.key in codes
    ]


def judged_by_us(bounds: Sequence[Bound]) -> list[Bound]:
    """List the bounds for which LoadGen's verdict is not enough.

    When it times tokens it ignores the latency, and takes a reply of one token for one of two.
    """
    return [bound for bound in bounds if on_tokens(bounds) or BOUNDED_FIGURES[bound.figure].loadgen is None]


def count_misses(bounds: Sequence[Bound], log: DetailLog, records: Columns) -> int:
    """Count the queries that missed the bound that most of them missed. LoadGen counts only for the latency."""
    return max(
        int(log.values["result_overlatency_query_count"])
        if bound.figure == "latency"
        else int((measured(bound, records) > bound.limit).sum())
        for bound in bounds
    )


def misses_unloaded(bounds: Sequence[Bound], records: Columns) -> bool:
    """Tell whether a bound would be missed even without queueing, so that no rate can help."""
    return any(
        (measured_unloaded(bound, records) > bound.limit).mean() > max(0.25, 1 - bound.percentile / 100)
        for bound in bounds
    )
