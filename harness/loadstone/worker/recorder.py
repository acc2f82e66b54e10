"""Writes how samples end, for both drivers. A sample's ticket is its row in the records."""

import mmap
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter_ns

import numpy as np

from loadstone.dispatch.redaction import redact
from loadstone.trial.chunk_gaps import ChunkGaps
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.records import (
    BEGAN,
    END_HALF,
    ENDED,
    FAILED,
    GENERATES,
    HEADER_BYTES,
    HEARTBEATS,
    ISSUE_HALF,
    ISSUED,
    ORIGIN,
    ROW,
    token_rows_start,
)
from loadstone.trial.spec import Trial
from loadstone.trial.target import Target
from loadstone.trial.token_rows import PACKED_TOKEN_ROW, TokenRow
from loadstone.worker.library import Library

ROW_BYTES = ROW.itemsize
END_OFFSET = HEADER_BYTES + ISSUE_HALF.size
OK = int(Status.OK)
write_issue, write_end = ISSUE_HALF.pack_into, END_HALF.pack_into


class Recorder:
    def __init__(
        self,
        trial: Trial,
        library: Library,
        target: Target,
        records: int,
        on_failure: Callable[[Fault], None],
    ) -> None:
        self._trial = trial
        self._library = library
        self._target = target
        self._on_failure = on_failure
        self._memory = mmap.mmap(records, 0)
        self._counters = memoryview(self._memory)[:HEADER_BYTES].cast("q")
        self._counting = threading.Lock()
        self._reported: set[tuple[Status, int]] = set()
        self._counters[GENERATES] = trial.generation is not None
        self._token_rows = token_rows_start(len(self._memory))
        self.chunk_gaps = ChunkGaps() if trial.generation else None

    def failed(self, ticket: int, fault: Fault, sent: int = UNKNOWN) -> None:
        status, node = fault.status, fault.node
        if fault.kind not in self._reported:
            self._reported.add(fault.kind)
            # A data set that cannot read a reply may quote it.
            self._on_failure(fault if node == UNKNOWN else replace(fault, message=redact(fault.message)))
        write_end(self._memory, END_OFFSET + ticket * ROW_BYTES, status, perf_counter_ns(), node, sent, *[UNKNOWN] * 4)
        self._release(ticket)
        with self._counting:
            self._counters[FAILED] += 1
            self._counters[ENDED] += 1

    def retried(self, ticket: int) -> None:
        np.frombuffer(self._memory, ROW, 1, HEADER_BYTES + ticket * ROW_BYTES)["retries"] += 1

    def began(self, ticket: int, ids: Sequence[int]) -> None:
        self._counters[BEGAN] += 1

    def generated(self, ticket: int, row: TokenRow, gaps: "array[int] | None", think_time: int) -> None:
        PACKED_TOKEN_ROW.pack_into(self._memory, self._token_rows + ticket * PACKED_TOKEN_ROW.size, *row)
        if gaps and self.chunk_gaps:
            self.chunk_gaps.add(gaps)

    def still_streaming(self) -> None:
        self._counters[HEARTBEATS] += 1

    def window(self) -> tuple[int, int]:
        rows = np.frombuffer(self._memory, ROW, self._counters[ISSUED], HEADER_BYTES)
        return self._counters[ORIGIN] or int(rows["issued"][:1].sum()), int(rows["done"].max(initial=0))

    def _release(self, ticket: int) -> None:
        """Tell whatever sets the pace that a failed sample has ended."""

    def _drain(self) -> None:
        while self._counters[ENDED] < self._counters[ISSUED]:
            time.sleep(0.001)
