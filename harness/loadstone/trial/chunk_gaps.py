"""Pools the times between the chunks of streams, in constant memory."""

import math
from array import array

import numpy as np

# Each bucket is this much wider than the one before, which bounds a percentile's error.
_STEP = math.log(1.001)
# Up to about a day, in nanoseconds.
_BUCKETS = 32_200
_MOST_UNSORTED = 8192


class ChunkGaps:
    def __init__(self) -> None:
        self._counts = np.zeros(_BUCKETS, np.int64)
        self._unsorted = array("q")
        self._total = self._longest = 0

    def add(self, gaps: "array[int]") -> None:
        self._unsorted += gaps
        if len(self._unsorted) > _MOST_UNSORTED:
            self._sort()

    def merge(self, other: "ChunkGaps") -> None:
        self._counts += other._counts
        self._total, self._longest = self._total + other._total, max(self._longest, other._longest)
        self.add(other._unsorted)

    def milliseconds(self, percentiles: tuple[float, ...]) -> dict[str, float] | None:
        """Gives the exact mean and maximum, and each percentile to within 0.05%."""
        self._sort()
        passed = self._counts.cumsum()
        if not (count := int(passed[-1])):
            return None
        figures = {"mean": self._total / count}
        for percent in percentiles:
            bucket = int(np.searchsorted(passed, min(count - 1, int(count * (percent / 100))), "right"))
            figures[f"p{percent}"] = min(self._longest, math.expm1(bucket * _STEP))
        return {name: value / 1e6 for name, value in (figures | {"max": self._longest}).items()}

    def _sort(self) -> None:
        gaps, self._unsorted = np.array(self._unsorted, np.int64), array("q")
        buckets = np.rint(np.log1p(gaps) / _STEP).astype(np.intp).clip(max=_BUCKETS - 1)
        self._counts += np.bincount(buckets, minlength=_BUCKETS)
        self._total, self._longest = self._total + int(gaps.sum()), max(self._longest, int(gaps.max(initial=0)))
