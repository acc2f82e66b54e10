"""Climbs to the best combination of some settings, on noisy scores."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from statistics import median_low
from typing import TypeAlias

Point: TypeAlias = dict[str, float]
# A smaller gain than this is not worth moving for.
MARGIN = 1.03
# Steps in one direction that may fail in a row. With one, a noisy step would end the climb.
_PATIENCE = 2
_MOST_PASSES = 3


class Climb:
    def __init__(self, start: Point, ladders: Mapping[str, Sequence[float]]) -> None:
        self.best = start
        self._ladders = {knob: sorted({*values, start[knob]}) for knob, values in ladders.items()}
        self._scores: defaultdict[tuple[float, ...], list[float]] = defaultdict(list)

    def score(self, point: Point) -> float:
        return median_low(self._scores[tuple(point.values())] or [0])

    def steps(self) -> Generator[Point, float, None]:
        """Yield each point to measure, and receive its score. The climb may be dropped at any step."""
        for number in range(_MOST_PASSES):
            before = self.best
            # Again in each pass, so that a lucky score does not stand for ever.
            yield from self._measure(self.best)
            for knob in self._ladders:
                yield from self._walk(knob)
            if self.best == before and number:
                return

    def _walk(self, knob: str) -> Generator[Point, float, None]:
        ladder = self._ladders[knob]
        here = ladder.index(self.best[knob])
        for rungs in (ladder[here + 1 :], ladder[:here][::-1]):
            misses = 0
            for value in rungs:
                point = {**self.best, knob: value}
                # It has to win twice running.
                for _ in range(2):
                    score = yield from self._measure(point)
                    if score <= MARGIN * self.score(self.best):
                        break
                else:
                    self.best, misses = point, 0
                    continue
                # A tie is no reason to turn back.
                if score * MARGIN < self.score(self.best):
                    misses += 1
                if misses == _PATIENCE:
                    break

    def _measure(self, point: Point) -> Generator[Point, float, float]:
        score = yield point
        self._scores[tuple(point.values())].append(score)
        return score
