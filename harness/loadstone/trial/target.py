"""Defines the seam between a driver, which says when samples are due, and whatever answers them."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault

# A thread that wants the GIL waits this long for it. Python's own 5 ms would show in every latency.
SWITCH_INTERVAL = 0.0002

# ticket, outputs, node, time sent, then the queue, feed and compute durations (ns) and the batch size.
# A plain tuple, because one is built for every sample and a named one costs eight times as much.
Answer: TypeAlias = tuple[int, Arrays, int, int, int, int, int, int]


class Sink(Protocol):
    """Hears exactly once about each ticket, from any thread."""

    def answered(self, answers: Sequence[Answer]) -> None: ...

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None: ...

    def retried(self, ticket: int) -> None:
        """Note that the sample is being sent again. It has not ended."""


class Target(Protocol):
    def start(self, sink: Sink) -> None:
        """Get ready for a trial whose outcomes go to `sink`. Nothing is outstanding at this point."""

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        """Take one query's samples, whose tickets count up from `first_ticket`. Never blocks."""

    def flush(self) -> None:
        """No more samples will come for now, so stop waiting for batch mates."""

    def close(self) -> None: ...
