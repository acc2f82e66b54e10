"""Sends large samples to an accelerator's engine, and the rest to the CPU's."""

from collections.abc import Sequence
from itertools import groupby

from loadstone.sdk.signature import Arrays
from loadstone.trial.target import Sink, Target


class Offloading:
    def __init__(self, small: Target, large: Target, above: int) -> None:
        self._small, self._large = small, large
        self._engines = small, large
        self._above = above

    def start(self, sink: Sink) -> None:
        for engine in self._engines:
            engine.start(sink)

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        for large, neighbours in groupby(samples, lambda sample: max(map(len, sample.values())) > self._above):
            engine = self._large if large else self._small
            run = list(neighbours)
            engine.submit(first_ticket, run)
            first_ticket += len(run)

    def flush(self) -> None:
        for engine in self._engines:
            engine.flush()

    def close(self) -> None:
        for engine in self._engines:
            engine.close()
