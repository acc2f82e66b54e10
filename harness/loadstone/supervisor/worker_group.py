"""Handles one or more workers as one."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from loadstone.sdk.bound import Bound
from loadstone.trial.fault import UNKNOWN, Fault, Status
from loadstone.trial.messages import Arm, Done, Go, Note, Ran, RunTrial, WorkerRequest
from loadstone.trial.records import Columns, Counters
from loadstone.trial.result import WorkerClock
from loadstone.trial.spec import Trial

_Value = TypeVar("_Value")

_POLL_SECONDS = 0.2
# Long enough for every worker to hear of the start before it comes.
_LEAD_SECONDS = 0.05


class Worker(Protocol):
    """Reaches a worker process and its records, on this machine or another."""

    name: str
    pid: int

    def send(self, request: WorkerRequest[Any]) -> None: ...
    def receive(self, seconds: float) -> Done | Note | Fault | None: ...
    def reset(self, rows: int) -> None: ...
    def counters(self) -> Counters: ...
    def count_slower(self, bounds: Sequence[Bound]) -> int: ...
    def cut(self) -> None: ...
    def columns(self, unfinished: Status) -> Columns: ...
    def cpu_seconds(self) -> float: ...
    def stacks(self) -> str: ...
    def kill(self) -> None: ...

    def clock_offset(self) -> tuple[int, int]:
        """Say how far its clock is ahead of ours, and by how much that may be wrong, in nanoseconds."""


class WorkerGroup:
    def __init__(self, workers: Sequence[Worker], on_note: Callable[[str], None]) -> None:
        self.workers = workers
        self.failures: list[Fault] = []
        self.warnings: list[str] = []
        self.clocks: list[WorkerClock] = []
        self._on_note = on_note
        self._shares: list[Trial] = []

    def ask(self, request: WorkerRequest[_Value], watch: Callable[[], None]) -> _Value:
        """Ask all, and give the first's answer. `watch` is called a few times a second, and raises to give up."""
        # One at a time, since setting up may probe the nodes.
        answers = [self._ask_each({worker: request}, watch)[worker] for worker in self.workers]
        return answers[0]

    def ask_first(self, request: WorkerRequest[_Value], watch: Callable[[], None]) -> _Value:
        return self._ask_each({self.workers[0]: request}, watch)[self.workers[0]]

    def reset(self, trial: Trial) -> None:
        self.failures = []
        trial = replace(trial, salt=secrets.randbits(64))
        self._shares = [trial.share(number, len(self.workers)) for number in range(len(self.workers))]
        for worker, share in zip(self.workers, self._shares, strict=True):
            worker.reset(share.scheduled_samples())

    def run(self, folder: Path, watch: Callable[[], None]) -> Ran:
        """Run the trial, and give the report of the worker that ended last."""
        shares = dict(zip(self.workers, self._shares, strict=True))
        if self._shares[0].pacing is None:
            return self.ask(RunTrial(self._shares[0], folder), watch)
        self._ask_each({worker: Arm(share) for worker, share in shares.items()}, watch)
        ahead = {worker: worker.clock_offset() for worker in shares}
        self.clocks = [
            WorkerClock(name=worker.name, clock_offset_ms=offset / 1e6, uncertainty_ms=doubt / 1e6)
            for worker, (offset, doubt) in ahead.items()
            if doubt
        ]
        start = time.perf_counter_ns() + round(_LEAD_SECONDS * len(shares) * 1e9)
        answers = self._ask_each({worker: Go(start + ahead[worker][0], folder) for worker in shares}, watch)
        last = answers.popitem()[1]
        for other in answers.values():
            if last.chunk_gaps and other.chunk_gaps:
                last.chunk_gaps.merge(other.chunk_gaps)
        return last

    def counters(self) -> Counters:
        return Counters(*map(sum, zip(*(astuple(worker.counters()) for worker in self.workers), strict=True)))

    def cut(self) -> None:
        for worker in self.workers:
            worker.cut()

    def columns(self, unfinished: Status) -> Columns:
        """Pool the workers' records, in the order in which they were due."""
        parts = [worker.columns(unfinished) for worker in self.workers]
        for part, share in zip(parts, self._shares, strict=True):
            if share.pacing:
                offsets = share.pacing.offsets
                part["scheduled"] = part["issued"].copy() if offsets is None else offsets[: len(part["issued"])]
        if len(parts) == 1:
            return parts[0]
        for number, part in enumerate(parts):
            if (own := part.get("conversation")) is not None:
                part["conversation"] = np.where(own == UNKNOWN, own, own * len(parts) + number)
        # A worker that was stopped before it was armed has no rows, and no columns of tokens.
        parts = [part for part in parts if len(part["issued"])] or parts[:1]
        order = np.argsort(np.concatenate([part["scheduled"] for part in parts]), kind="stable")
        pooled = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        return pooled | {"query": np.arange(len(order), dtype=np.int32)}

    def _ask_each(
        self, requests: Mapping[Worker, WorkerRequest[_Value]], watch: Callable[[], None]
    ) -> dict[Worker, _Value]:
        answers: dict[Worker, _Value] = {}
        for worker, request in requests.items():
            worker.send(request)
        while waiting := [worker for worker in requests if worker not in answers]:
            for worker in waiting:
                match worker.receive(_POLL_SECONDS / len(waiting)):
                    case Done(value):
                        answers[worker] = value
                    case Note(text, warning=True) if text not in self.warnings:
                        self.warnings.append(text)
                    case Note(text, warning=False) if worker is self.workers[0]:
                        self._on_note(text)
                    case Fault() as failure if all(failure.kind != known.kind for known in self.failures):
                        self.failures.append(failure)
            if len(answers) < len(requests):
                watch()
        return answers
