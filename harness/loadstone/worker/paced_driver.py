"""Drives a target on a schedule of our own, or at a fixed concurrency."""

import gc
import threading
import time
from array import array
from collections import deque
from collections.abc import Sequence
from time import perf_counter_ns

import numpy as np

from loadstone.sdk.errors import explain
from loadstone.trial.fault import Fault, Status
from loadstone.trial.records import CUT, ENDED, FAILED, HEADER_BYTES, ISSUED, ORIGIN
from loadstone.trial.target import Answers
from loadstone.trial.token_rows import TokenRow
from loadstone.worker.recorder import END_OFFSET, OK, ROW_BYTES, Recorder, write_end, write_issue

_INDEX_CYCLE = 1 << 16
# The longest sleep between looks at whether the trial has been cut.
_NAP = 0.05
_POLL = 0.01


class PacedDriver(Recorder):
    def arm(self) -> None:
        """Do everything that takes time, so that several workers can then start together."""
        assert self._trial.pacing is not None
        self._pacing = pacing = self._trial.pacing
        self._library.load(range(self._trial.performance_samples))
        self._indices = self._draw(np.random.default_rng(pacing.seed), self._trial.performance_samples)
        self._indices[: len(pacing.indices)] = pacing.indices
        self._cycle = len(self._indices)
        # In a closed loop: the think time after each reply that has one, and when each thinking user is back.
        self._think_times: dict[int, int] = {}
        self._returns: deque[int] = deque()
        # A target that works on the caller's thread answers while this is held.
        self._issuing = threading.RLock()
        self._target.start(self)
        gc.freeze()

    def run(self, start: int) -> None:
        pacing = self._pacing
        self._counters[ORIGIN] = start
        self._end = start + pacing.seconds * 1e9
        if pacing.offsets is None:
            self._wait_until(start)
            self._replace(pacing.concurrency)
            while self._counters[ISSUED] and self._room():
                self._await_thinkers()
        else:
            self._follow((pacing.offsets + start).data)
        self._target.flush()
        self._drain()
        self._library.paced += self._counters[ISSUED]
        gc.unfreeze()

    def answered(self, answers: Answers) -> None:
        make_reply, memory, good = self._library.reply, self._memory, 0
        for row, outputs, node, sent, queue, feed, compute, batch in answers:
            try:
                make_reply(self._indices[row % self._cycle], outputs)
            except Exception as error:
                self.failed(row, Fault(Status.BAD_REPLY, explain(error), node), sent)
                continue
            write_end(
                memory, END_OFFSET + row * ROW_BYTES, OK, perf_counter_ns(), node, sent, queue, feed, compute, batch
            )
            good += 1
        if self._pacing.concurrency:
            self._replace(good - self._send_to_think(answers) if self._think_times else good)
        with self._counting:
            self._counters[ENDED] += good

    def generated(self, ticket: int, row: TokenRow, gaps: "array[int] | None", think_time: int) -> None:
        if think_time and self._pacing.concurrency:
            self._think_times[ticket] = think_time
        super().generated(ticket, row, gaps, think_time)

    def _draw(self, generator: np.random.Generator, samples: int) -> list[int]:
        if not self._trial.generation:
            drawn: list[int] = generator.integers(samples, size=_INDEX_CYCLE).tolist()
            return drawn
        # A prompt that is sent again is in the server's cache, so a file is used up first, over all of the trials.
        used = 0 if self._library.dataset.generated else self._library.paced
        order: list[int] = np.roll(generator.permutation(samples), -used).tolist()
        return order

    def _send_to_think(self, answers: Answers) -> int:
        """Count the answered users who now think, and so send nothing yet."""
        now = perf_counter_ns()
        returns = [now + self._think_times.pop(answer[0]) for answer in answers if answer[0] in self._think_times]
        self._returns += returns
        return len(returns)

    def _await_thinkers(self) -> None:
        wait = (self._returns[0] - perf_counter_ns()) / 1e9 if self._returns else _POLL
        if wait > 0:
            time.sleep(min(_POLL, wait))
        else:
            self._returns.popleft()
            self._replace(1)

    def _release(self, ticket: int) -> None:
        if self._pacing.concurrency:
            self._think_times.pop(ticket, None)
            self._replace(1)

    def _follow(self, due: Sequence[int]) -> None:
        """Issue all that is due together. Times are absolute, so a late wake-up delays nothing after it."""
        row = 0
        while row < len(due) and (now := self._wait_until(due[row])):
            stop = row + 1
            while stop < len(due) and due[stop] <= now and stop - row < 1024:
                stop += 1
            self._issue(row, stop, now)
            row = stop

    def _wait_until(self, moment: int) -> int | None:
        """Sleep until the moment. Gives the time, or None if the trial has been cut."""
        while not self._stopped():
            if (now := perf_counter_ns()) >= moment:
                return now
            # Even a busy wait must let go of the GIL, or no reply could be handled.
            time.sleep(0 if self._pacing.busy_wait else min(_NAP, (moment - now) / 1e9))
        return None

    def _stopped(self) -> bool:
        return bool(self._counters[CUT] or (self._pacing.stop_on_error and self._counters[FAILED]))

    def _room(self) -> int:
        if self._stopped() or perf_counter_ns() >= self._end:
            return 0
        return self._pacing.requests - self._counters[ISSUED]

    def _replace(self, ended: int) -> None:
        with self._issuing:
            if count := min(ended, self._room()):
                row = self._counters[ISSUED]
                self._issue(row, row + count, perf_counter_ns())

    def _issue(self, first: int, stop: int, now: int) -> None:
        library, samples = self._library, []
        for row in range(first, stop):
            index = self._indices[row % self._cycle]
            write_issue(self._memory, HEADER_BYTES + row * ROW_BYTES, row, index, library.items[index], now)
            samples.append(library.samples[index])
        self._counters[ISSUED] = stop
        self._target.submit(first, samples)
