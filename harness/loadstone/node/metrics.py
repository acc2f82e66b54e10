"""Keeps a node's counters as plain numbers, and puts them into Prometheus's classes only at a scrape."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from loadstone.node.buffers import Share

_NANOSECONDS = [step * 10**power for power in range(5, 11) for step in (1, 2, 5)]
_ITEMS = [2**power for power in range(11)]


class _Histogram:
    def __init__(self, bounds: Sequence[int], per_unit: float) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0
        self._per_unit = per_unit

    def add(self, value: int) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def family(self, name: str, meaning: str) -> Metric:
        labels = [*(f"{bound / self._per_unit:g}" for bound in self.bounds), "+Inf"]
        buckets = list(zip(labels, accumulate(self.counts), strict=True))
        return HistogramMetricFamily(name, meaning, buckets=buckets, sum_value=self.total / self._per_unit)


class Metrics(Collector):
    def __init__(self) -> None:
        self.refused: Counter[int] = Counter()
        self.in_flight: Callable[[], int] = lambda: 0
        self.shares: Sequence[Share] = ()
        # Only a language model has them.
        self.slots = 0
        self._queue = _Histogram(_NANOSECONDS, 1e9)
        self._compute = _Histogram(_NANOSECONDS, 1e9)
        self._batch = _Histogram(_ITEMS, 1)

    @property
    def answered(self) -> int:
        return sum(self._batch.counts)

    def observe(self, queue: int, compute: int, batch: int) -> None:
        self._queue.add(queue)
        self._compute.add(compute)
        self._batch.add(batch)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("loadstone_answered", "Inference requests answered.", self.answered)
        refused = CounterMetricFamily(
            "loadstone_refused", "Requests refused or failed, by HTTP status.", labels=["code"]
        )
        for status, count in sorted(dict(self.refused).items()):
            refused.add_metric([str(status)], count)
        yield refused
        yield GaugeMetricFamily("loadstone_in_flight", "Inference requests queued or running.", self.in_flight())
        if self.slots:
            running = min(self.slots, in_flight := self.in_flight())
            yield GaugeMetricFamily("loadstone_requests_running", "Requests that have a slot.", running)
            yield GaugeMetricFamily("loadstone_requests_waiting", "Requests that wait for one.", in_flight - running)
        held = GaugeMetricFamily("loadstone_buffered_bytes", "The use of serve.max_buffered.", labels=["share"])
        waits = CounterMetricFamily("loadstone_buffer_waits", "Waits for serve.max_buffered.", labels=["share"])
        for share in self.shares:
            held.add_metric([share.contents], share.used)
            waits.add_metric([share.contents], share.waits)
        yield from (held, waits)
        yield self._queue.family("loadstone_queue_seconds", "A request's wait for an instance.")
        yield self._compute.family("loadstone_compute_seconds", "The model's time on a request's batch.")
        yield self._batch.family("loadstone_batch_items", "The items in a request's batch.")
