"""Finds where a series of noisy figures moved to a new level and stayed there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median, median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The median gap between neighbours is this many standard deviations, if the noise is normal.
_GAP_PER_DEVIATION = 0.954
_PENALTY = 4.0
# A lone figure stands out at this many standard deviations.
_OUTLYING = 5.0
_SHORTEST_LEVEL = 2


@dataclass(frozen=True)
class Step:
    # Of the first figure at the new level.
    position: int
    before: float
    after: float


def find_steps(values: Sequence[float], least_percent: float) -> list[Step]:
    """Split positive figures into levels of two or more. A smaller move than `least_percent` is no step."""
    if len(values) < 2 * _SHORTEST_LEVEL:
        return []
    logarithms = np.log(values)
    penalty = _PENALTY * _deviation(logarithms) ** 2 * math.log(4 * len(values)) + 1e-12
    starts = _level_starts(_without_outliers(logarithms), penalty)
    while True:
        levels = [median(values[first:stop]) for first, stop in pairwise([*starts, len(values)])]
        steps = [Step(start, *pair) for start, pair in zip(starts[1:], pairwise(levels), strict=True)]
        smallest = min(steps, key=_size, default=None)
        if smallest is None or _size(smallest) >= math.log1p(least_percent / 100):
            return [_placed(step, logarithms) for step in steps]
        starts.remove(smallest.position)


def last_stands_out(values: Sequence[float], steps: Sequence[Step], least_percent: float) -> bool:
    """Tell whether the latest figure is far from its level. Only the next can show whether that is a step."""
    level = values[steps[-1].position if steps else 0 : -1]
    if len(level) < _SHORTEST_LEVEL:
        return False
    least = max(_OUTLYING * _deviation(np.log(values[:-1])), math.log1p(least_percent / 100))
    return abs(math.log(values[-1] / median(level))) > least


def _placed(step: Step, logarithms: NDArray[Any]) -> Step:
    """Move a step by one if the figures fit that better. Smoothing away an outlier beside it may have shifted it."""
    around = np.arange(max(0, step.position - 2), step.position + 2)

    def misfit(position: int) -> float:
        levels = np.log(np.where(around < position, step.before, step.after))
        return float(np.abs(logarithms[around] - levels).clip(max=_size(step)).sum())

    return replace(step, position=min(step.position, step.position - 1, step.position + 1, key=misfit))


def _size(step: Step) -> float:
    return abs(math.log(step.after / step.before))


def _deviation(logarithms: NDArray[Any]) -> float:
    """Go by the gaps between neighbours, few of which a step or an outlier touches."""
    return float(median_low(np.abs(np.diff(logarithms)))) / _GAP_PER_DEVIATION


def _without_outliers(values: NDArray[Any]) -> NDArray[Any]:
    """Take the median of each three neighbours, which keeps a step where it is."""
    inner = np.median([values[:-2], values[1:-1], values[2:]], axis=0)
    return np.concatenate([inner[:1], inner, inner[-1:]])


def _level_starts(values: NDArray[Any], penalty: float) -> list[int]:
    """Find the split with the least squared error, if each level adds the penalty."""
    centred = values - values.mean()
    sums, squares = np.append(0, np.cumsum(centred)), np.append(0, np.cumsum(centred**2))
    costs, last_start = np.full(len(values) + 1, np.inf), [0] * (len(values) + 1)
    costs[0] = 0
    for stop in range(_SHORTEST_LEVEL, len(values) + 1):
        first = np.arange(stop - _SHORTEST_LEVEL + 1)
        totals = costs[first] + squares[stop] - squares[first] - (sums[stop] - sums[first]) ** 2 / (stop - first)
        last_start[stop], costs[stop] = int(totals.argmin()), totals.min() + penalty
    starts = [last_start[-1]]
    while starts[-1]:
        starts.append(last_start[starts[-1]])
    return starts[::-1]
