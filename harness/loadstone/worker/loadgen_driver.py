"""Drives a target from LoadGen. No other module imports LoadGen."""

import ctypes
import gc
import itertools
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NoReturn

import mlperf_loadgen as loadgen
import numpy as np

from loadstone.rules.audits import AUDIT_SETTINGS
from loadstone.sdk.errors import explain
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.loadgen_settings import loadgen_mode, loadgen_settings, times_tokens
from loadstone.trial.records import CUT, END_BYTES, END_OF_ROW, ENDED, HEADER_BYTES, ISSUED, ROW
from loadstone.trial.spec import TOKEN_COUNT
from loadstone.trial.target import Answers, WholeBatch
from loadstone.trial.token_rows import TokenRow
from loadstone.worker.recorder import END_OFFSET, OK, ROW_BYTES, Recorder, write_end, write_issue

_Response = loadgen.QuerySampleResponse
_complete = loadgen.QuerySamplesComplete
_id_of, _index_of = loadgen.QuerySample.id.fget, loadgen.QuerySample.index.fget
# LoadGen wants a reply's address. Adding this to id() is thirty times faster than asking ctypes each time.
_PROBE = b"reply"
_BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_PROBE), ctypes.c_void_p).value or 0) - id(_PROBE)
# LoadGen divides by one less than a sample's tokens. The records keep the true count.
_FEWEST_TOKENS = 2
# NumPy takes longer to start on fewer samples than Python takes to go through them.
_WORTH_TAKING_WHOLE = 16


