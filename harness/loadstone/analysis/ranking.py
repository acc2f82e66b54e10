"""Ranks a matrix's cells: which are on the frontier, which is best, and which tie with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.analysis.estimates import Estimate
from loadstone.analysis.measures import interval


@dataclass(frozen=True, eq=False)
class Contender:
    """Holds a cell whose speed was validly measured."""

    number: int
    speed: Estimate
    # Both are signed so that more is better.
    merit: float
    quality: float | None
    meets_floors: bool


@dataclass(frozen=True)
class Ranking:
    best: Contender | None
    # The others that may be chosen and are within the noise of the best.
    ties: list[Contender]
    frontier: list[Contender]
    # Those that are ruled out only by losing too much against the most accurate.
    too_inaccurate: list[Contender]


def rank(contenders: Sequence[Contender], max_loss: float | None) -> Ranking:
    qualities = [each.quality for each in contenders if each.quality is not None]
    least = max(qualities) - max_loss - 1e-9 if qualities and max_loss is not None else -math.inf
    allowed = [each for each in contenders if each.meets_floors]
    too_inaccurate = [
        each for each in allowed if max_loss is not None and (each.quality is None or each.quality < least)
    ]
    eligible = [each for each in allowed if each not in too_inaccurate]
    best = max(eligible, key=lambda each: each.merit, default=None)
    ties = [each for each in eligible if best and each is not best and _within_noise(each, best)]
    frontier = [each for each in contenders if not any(_dominates(other, each) for other in contenders)]
    return Ranking(best, ties, frontier, too_inaccurate)


def _within_noise(first: Contender, second: Contender) -> bool:
    if first.speed.noise is None or second.speed.noise is None:
        # Nothing shows them to differ.
        return True
    return abs(math.log(first.merit / second.merit)) <= interval(first.speed.noise, second.speed.noise)


def _dominates(first: Contender, second: Contender) -> bool:
    ours, theirs = ((each.merit, -math.inf if each.quality is None else each.quality) for each in (first, second))
    return ours != theirs and ours[0] >= theirs[0] and ours[1] >= theirs[1]
