"""Drives a target from LoadGen. No other module imports LoadGen."""

import ctypes
import gc
import mmap
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NoReturn

import mlperf_loadgen as loadgen
import numpy as np

from loadstone.errors import explain
from loadstone.results.records import END_HALF, ENDED, FAILED, HEADER_BYTES, ISSUE_HALF, ISSUED, ROW
from loadstone.target import UNKNOWN, Answer, Status, Target
from loadstone.trial import Trial
from loadstone.worker.library import Library

_Response = loadgen.QuerySampleResponse
_complete = loadgen.QuerySamplesComplete
_write_issue, _write_end = ISSUE_HALF.pack_into, END_HALF.pack_into
_ROW_BYTES = ROW.itemsize
_END_OFFSET = HEADER_BYTES + ISSUE_HALF.size
_OK = int(Status.OK)

# LoadGen wants a reply's address. Adding this to id() is thirty times faster than asking ctypes each time.
_PROBE = b"reply"
_BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_PROBE), ctypes.c_void_p).value or 0) - id(_PROBE)


class LoadGenDriver:
    """Runs one trial. A sample's ticket is its row in the records."""

    def __init__(
        self,
        trial: Trial,
        library: Library,
        target: Target,
        records: int,
        on_failure: Callable[[Status, int, str], None],
        abort: Callable[[BaseException], NoReturn],
    ) -> None:
        """`abort` must end the process: an exception that reaches LoadGen crashes it with no explanation."""
        self._trial = trial
        self._library = library
        self._target = target
        self._on_failure = on_failure
        self._abort = abort
        self._memory = mmap.mmap(records, 0)
        self._counters = memoryview(self._memory)[:HEADER_BYTES].cast("q")
        self._counting = threading.Lock()
        self._ids = array("Q")
        self._indices = array("i")
        self._queries = 0
        self._reported: set[tuple[Status, int]] = set()

    def run(self, name: str, folder: Path) -> None:
        trial = self._trial
        settings = loadgen.TestSettings()
        settings.scenario = getattr(loadgen.TestScenario, trial.scenario)
        modes = loadgen.TestMode
        settings.mode = modes.AccuracyOnly if trial.mode == "accuracy" else modes.PerformanceOnly
        for key, value in trial.loadgen_settings().items():
            setattr(settings, key, value)
        logs = loadgen.LogSettings()
        logs.enable_trace = False
        logs.log_output.outdir = str(folder)
        # LoadGen writes the name into its JSON log unescaped.
        safe_name = "".join(char if char.isprintable() and char not in '"\\' else "_" for char in name)

        self._target.start(self)
        sut = loadgen.ConstructQDL(self._issue, self._target.flush, lambda: safe_name)
        qsl = loadgen.ConstructQSL(trial.total_samples, trial.performance_samples, self._load, lambda indices: None)
        # The empty name keeps LoadGen from obeying an audit.config in the working folder.
        loadgen.StartTestWithLogSettings(sut, qsl, settings, logs, "")
        loadgen.DestroyQSL(qsl)
        loadgen.DestroyQDL(sut)
        gc.unfreeze()
        # The last rows are written just after LoadGen hears of them.
        while self._counters[ENDED] < self._counters[ISSUED]:
            time.sleep(0.001)

    def answered(self, answers: Sequence[Answer]) -> None:
        make_reply, ids, indices = self._library.reply, self._ids, self._indices
        responses = []
        # Also keeps each reply alive until LoadGen has copied it.
        good = []
        for answer in answers:
            row = answer[0]
            try:
                reply = make_reply(indices[row], answer[1])
                if type(reply) is not bytes:
                    reply = bytes(memoryview(reply))
            except Exception as error:
                self.failed(row, Status.BAD_REPLY, explain(error), answer[2])
                continue
            good.append((answer, reply))
            responses.append(_Response(ids[row], id(reply) + _BYTES_OFFSET, len(reply)))
        done = perf_counter_ns()
        _complete(responses)
        memory = self._memory
        for (row, _, node, sent, queue, feed, compute, batch), _ in good:
            _write_end(memory, _END_OFFSET + row * _ROW_BYTES, _OK, done, node, sent, queue, feed, compute, batch)
        with self._counting:
            self._counters[ENDED] += len(good)

    def failed(self, ticket: int, status: Status, message: str, node: int = UNKNOWN) -> None:
        if (status, node) not in self._reported:
            self._reported.add((status, node))
            self._on_failure(status, node, message)
        offset = _END_OFFSET + ticket * _ROW_BYTES
        _write_end(self._memory, offset, status, perf_counter_ns(), node, *[UNKNOWN] * 5)
        _complete([_Response(self._ids[ticket], 0, 0)])
        with self._counting:
            self._counters[FAILED] += 1
            self._counters[ENDED] += 1

    def retried(self, ticket: int) -> None:
        np.frombuffer(self._memory, ROW, 1, HEADER_BYTES + ticket * _ROW_BYTES)["retries"] += 1

    def _load(self, indices: list[int]) -> None:
        try:
            self._library.load(indices)
        except BaseException as error:
            self._abort(error)
        # A full collection over a framework's objects would pause the timed window for 100 ms or more.
        gc.freeze()

    def _issue(self, query: list[Any]) -> None:
        now = perf_counter_ns()
        try:
            row = len(self._ids)
            if len(query) != 1:
                self._issue_many(query, row, now)
                return
            sample = query[0]
            index = sample.index
            self._ids.append(sample.id)
            self._indices.append(index)
            library = self._library
            _write_issue(self._memory, HEADER_BYTES + row * _ROW_BYTES, self._queries, index, library.items[index], now)
            self._queries += 1
            self._counters[ISSUED] = row + 1
            self._target.submit(row, (library.samples[index],))
        except BaseException as error:
            self._abort(error)

    def _issue_many(self, query: list[Any], row: int, now: int) -> None:
        indices = [sample.index for sample in query]
        self._ids.fromlist([sample.id for sample in query])
        self._indices.fromlist(indices)
        rows = np.frombuffer(self._memory, ROW, len(query), HEADER_BYTES + row * _ROW_BYTES)
        # In Server, overdue queries of one sample each arrive together.
        queries = len(query) if self._trial.scenario == "Server" else 1
        rows["query"] = np.arange(self._queries, self._queries + queries)
        rows["index"] = self._indices[row:]
        rows["items"] = list(map(self._library.items.__getitem__, indices))
        rows["issued"] = now
        self._queries += queries
        self._counters[ISSUED] = row + len(query)
        self._target.submit(row, list(map(self._library.samples.__getitem__, indices)))
