"""Queues samples for the instances, and sorts, splits and gathers them into batches."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from itertools import islice, repeat
from operator import itemgetter
from queue import Empty, SimpleQueue
from time import perf_counter_ns
from typing import TypeAlias

from loadstone.engine.assembly import Assembly, Part
from loadstone.sdk.signature import Arrays

# A ticket, its arrays, their item count, its arrival time, and which part of a split sample it is.
# A plain tuple, because one is built for every sample.
Piece: TypeAlias = tuple[int, Arrays, int, int, Part | None]
# The first ticket, the samples and their arrival time.
_Query: TypeAlias = tuple[int, Sequence[Arrays], int]

# A huge query is taken this many samples at a time, which bounds memory and still sorts well.
WINDOW = 4096
_ITEMS = itemgetter(2)


class _Signal(Enum):
    FLUSH = 1
    CLOSE = 2
    WAKE = 3


class Batcher:
    """Makes batches on the instances' own threads, which take turns in `take`, so no extra hand-over is needed."""

    def __init__(
        self,
        max_batch: int,
        max_wait: float,
        length: Callable[[Arrays], int] | None,
        per_item: Callable[[Arrays], Arrays] | None,
    ) -> None:
        self._max_batch = max_batch
        self._max_wait = round(max_wait * 1e9)
        self._length = length
        self._per_item = per_item
        self._inbox: SimpleQueue[_Query | _Signal] = SimpleQueue()
        self._windows: Iterator[_Query] | None = None
        self._ready: deque[Piece] = deque()
        self._turn = threading.Lock()
        self._flushed = False
        self._closed = False
        self._wakes = 0

    def put(self, first_ticket: int, samples: Sequence[Arrays]) -> None:
        self._inbox.put((first_ticket, samples, perf_counter_ns()))

    def flush(self) -> None:
        self._inbox.put(_Signal.FLUSH)

    def close(self) -> None:
        self._inbox.put(_Signal.CLOSE)

    def wake(self) -> None:
        """Have one `take` that finds nothing to do give None."""
        self._inbox.put(_Signal.WAKE)

    def take_waiting(self) -> list[Piece] | None:
        """Take a batch if there is one, without blocking. No other thread may be taking."""
        while not self._ready:
            if self._windows is None and self._inbox.empty():
                return None
            self._refill(0)
        return self.take()

    def take(self) -> list[Piece] | None:
        """Block for the next batch. An empty one means that the batcher is closed."""
        ready = self._ready
        with self._turn:
            while not ready:
                if self._closed:
                    return []
                if self._wakes:
                    self._wakes -= 1
                    return None
                self._refill(None)
            first = ready.popleft()
            _, _, items, first_arrived, _ = first
            batch = [first]
            room = self._max_batch - items
            if len(ready) >= room > 0 and sum(map(_ITEMS, islice(ready, room))) == room:
                # As a rule each has one item, and then they need not be weighed one by one.
                return batch + [ready.popleft() for _ in range(room)]
            while room > 0:
                if ready:
                    _, _, items, _, _ = ready[0]
                    room -= items
                    if room >= 0:
                        batch.append(ready.popleft())
                elif self._closed or not self._refill(first_arrived + self._max_wait):
                    break
            return batch

    def _refill(self, deadline: int | None) -> bool:
        """Handle one more window or signal, unless the deadline passes first."""
        if self._windows is not None:
            if window := next(self._windows, None):
                self._admit(*window)
                return True
            self._windows = None
        if deadline is None or not self._inbox.empty():
            entry = self._inbox.get()
        elif self._flushed or (wait := deadline - perf_counter_ns()) <= 0:
            return False
        else:
            try:
                entry = self._inbox.get(timeout=wait / 1e9)
            except Empty:
                return False
        if entry is _Signal.WAKE:
            self._wakes += 1
            return True
        if not isinstance(entry, tuple):
            self._flushed, self._closed = True, entry is _Signal.CLOSE
            return True
        self._flushed = False
        first, samples, arrived = entry
        if len(samples) <= WINDOW:
            self._admit(first, samples, arrived)
        else:
            starts = range(0, len(samples), WINDOW)
            self._windows = ((first + start, samples[start : start + WINDOW], arrived) for start in starts)
        return True

    def _admit(self, first_ticket: int, samples: Sequence[Arrays], arrived: int) -> None:
        tickets: Sequence[int] = range(first_ticket, first_ticket + len(samples))
        if self._length and len(samples) > 1:
            # Longest first, so that the instances finish together. A sample that cannot be
            # measured is left for `predict` to fail.
            with suppress(Exception):
                lengths = list(map(self._length, samples))
                order = sorted(range(len(samples)), key=lengths.__getitem__, reverse=True)
                tickets, samples = [tickets[place] for place in order], [samples[place] for place in order]
        if self._per_item:
            samples = list(map(self._per_item, samples))
        counts = _count_items(samples)
        if not max(counts, default=0) > self._max_batch > 0:
            self._ready.extend(zip(tickets, samples, counts, repeat(arrived), repeat(None)))
            return
        for ticket, sample, items in zip(tickets, samples, counts, strict=True):
            if items > self._max_batch:
                self._split(ticket, sample, items, arrived)
            else:
                self._ready.append((ticket, sample, items, arrived, None))

    def _split(self, ticket: int, sample: Arrays, items: int, arrived: int) -> None:
        starts = range(0, items, self._max_batch)
        assembly = Assembly(len(starts))
        for number, start in enumerate(starts):
            stop = min(items, start + self._max_batch)
            arrays = {name: array[start:stop] for name, array in sample.items()}
            self._ready.append((ticket, arrays, stop - start, arrived, (assembly, number)))


def _count_items(samples: Sequence[Arrays]) -> list[int]:
    try:
        # Samples nearly always share their names, and then no Python runs for each.
        return list(map(len, map(itemgetter(next(iter(samples[0]))), samples)))
    except (KeyError, IndexError):
        return [len(next(iter(sample.values()))) for sample in samples]
