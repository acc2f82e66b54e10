"""Collects the outcomes of untimed samples, such as a warm-up, for a sender that waits for them."""

from array import array
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import perf_counter_ns

from loadstone.sdk.errors import explain
from loadstone.sdk.signature import Arrays
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.target import Answers
from loadstone.trial.token_rows import TokenRow


class UntimedSink:
    def __init__(self, check: Callable[[Arrays], object] = lambda outputs: None) -> None:
        self._check = check
        # Of the requests that were answered, in seconds.
        self.round_trips: list[float] = []
        # Whether some reply's tokens were counted.
        self.counted = False
        self._faults: SimpleQueue[Fault | None] = SimpleQueue()

    def first_fault(self, samples: int) -> Fault | None:
        """Wait for this many samples to end, and give the first fault among them."""
        return next(filter(None, [self._faults.get() for _ in range(samples)]), None)

    def answered(self, answers: Answers) -> None:
        for ticket, outputs, _, sent, *_ in answers:
            try:
                self._check(outputs)
            except Exception as error:
                self.failed(ticket, Fault(Status.BAD_REPLY, explain(error)))
            else:
                self.round_trips.append((perf_counter_ns() - sent) / 1e9)
                self._faults.put(None)

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None:
        self._faults.put(fault)

    def retried(self, ticket: int) -> None:
        """Do nothing, since retries count only in timed trials."""

    def began(self, ticket: int, ids: Sequence[int]) -> None:
        """Do nothing, since no token is timed here."""

    def generated(self, ticket: int, row: TokenRow, gaps: "array[int] | None", think_time: int) -> None:
        self.counted = self.counted or row.tokens_out != UNKNOWN

    def still_streaming(self) -> None:
        """Do nothing, since `watchdog.setup` limits an untimed step."""