class LoadGenDriver(Recorder):
    def run(self, name: str, folder: Path, abort: Callable[[BaseException], NoReturn]) -> None:
        """Run the trial. `abort` must end the process, since an exception that reaches LoadGen crashes it."""
        self._abort = abort
        self._ids = array("Q")
        self._indices = array("i")
        self._queries = 0
        self._withheld: list[Any] = []
        trial = self._trial
        self._times_tokens, self._counts_tokens = times_tokens(trial), trial.counts_tokens
        self._takes_whole_batches = self._library.replies_with_raw_outputs() and not self._counts_tokens
        # For each sample whose first token LoadGen has heard of, the tokens to tell it of at the end.
        self._token_counts: dict[int, int] = {}
        settings = loadgen.TestSettings()
        settings.scenario = getattr(loadgen.TestScenario, trial.scenario.name)
        settings.mode = getattr(loadgen.TestMode, loadgen_mode(trial))
        for key, value in loadgen_settings(trial).items():
            setattr(settings, key, value)
        logs = loadgen.LogSettings()
        logs.enable_trace = False
        logs.log_output.outdir = str(folder)
        # LoadGen writes the name into its JSON log unescaped.
        safe_name = "".join(letter if letter.isprintable() and letter not in '"\\' else "_" for letter in name)

        self._target.start(self)
        sut = loadgen.ConstructQDL(self._issue, self._flush, lambda: safe_name)
        qsl = loadgen.ConstructQSL(trial.total_samples, trial.performance_samples, self._load, lambda indices: None)
        loadgen.StartTestWithLogSettings(sut, qsl, settings, logs, _audit_file(trial.audit, folder))
        loadgen.DestroyQSL(qsl)
        loadgen.DestroyQDL(sut)
        gc.unfreeze()
        # The last rows are written just after LoadGen hears of them.
        self._drain()

    def answered(self, answers: Answers) -> None:
        if type(answers) is WholeBatch and self._can_take_whole(answers):
            self._take_whole(answers)
            return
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
                self.failed(row, Fault(Status.BAD_REPLY, explain(error), answer[2]), answer[3])
                continue
            good.append((answer, reply))
            responses.append(_Response(ids[row], id(reply) + _BYTES_OFFSET, len(reply)))
        if self._times_tokens:
            for response, (answer, _) in zip(responses, good, strict=True):
                response.n_tokens = self._token_counts.pop(answer[0])
        elif self._counts_tokens:
            for response, (answer, _) in zip(responses, good, strict=True):
                response.n_tokens = max(_FEWEST_TOKENS, int(answer[1][TOKEN_COUNT].sum()))
        done = perf_counter_ns()
        _complete(responses)
        memory = self._memory
        for (row, _, node, sent, queue, feed, compute, batch), _ in good:
            write_end(memory, END_OFFSET + row * ROW_BYTES, OK, done, node, sent, queue, feed, compute, batch)
        with self._counting:
            self._counters[ENDED] += len(good)

    def began(self, ticket: int, ids: Sequence[int]) -> None:
        if self._times_tokens:
            first = np.array(ids, "<i4").tobytes()
            self._first_tokens([_Response(self._ids[ticket], id(first) + _BYTES_OFFSET, len(first))])
            self._token_counts[ticket] = _FEWEST_TOKENS
        super().began(ticket, ids)

    def generated(self, ticket: int, row: TokenRow, gaps: "array[int] | None", think_time: int) -> None:
        if ticket in self._token_counts:
            self._token_counts[ticket] = max(_FEWEST_TOKENS, row.tokens_out - row.tokens_unseen)
        super().generated(ticket, row, gaps, think_time)

    def _can_take_whole(self, batch: WholeBatch) -> bool:
        numbers_only = not any(array.dtype.hasobject for array in batch.outputs.values())
        return self._takes_whole_batches and numbers_only and len(batch) >= _WORTH_TAKING_WHOLE

    def _take_whole(self, batch: WholeBatch) -> None:
        """Do as `answered` does, with no Python for each sample."""
        count = len(batch)
        parts = [np.frombuffer(array.tobytes(), np.uint8).reshape(count, -1) for array in batch.outputs.values()]
        replies = np.ascontiguousarray(np.concatenate(parts, axis=1))
        size = replies.shape[1]
        addresses = itertools.count(replies.ctypes.data, size)
        responses = list(map(_Response, map(self._ids.__getitem__, batch.tickets), addresses, itertools.repeat(size)))
        done = perf_counter_ns()
        _complete(responses)
        ends = np.array((OK, done, UNKNOWN, UNKNOWN, 0, batch.feed, batch.compute, count), END_OF_ROW).repeat(count)
        ends["queue"] = batch.started - np.fromiter(batch.arrived, np.int64)
        # As bytes, since NumPy would copy them field by field.
        rows = np.ndarray((self._counters[ISSUED], ROW_BYTES), np.uint8, self._memory, HEADER_BYTES)
        rows[np.fromiter(batch.tickets, np.intp), END_BYTES] = ends.view(np.uint8).reshape(count, -1)
        with self._counting:
            self._counters[ENDED] += count

    def _release(self, ticket: int) -> None:
        self._end_unanswered([self._ids[ticket]], began=bool(self._token_counts.pop(ticket, 0)))

    def _flush(self) -> None:
        self._target.flush()
        self._end_unanswered([sample.id for sample in self._withheld], began=False)

    def _end_unanswered(self, ids: list[int], *, began: bool) -> None:
        tokens = _FEWEST_TOKENS if self._times_tokens or self._counts_tokens else 0
        responses = [_Response(number, 0, 0, tokens) for number in ids]
        # LoadGen may crash over a sample that ends without a first token.
        if self._times_tokens and responses and not began:
            self._first_tokens(responses)
        _complete(responses)

    def _first_tokens(self, responses: list[Any]) -> None:
        # Offline counts tokens, and does not time them.
        if not self._trial.scenario.all_at_once:
            loadgen.FirstTokenComplete(responses)

    def _load(self, indices: list[int]) -> None:
        try:
            self._library.load(indices)
        except BaseException as error:
            self._abort(error)
        # A full collection over a framework's objects would pause the timed window for 100 ms or more.
        gc.freeze()

    def _issue(self, query: list[Any]) -> None:
        now = perf_counter_ns()
        if self._counters[CUT]:
            # A test cannot be aborted, but with these left open it soon passes its limit on outstanding queries.
            self._withheld += query
            return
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
            write_issue(self._memory, HEADER_BYTES + row * ROW_BYTES, self._queries, index, library.items[index], now)
            self._queries += 1
            self._counters[ISSUED] = row + 1
            self._target.submit(row, (library.samples[index],))
        except BaseException as error:
            self._abort(error)

    def _issue_many(self, query: list[Any], row: int, now: int) -> None:
        indices = list(map(_index_of, query))
        self._ids.fromlist(list(map(_id_of, query)))
        self._indices.fromlist(indices)
        rows = np.frombuffer(self._memory, ROW, len(query), HEADER_BYTES + row * ROW_BYTES)
        # In Server, overdue queries of one sample each arrive together.
        queries = len(query) if self._trial.scenario.chosen_load else 1
        rows["query"] = np.arange(self._queries, self._queries + queries)
        rows["index"] = self._indices[row:]
        rows["items"] = list(map(self._library.items.__getitem__, indices))
        rows["issued"] = now
        self._queries += queries
        self._counters[ISSUED] = row + len(query)
        samples = list(map(self._library.samples.__getitem__, indices))
        if self._trial.scenario.all_at_once:
            # Otherwise each later collection would walk these long lists.
            gc.freeze()
        self._target.submit(row, samples)


def _audit_file(test: str | None, folder: Path) -> str:
    if test is None:
        # The empty name keeps LoadGen from obeying an audit.config in the working folder.
        return ""
    lines = [f"*.*.{key} = {value}\n" for key, value in {"mode": 2, **AUDIT_SETTINGS[test]}.items()]
    (folder / "audit.config").write_text("".join(lines))
    return str(folder / "audit.config")
