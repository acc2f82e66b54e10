"""Runs trials in the worker, and makes sure that each leaves a result however it ends."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from loadstone.config.schema import Config
from loadstone.errors import LoadstoneError, RunError
from loadstone.results.folder import ResultFolder, disk_full_reason, is_full
from loadstone.results.loadgen_logs import read_detail_log
from loadstone.results.records import Columns, Counters
from loadstone.results.result import Reason, Result
from loadstone.results.verdict import Evidence, Expectations, judge, unfinished_result
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.watchdog import FAILURE_GRACE, Stop, Watchdog
from loadstone.supervisor.worker_process import WorkerProcess
from loadstone.target import Status
from loadstone.trial import Trial
from loadstone.worker.messages import Load, Prepare, Request, RunTrial, Score, Workload

_INTERRUPTED = Reason(code="interrupted", message="The run was interrupted.", fix="Run it again to the end.")


@dataclass(frozen=True)
class Job:
    """A trial, with what the supervisor needs to watch, judge and file it."""

    trial: Trial
    expectations: Expectations = field(default_factory=Expectations)
    seconds: float | None = None
    max_duration: float | None = None

    @property
    def title(self) -> str:
        return f"{self.trial.scenario} {self.expectations.purpose or self.trial.mode}"


@dataclass(frozen=True)
class Outcome:
    result: Result
    records: Columns


@dataclass
class Halt(Exception):  # noqa: N818
    """No further trial makes sense. `error` is what the procedure should raise once it has filed its results."""

    result: Result
    error: BaseException | None


class Runner:
    def __init__(self, config: Config, progress: Progress) -> None:
        self._config = config
        # A request's own timeout must come first, because only that can name the node.
        patience = config.nodes.timeout + 2 * FAILURE_GRACE if config.nodes.used else 0
        self._limits = config.watchdog.model_copy(update={"no_progress": max(config.watchdog.no_progress, patience)})
        self._progress = progress
        self._worker = WorkerProcess(progress.note)
        self._fingerprints: dict[str, str | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()

    def prepare(self) -> Workload:
        workload: Workload = self._set_up(Prepare(self._config), "The run could not be prepared")
        for warning in self._worker.warnings:
            self._progress.warn(warning)
        return workload

    def load(self) -> None:
        self._fingerprints = self._set_up(Load(), "The model could not be loaded")

    def run(self, job: Job, results: ResultFolder, folder: Path) -> Outcome:
        """Raises Halt if the trial was stopped or any sample failed."""
        evidence = Evidence(job.trial, job.expectations, self._fingerprints)
        error: BaseException | None = None
        unfinished = Status.ABANDONED
        self._progress.begin(job.title, job.seconds)
        try:
            self._worker.records.reset(job.trial.scheduled_samples())
            # If we are killed, this is what remains.
            results.write_result(folder, unfinished_result(job.trial, job.expectations.purpose))
            self._run_to_end(job, folder, evidence)
        except Stop as stop:
            evidence.status, evidence.stopped_by, unfinished = "interrupted", stop.reason, stop.unfinished
            error = RunError(str(stop.reason)) if stop.reason else None
        except KeyboardInterrupt as interrupt:
            evidence.status, evidence.stopped_by, error = "interrupted", _INTERRUPTED, interrupt
        except (LoadstoneError, OSError) as fault:
            evidence.status = "crashed"
            evidence.stopped_by = disk_full_reason(folder) if is_full(folder) else _crashed(fault)
            kind = type(fault) if isinstance(fault, LoadstoneError) else RunError
            error = kind(str(evidence.stopped_by))
        finally:
            self._progress.end()
        if evidence.status != "complete":
            self._stop_worker(evidence, folder)
        records = self._worker.records.columns(unfinished)
        result = results.file_trial(folder, judge(evidence, records), records)
        if not error and any(reason.code == "disk_full" for reason in result.reasons):
            error = RunError(str(result.reasons[0]))
        if error or evidence.failures:
            raise Halt(result, error)
        return Outcome(result, records)

    def _run_to_end(self, job: Job, folder: Path, evidence: Evidence) -> None:
        watchdog = Watchdog(self._limits, time.monotonic(), job.trial.scenario, job.max_duration)

        def check_disk() -> None:
            # LoadGen ignores write errors, and would leave cut logs after a full-length run.
            if is_full(folder):
                raise Stop(disk_full_reason(folder))

        def watch() -> None:
            counters = self._worker.records.counters()
            self._progress.advance(counters)
            watchdog.check(counters, time.monotonic())
            check_disk()

        try:
            self._worker.ask(RunTrial(job.trial, folder), watch)
        finally:
            evidence.failures, evidence.warnings = self._worker.failures, list(self._worker.warnings)
        check_disk()
        evidence.log = read_detail_log(folder)
        if job.trial.mode == "accuracy" and not evidence.failures:
            evidence.accuracy = self._worker.ask(Score(folder), self._setup_watch())
            # The scorer's warnings are about this result alone.
            evidence.warnings, self._worker.warnings = self._worker.warnings, evidence.warnings

    def _stop_worker(self, evidence: Evidence, folder: Path) -> None:
        reason = evidence.stopped_by
        stacks = self._worker.stacks() if reason and reason.code in ("no_progress", "crashed") else ""
        self._worker.kill()
        if stacks:
            with suppress(OSError):
                (folder / "stacks.txt").write_text(stacks, "utf-8")
                self._progress.note(f"{folder / 'stacks.txt'} shows where each thread was.")

    def _set_up(self, request: Request, failure: str) -> Any:
        try:
            return self._worker.ask(request, self._setup_watch())
        except Stop as stop:
            raise RunError(f"{failure}. {stop.reason}") from None
        except RunError as error:
            raise RunError(f"{failure}: {error}") from None

    def _setup_watch(self) -> Callable[[], None]:
        watchdog = Watchdog(self._limits, time.monotonic())
        return lambda: watchdog.check(Counters(0, 0, 0), time.monotonic())


def _crashed(fault: Exception) -> Reason:
    out_of_memory = "SIGKILL" in str(fault)
    return Reason(
        code="crashed",
        message=f"The trial broke off: {str(fault).rstrip('.')}.",
        fix="That signal often means that memory ran out; try a smaller engine.max_batch."
        if out_of_memory
        else "Mend that fault, then run again.",
    )
