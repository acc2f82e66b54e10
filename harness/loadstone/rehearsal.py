"""A sink for untimed samples, such as a warm-up, whose sender waits for them."""

from collections.abc import Callable, Sequence
from queue import SimpleQueue
from time import perf_counter_ns

from loadstone.errors import explain
from loadstone.plugins.signature import Arrays
from loadstone.target import UNKNOWN, Answer, Status


class Rehearsal:
    def __init__(self, check: Callable[[Arrays], object] = lambda outputs: None) -> None:
        self._check = check
        # Of the requests that were answered, in seconds.
        self.round_trips: list[float] = []
        self._faults: SimpleQueue[str | None] = SimpleQueue()

    def first_fault(self, samples: int) -> str | None:
        """Wait for this many samples to end."""
        return next(filter(None, [self._faults.get() for _ in range(samples)]), None)

    def answered(self, answers: Sequence[Answer]) -> None:
        for answer in answers:
            try:
                self._check(answer[1])
            except Exception as error:
                self.failed(answer[0], Status.BAD_REPLY, explain(error))
            else:
                self.round_trips.append((perf_counter_ns() - answer[3]) / 1e9)
                self._faults.put(None)

    def failed(self, ticket: int, status: Status, message: str, node: int = UNKNOWN, sent: int = UNKNOWN) -> None:
        self._faults.put(f"{status.cause}: {message.rstrip('.')}")

    def retried(self, ticket: int) -> None:
        """Of no interest before timing."""
