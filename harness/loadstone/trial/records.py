"""Keeps a fixed-width row for each sample, in memory that the worker writes and the supervisor reads."""

import mmap
import os
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from loadstone.config.bounds import BOUNDED_FIGURES
from loadstone.sdk.bound import Bound
from loadstone.trial.fault import UNKNOWN, Status

Columns: TypeAlias = dict[str, NDArray[Any]]

# The two halves of a row are written at different times, by different threads.
_AT_ISSUE = [("query", "i"), ("index", "i"), ("items", "i"), ("issued", "q")]
_AT_END = [("status", "b"), ("done", "q"), ("node", "h"), ("sent", "q")]
_AT_END += [("queue", "q"), ("feed", "q"), ("compute", "q"), ("batch", "i")]
ISSUE_HALF = struct.Struct("<" + "".join(code for _, code in _AT_ISSUE))
END_HALF = struct.Struct("<" + "".join(code for _, code in _AT_END))
ROW = np.dtype([(name, f"<i{struct.calcsize(code)}") for name, code in [*_AT_ISSUE, *_AT_END, ("retries", "b")]])

# The file starts with three 64-bit counters, the supervisor's call to issue no more, and a schedule's start.
ISSUED, ENDED, FAILED, CUT, ORIGIN = range(5)
HEADER_BYTES = 40


@dataclass(frozen=True)
class Counters:
    issued: int
    ended: int
    failed: int


class RecordFile:
    """Gives the supervisor the rows. The file has no name and, on Linux, never touches a disk."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("loadstone-records")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())
        self.reset(0)

    def reset(self, rows: int) -> None:
        self._counted = self._slow = 0
        os.ftruncate(self.descriptor, 0)
        os.ftruncate(self.descriptor, HEADER_BYTES + rows * ROW.itemsize)

    def counters(self) -> Counters:
        return Counters(*struct.unpack("=3q", os.pread(self.descriptor, 24, 0)))

    def cut(self) -> None:
        os.pwrite(self.descriptor, struct.pack("=q", 1), 8 * CUT)

    def count_slower(self, bounds: Sequence[Bound]) -> int:
        """Count the samples that missed a bound, up to the first still out. Each call reads on from the last."""
        fresh = (self.counters().issued - self._counted) * ROW.itemsize
        rows = np.frombuffer(os.pread(self.descriptor, fresh, HEADER_BYTES + self._counted * ROW.itemsize), ROW)
        rows = rows[: np.append(rows["done"], 0).argmin()]
        self._counted += len(rows)
        columns = {name: rows[name] for name in ROW.names or ()}
        missed = np.zeros(len(rows), bool)
        for bound in bounds:
            missed |= BOUNDED_FIGURES[bound.figure].measure(columns, rows["issued"]) > bound.limit * 1e9
        self._slow += int(missed.sum())
        return self._slow

    def columns(self, unfinished: Status) -> Columns:
        """Copy the rows so far, with times from the start. Samples that never ended get `unfinished`."""
        with mmap.mmap(self.descriptor, 0) as memory:
            rows = np.frombuffer(memory, ROW, self.counters().issued, HEADER_BYTES)
            columns = {name: rows[name].copy() for name in ROW.names or ()}
            del rows
        pending = columns["done"] == 0
        for name, _ in _AT_END:
            columns[name][pending] = unfinished if name == "status" else UNKNOWN
        start = struct.unpack("=q", os.pread(self.descriptor, 8, 8 * ORIGIN))[0] or columns["issued"][:1].sum()
        for name in ("issued", "sent", "done"):
            columns[name][columns[name] != UNKNOWN] -= start
        # LoadGen does not tell a callback when its query was due.
        columns["scheduled"] = np.full(len(pending), UNKNOWN, np.int64)
        return columns

    def close(self) -> None:
        os.close(self.descriptor)
