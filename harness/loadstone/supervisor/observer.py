"""Follows one trial from outside: shows its progress, times the worker's CPU, and stops or cuts it."""

import time
from pathlib import Path

from loadstone.store.folder import disk_full_reason, is_full
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.watchdog import Stop, Watchdog
from loadstone.supervisor.worker_group import WorkerGroup
from loadstone.trial.records import Counters
from loadstone.trial.result import Reason
from loadstone.trial.spec import Trial

_SHORTEST_CPU_WINDOW = 0.5


class Observer:
    def __init__(
        self,
        workers: WorkerGroup,
        trial: Trial,
        early_stop: EarlyStop | None,
        watchdog: Watchdog,
        progress: Progress,
        folder: Path,
    ) -> None:
        self.cut = False
        self.cut_by: Reason | None = None
        self._group, self._trial, self._early_stop = workers, trial, early_stop
        self._watchdog, self._progress, self._folder = watchdog, progress, folder
        self._last = Counters(0, 0, 0)
        # The time and each worker's CPU seconds, at each look that found the trial moving.
        self._looks: list[tuple[float, list[float]]] = []

    def __call__(self) -> None:
        counters, now = self._group.counters(), time.monotonic()
        self._progress.advance(counters)
        self._watchdog.check(counters, now)
        self.check_disk()
        if counters != self._last:
            self._last = counters
            self._looks.append((now, [worker.cpu_seconds() for worker in self._group.workers]))
            del self._looks[1:-2]
        if self._early_stop and self._looks and not self.cut:
            self._consider_cutting(self._early_stop, counters, now - self._looks[0][0])

    def check_disk(self) -> None:
        # LoadGen ignores write errors, and would leave cut logs after a full-length run.
        if is_full(self._folder):
            raise Stop(disk_full_reason(self._folder))

    def worker_cores(self) -> float | None:
        """Give the busiest worker's use of the CPU, less the last look, which may have come after the trial."""
        if len(self._looks) < 3:
            return None
        (began, before), (ended, after) = self._looks[0], self._looks[-2]
        used = max(late - early for early, late in zip(before, after, strict=True))
        return used / (ended - began) if ended - began > _SHORTEST_CPU_WINDOW else None

    def _consider_cutting(self, early_stop: EarlyStop, counters: Counters, elapsed: float) -> None:
        bounds = self._trial.bounds
        slow = self._group.workers[0].count_slower(bounds) if bounds and early_stop.most_slow is not None else 0
        self.cut_by = early_stop.reason(self._trial, counters, slow, elapsed)
        if self.cut_by or (counters.failed and early_stop.on_failure):
            self.cut = True
            self._group.cut()
