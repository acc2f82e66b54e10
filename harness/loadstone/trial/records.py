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
from loadstone.trial.token_rows import TOKEN_ROW, TOKEN_TIMES

Columns: TypeAlias = dict[str, NDArray[Any]]

# The two halves of a row are written at different times, by different threads.
_AT_ISSUE = [("query", "i"), ("index", "i"), ("items", "i"), ("issued", "q")]
_AT_END = [("status", "b"), ("done", "q"), ("node", "h"), ("sent", "q")]
_AT_END += [("queue", "q"), ("feed", "q"), ("compute", "q"), ("batch", "i")]
ISSUE_HALF = struct.Struct("<" + "".join(code for _, code in _AT_ISSUE))
END_HALF = struct.Struct("<" + "".join(code for _, code in _AT_END))
ROW = np.dtype([(name, f"<i{struct.calcsize(code)}") for name, code in [*_AT_ISSUE, *_AT_END, ("retries", "b")]])
# For writing many end halves at once: one alone, and its bytes within a row.
END_OF_ROW = np.dtype([(name, ROW[name]) for name, _ in _AT_END])
END_BYTES = slice(ISSUE_HALF.size, ISSUE_HALF.size + END_HALF.size)

# The file starts with 64-bit numbers: the five `Counters`, the supervisor's call to issue no more, a schedule's
# start, and whether samples generate tokens. The rows follow, and then as many token rows, which cost nothing unused.
ISSUED, ENDED, FAILED, BEGAN, HEARTBEATS, CUT, ORIGIN, GENERATES = range(8)
HEADER_BYTES = 64


def answered_rows(records: Columns) -> Columns:
    chosen = records["status"] == Status.OK
    return {name: column[chosen] for name, column in records.items()}


def token_rows_start(file_size: int) -> int:
    rows = (file_size - HEADER_BYTES) // (ROW.itemsize + TOKEN_ROW.itemsize)
    return HEADER_BYTES + rows * ROW.itemsize


@dataclass(frozen=True)
class Counters:
    issued: int
    ended: int
    failed: int
    # The samples whose first token has come.
    began: int = 0
    # It rises while streams are open, since a healthy one may outlast the watchdog's patience.
    heartbeats: int = 0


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
        os.ftruncate(self.descriptor, HEADER_BYTES + rows * (ROW.itemsize + TOKEN_ROW.itemsize))

    def counters(self) -> Counters:
        return Counters(*struct.unpack("=5q", os.pread(self.descriptor, 40, 0)))

    def cut(self) -> None:
        os.pwrite(self.descriptor, struct.pack("=q", 1), 8 * CUT)

    def count_slower(self, bounds: Sequence[Bound]) -> int:
        """Count the samples that missed a bound, up to the first still out. Each call reads on from the last."""
        fresh = (self.counters().issued - self._counted) * ROW.itemsize
        rows = np.frombuffer(os.pread(self.descriptor, fresh, HEADER_BYTES + self._counted * ROW.itemsize), ROW)
        rows = rows[: np.append(rows["done"], 0).argmin()]
        columns = {name: rows[name] for name in ROW.names or ()} | self._token_columns(self._counted, len(rows))
        self._counted += len(rows)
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
        if tokens := self._token_columns(0, len(pending)):
            for column in tokens.values():
                column[(columns["sent"] == UNKNOWN) & (columns["status"] != Status.OK)] = UNKNOWN
            prompts = tokens.pop("prompt")
            columns |= tokens | {"index": np.where(prompts == UNKNOWN, columns["index"], prompts)}
        start = self._header(ORIGIN) or columns["issued"][:1].sum()
        for name in columns.keys() & {"issued", "sent", "done", *TOKEN_TIMES}:
            columns[name][columns[name] != UNKNOWN] -= start
        # LoadGen does not tell a callback when its query was due.
        columns["scheduled"] = np.full(len(pending), UNKNOWN, np.int64)
        return columns

    def close(self) -> None:
        os.close(self.descriptor)

    def _header(self, position: int) -> int:
        return int(struct.unpack("=q", os.pread(self.descriptor, 8, 8 * position))[0])

    def _token_columns(self, first: int, count: int) -> Columns:
        if not self._header(GENERATES):
            return {}
        offset = token_rows_start(os.fstat(self.descriptor).st_size) + first * TOKEN_ROW.itemsize
        rows = np.frombuffer(os.pread(self.descriptor, count * TOKEN_ROW.itemsize, offset), TOKEN_ROW)
        return {name: rows[name].copy() for name in TOKEN_ROW.names or ()}
