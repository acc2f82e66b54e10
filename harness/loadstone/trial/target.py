"""Defines the seam between a driver, which says when samples are due, and whatever answers them."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Protocol, TypeAlias

from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault
from loadstone.trial.token_rows import TokenRow

# A thread that wants the GIL waits this long for it. Python's own 5 ms would show in every latency.
SWITCH_INTERVAL = 0.0002

# ticket, outputs, node, time sent, then the queue, feed and compute durations (ns) and the batch size.
# A plain tuple, because one is built for every sample and a named one costs eight times as much.
Answer: TypeAlias = tuple[int, Arrays, int, int, int, int, int, int]


@dataclass(slots=True)
class WholeBatch:
    """Holds the answers of a batch with one item for each sample, so that a sink may take them all at once."""

    tickets: Sequence[int]
    outputs: Arrays
    # When each sample came and the batch started, then how long that took to feed and to compute.
    arrived: Sequence[int]
    started: int
    feed: int
    compute: int

    def __len__(self) -> int:
        return len(self.tickets)

    def __iter__(self) -> Iterator[Answer]:
        rows = zip(*(array[:, None] for array in self.outputs.values()), strict=True)
        each = map(dict, map(zip, repeat(list(self.outputs)), rows))
        for ticket, outputs, arrived in zip(self.tickets, each, self.arrived, strict=True):
            yield ticket, outputs, UNKNOWN, UNKNOWN, self.started - arrived, self.feed, self.compute, len(self.tickets)


Answers: TypeAlias = Sequence[Answer] | WholeBatch


class Sink(Protocol):
    """Hears exactly once about each ticket, from any thread."""

    def answered(self, answers: Answers) -> None: ...

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None: ...

    def retried(self, ticket: int) -> None:
        """Note that the sample is being sent again. It has not ended."""


class TokenSink(Sink, Protocol):
    """Hears more about samples that generate tokens, from one thread at a time, and all of a sample from the same."""

    def began(self, ticket: int, ids: Sequence[int]) -> None:
        """Note that the sample's first tokens have just come, with their ids if those are known."""

    def generated(self, ticket: int, row: TokenRow, gaps: "array[int] | None", think_time: int) -> None:
        """Take a sample's figures, just before it is answered or, with no `gaps`, fails.

        `think_time` is how many nanoseconds its conversation waits before its next turn.
        """

    def still_streaming(self) -> None:
        """Note that streams are open, and that each will fail if it falls silent."""


class Target(Protocol):
    def start(self, sink: Sink) -> None:
        """Get ready for a trial whose outcomes go to `sink`. Nothing is outstanding at this point."""

    def submit(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        """Take one query's samples, whose tickets count up from `first_ticket`.

        It blocks only in a trial that has one query out at a time.
        """

    def flush(self) -> None:
        """No more samples will come for now, so stop waiting for batch mates."""

    def close(self) -> None: ...
