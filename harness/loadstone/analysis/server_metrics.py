"""Sums up one node's readings of its own metrics over a trial."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from loadstone.protocols.prometheus import Labels, Measure, Page
from loadstone.trial.result import ServerMetrics

_MOST_POINTS = 300
_PLOTTED = (Measure.WAITING, Measure.RUNNING, Measure.KV_CACHE)
_COUNTERS = (Measure.PREEMPTIONS, Measure.PREFIX_HITS, Measure.PREFIX_QUERIES)
_SHARES = (Measure.KV_CACHE, Measure.PREFIX_HIT_RATE)


class _Point(NamedTuple):
    time: int
    gauges: dict[Measure, float]


class MetricsHistory:
    """Takes one node's pages in order. Times are in nanoseconds, on any one clock."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._last_asked = 0
        self._counts: dict[tuple[Measure, Labels], float] = {}
        self._growth = Counter[Measure]()

    def add(self, page: Page, asked: int, answered: int) -> None:
        for measure in page.keys() & _COUNTERS:
            for labels, count in page[measure].items():
                # A series that appears later has started from nothing, and so has one that has fallen.
                before = self._counts.get((measure, labels), 0) if self._points else count
                self._growth[measure] += round(count - before if count >= before else count)
                self._counts[measure, labels] = count
        gauges = {
            measure: 100 * fmean(series.values()) if measure in _SHARES else sum(series.values())
            for measure, series in page.items()
            if measure not in _COUNTERS
        }
        self._points.append(_Point(answered, gauges))
        self._last_asked = asked

    def summary(self, node: str, began: int, ended: int) -> ServerMetrics | None:
        known = {measure for point in self._points for measure in point.gauges}
        if not known and not self._growth:
            return None
        within = [point for point in self._points if began <= point.time <= ended]
        points = _thinned([point for point in within if known.intersection(_PLOTTED) <= point.gauges.keys()])
        waiting, running, kv_cache = (
            [round(point.gauges[measure], 3) for point in points] if measure in known else None for measure in _PLOTTED
        )
        # A counter tells of the whole trial only if it was read on both sides of it.
        growth = dict(self._growth) if self._points[0].time <= began and self._last_asked >= ended else {}
        return ServerMetrics(
            node=node,
            times_s=[round((point.time - began) / 1e9, 3) for point in points],
            waiting=waiting,
            running=running,
            kv_cache_percent=kv_cache,
            preemptions=growth.get(Measure.PREEMPTIONS),
            prefix_hit_percent=_hit_percent(growth, within),
        )


def preemption_warnings(metrics: Sequence[ServerMetrics]) -> Iterator[str]:
    for each in metrics:
        if each.preemptions:
            times = "once" if each.preemptions == 1 else f"{each.preemptions:,} times"
            yield (
                f"Node {each.node} preempted a request {times}, as a server does when its KV cache is full. Give the "
                "cache more memory, or let fewer requests run at once."
            )


def _hit_percent(growth: dict[Measure, int], points: Sequence[_Point]) -> float | None:
    if Measure.PREFIX_HITS in growth and Measure.PREFIX_QUERIES in growth:
        queries = growth[Measure.PREFIX_QUERIES]
        return min(100, 100 * growth[Measure.PREFIX_HITS] / queries) if queries else None
    rates = [point.gauges[Measure.PREFIX_HIT_RATE] for point in points if Measure.PREFIX_HIT_RATE in point.gauges]
    return fmean(rates) if rates else None


def _thinned(points: Sequence[_Point]) -> list[_Point]:
    """Keep the busiest point of each stretch, so that a short peak still shows."""
    step = max(1, math.ceil(len(points) / _MOST_POINTS))
    return [
        max(points[start : start + step], key=lambda point: [point.gauges.get(measure, 0) for measure in _PLOTTED])
        for start in range(0, len(points), step)
    ]
