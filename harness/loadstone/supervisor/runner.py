"""Runs trials in the worker, and makes sure that each leaves a result however it ends."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from loadstone.analysis.server_metrics import preemption_warnings
from loadstone.analysis.server_times import drop_impossible_times
from loadstone.analysis.verdict import Evidence, Expectations, judge, unfinished_result
from loadstone.config.network import Nodes
from loadstone.config.schema import Watchdog as Limits
from loadstone.dispatch.windows import fitted_to_concurrency, fitted_to_rate, open_to_streams
from loadstone.machine.nvml import gpus_used_by
from loadstone.machine.other_work import OtherWork, remote_warnings
from loadstone.machine.sampler import Sampler
from loadstone.sdk.errors import LoadstoneError, RunError
from loadstone.store.folder import ResultFolder, disk_full_reason, is_full
from loadstone.supervisor.early_stop import EarlyStop, hopeless
from loadstone.supervisor.managed.server import ServerProcess
from loadstone.supervisor.metrics_reader import MetricsReader
from loadstone.supervisor.observer import Observer
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.watchdog import FAILURE_GRACE, Stop, Watchdog
from loadstone.supervisor.worker_group import Worker, WorkerGroup
from loadstone.supervisor.worker_process import WorkerKilledError
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.dispatch_settings import DispatchSettings, NodeSettings
from loadstone.trial.fault import Status
from loadstone.trial.loadgen_logs import DetailLog, read_detail_log
from loadstone.trial.messages import Load, Prepare, Ran, ScoreAccuracy, SizeWindows, WorkerRequest, Workload
from loadstone.trial.records import Columns, Counters
from loadstone.trial.result import Reason, Result, Telemetry
from loadstone.trial.spec import Trial

_Value = TypeVar("_Value")

# Requests fail a moment before the server that has crashed is seen to end.
_DYING_SECONDS = 0.5
_INTERRUPTED = Reason(code="interrupted", message="The run was interrupted.", fix="Run it again to the end.")


@dataclass(frozen=True)
class Job:
    """Holds a trial, with what the supervisor needs to watch, judge and file it."""

    trial: Trial
    expectations: Expectations = field(default_factory=Expectations)
    seconds: float | None = None
    max_duration: float | None = None
    # With one, failed samples leave the worker fit for the next trial.
    early_stop: EarlyStop | None = None

    @property
    def title(self) -> str:
        return f"{self.trial.scenario} {self.expectations.purpose or self.trial.mode}"


@dataclass(frozen=True)
class Outcome:
    result: Result
    records: Columns
    folder: Path
    log: DetailLog | None


@dataclass
class Halt(Exception):  # noqa: N818
    """Says that no further trial makes sense. The procedure raises `error` once it has filed its results."""

    result: Result
    folder: Path | None
    error: BaseException | None
    # Not one sample was answered, even before timing.
    untimed: bool = False


@dataclass(frozen=True)
class Supervision:
    """Says how trials are watched."""

    limits: Limits
    telemetry: bool
    nodes: Nodes
    # Of one request, or None in process.
    request_timeout: float | None


class Runner:
    def __init__(
        self,
        supervision: Supervision,
        workers: Sequence[Worker],
        progress: Progress,
        server: ServerProcess | None = None,
    ) -> None:
        self._supervision = supervision
        self._server = server
        self._metrics = MetricsReader(supervision.nodes)
        self._limits = limits = supervision.limits
        if supervision.request_timeout is not None:
            # A request's own timeout must come first, because only that can name the node.
            patience = supervision.request_timeout + 2 * FAILURE_GRACE
            self._limits = limits.model_copy(update={"no_progress": max(limits.no_progress, patience)})
        self._progress = progress
        self._group = WorkerGroup(workers, progress.note)
        self._sampler: Sampler | None = None
        self._other_work: OtherWork | None = None
        self._slowest_warm_up = 0.0
        self.fingerprints: dict[str, str | None] = {}
        # The requests that nodes have been sent before or between timed trials.
        self.untimed_requests = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._sampler:
            self._sampler.close()

    def prepare(self, request: Prepare) -> Workload:
        workload = self.ask(request, "The run could not be prepared")
        for warning in self._group.warnings:
            self._progress.warn(warning)
        if self._supervision.telemetry:
            self._start_telemetry(workload)
        self.untimed_requests += workload.checks_sent * len(self._group.workers)
        return workload

    def _start_telemetry(self, workload: Workload) -> None:
        if server := self._server:
            # Its work could then be neither measured nor told from any other.
            if not server.holds_port:
                return
            # It has answered a sample by now, so even a server that loads on demand is on its GPUs.
            gpus = gpus_used_by({process.pid for process in server.tree.processes()})
            self._sampler = Sampler(server.tree.usage, gpus)
        elif not workload.dispatch:
            self._sampler = Sampler(self._group.workers[0].pid, workload.gpus)
        self._other_work = OtherWork(self._supervision.nodes.urls)

    def size_windows(self, workload: Workload) -> Workload:
        """Find each node's window. This loads it to its limit, so it is only for commands that do so anyway."""
        sized = self.ask(SizeWindows(), "The nodes could not be sized", first_only=True)
        self.untimed_requests += sized.requests
        return replace(workload, dispatch=sized.dispatch)

    def load(self) -> None:
        self.fingerprints = self.ask(Load(), "The model could not be loaded")
        if self._server:
            # So that a run is never taken up in place of one on a server with other flags.
            self.fingerprints["server"] = self._server.fingerprint

    def score(self, folder: Path) -> dict[str, float]:
        """Score the accuracy log in any folder."""
        known = list(self._group.warnings)
        scores = self.ask(ScoreAccuracy(folder), "The replies could not be scored")
        self._group.warnings = known
        return scores

    def run(self, job: Job, results: ResultFolder, folder: Path) -> Outcome:
        """Run a trial and file it. Raises Halt if it was stopped, or if a sample failed and it has no early stop."""
        job = replace(job, trial=self._with_windows(job.trial))
        evidence = Evidence(job.trial, job.expectations, self.fingerprints)
        error: BaseException | None = None
        unfinished, stopped = Status.ABANDONED, True
        self._progress.begin(job.title, job.seconds)
        try:
            self._group.reset(job.trial)
            # If we are killed, this is what remains.
            results.write_result(folder, unfinished_result(job.trial, job.expectations.purpose))
            self._run_to_end(job, folder, evidence)
            stopped = False
        except Stop as stop:
            evidence.status, evidence.stopped_by, unfinished = "interrupted", stop.reason, stop.unfinished
            error = RunError(str(stop.reason)) if stop.reason else None
        except KeyboardInterrupt as interrupt:
            evidence.status, evidence.stopped_by, error = "interrupted", _INTERRUPTED, interrupt
        except (LoadstoneError, OSError) as crash:
            evidence.status = "crashed"
            evidence.stopped_by = disk_full_reason(folder) if is_full(folder) else _crashed(crash)
            kind = type(crash) if isinstance(crash, LoadstoneError) else RunError
            error = kind(str(evidence.stopped_by))
        finally:
            self._progress.end()
        if stopped:
            self._stop_workers(evidence, folder)
        result = None
        try:
            with uninterrupted():
                records = self._group.columns(unfinished)
                evidence.managed_server = self._server.summary() if self._server else None
                evidence.warnings += drop_impossible_times(records)
                result = results.file_trial(folder, judge(evidence, records), records)
        except KeyboardInterrupt as interrupt:
            # A result that was just filed still goes into the summary.
            if result is None or result.purpose:
                raise
            error = interrupt
        self._note_untimed(job, records)
        if not error and any(reason.code == "disk_full" for reason in result.reasons):
            error = RunError(str(result.reasons[0]))
        if error or (evidence.failures and not job.early_stop):
            raise Halt(result, folder, error, result.purpose == "warm-up" and not (result.counts and result.counts.ok))
        return Outcome(result, records, folder, evidence.log)

    def _with_windows(self, trial: Trial) -> Trial:
        """Fit each `auto` window to the trial's load. Offline keeps the sized ones."""
        target, concurrency, qps = trial.target, trial.concurrency, trial.highest_qps
        if not isinstance(target, DispatchSettings):
            return trial
        if concurrency:
            target = replace(target, one_at_a_time=concurrency == 1)
            return replace(trial, target=target.with_nodes(lambda node: fitted_to_concurrency(node, concurrency)))
        if not qps or (trial.scenario.all_at_once and not trial.pacing):
            return trial

        def fit(node: NodeSettings) -> NodeSettings:
            # The one request that checked the node may have been a quick one.
            round_trip = max(node.round_trip, self._slowest_warm_up)
            fitted = open_to_streams if trial.generation and trial.generation.stream else fitted_to_rate
            return fitted(replace(node, round_trip=round_trip), qps / len(target.nodes))

        return replace(trial, target=target.with_nodes(fit))

    def _note_untimed(self, job: Job, records: Columns) -> None:
        target, purpose = job.trial.target, job.expectations.purpose
        if isinstance(target, DispatchSettings) and purpose in ("warm-up", "calibration", "probe"):
            self.untimed_requests += len(records["status"])
            if purpose == "warm-up" and not target.may_saturate:
                round_trips = (records["done"] - records["sent"])[records["status"] == Status.OK]
                self._slowest_warm_up = max(self._slowest_warm_up, round_trips.max(initial=0) / 1e9)

    def _run_to_end(self, job: Job, folder: Path, evidence: Evidence) -> None:
        workers, trial = self._group, job.trial
        watchdog = Watchdog(
            self._limits, time.monotonic(), trial.scenario.name, job.max_duration, tolerant=bool(job.early_stop)
        )
        observer = Observer(workers, trial, job.early_stop, watchdog, self._progress, folder)
        timed = trial.mode == "performance" and job.expectations.purpose != "warm-up"
        other_work = self._other_work if timed else None

        def watch() -> None:
            self._check_server()
            observer()

        with self._metrics.following(self._nodes_with_metrics(trial) if timed else ()) as metrics:
            if other_work:
                other_work.start()
            try:
                ran = workers.run(folder, watch)
            finally:
                evidence.failures, evidence.warnings = workers.failures, list(workers.warnings)
                evidence.worker_cores = observer.worker_cores()
            evidence.server_metrics = metrics.finish(*self._window_here(ran))
        evidence.warnings += preemption_warnings(evidence.server_metrics)
        if evidence.failures:
            self._check_server(_DYING_SECONDS)
        observer.check_disk()
        evidence.server_totals, evidence.workers = ran.server_totals, workers.clocks
        evidence.chunk_gaps = ran.chunk_gaps
        evidence.telemetry = self._telemetry(trial, ran)
        if other_work:
            evidence.warnings += other_work.warnings() + remote_warnings(ran.node_telemetry)
        log = None if trial.pacing else read_detail_log(folder)
        if observer.cut:
            evidence.status, evidence.stopped_by = "interrupted", observer.cut_by
        elif log and any("Too many outstanding" in error for error in log.errors):
            evidence.status = "interrupted"
            evidence.stopped_by = hopeless(trial, f"{trial.max_outstanding:,} queries were waiting")
        else:
            evidence.log = log
        if trial.mode == "accuracy" and not evidence.failures:
            evidence.accuracy = workers.ask(ScoreAccuracy(folder, keep_sample_scores=True), self._setup_watch())
            # The scorer's warnings are about this result alone.
            evidence.warnings, workers.warnings = workers.warnings, evidence.warnings

    def _nodes_with_metrics(self, trial: Trial) -> Sequence[NodeSettings]:
        if self._supervision.telemetry and trial.generation and isinstance(trial.target, DispatchSettings):
            return trial.target.nodes
        return ()

    def _window_here(self, ran: Ran) -> tuple[int, int]:
        """Give the timed window on our clock. A worker elsewhere has its own, but has only just ended."""
        behind = time.perf_counter_ns() - ran.ended if self._group.clocks else 0
        return ran.began + behind, ran.ended + behind

    def _telemetry(self, trial: Trial, ran: Ran) -> list[Telemetry]:
        if self._sampler is None:
            return ran.node_telemetry
        node = trial.target.nodes[0].name if isinstance(trial.target, DispatchSettings) else None
        return [self._sampler.summary(ran.began, ran.ended).model_copy(update={"node": node})]

    def _check_server(self, patience: float = 0) -> None:
        if self._server and (reason := self._server.ended(patience)):
            raise Stop(reason)

    def _stop_workers(self, evidence: Evidence, folder: Path) -> None:
        reason, workers = evidence.stopped_by, self._group.workers
        stacks = (
            "".join(worker.stacks() for worker in workers)
            if reason and reason.code in ("no_progress", "crashed")
            else ""
        )
        for worker in workers:
            worker.kill()
        if stacks:
            with suppress(OSError):
                (folder / "stacks.txt").write_text(stacks, "utf-8")
                self._progress.note(f"{folder / 'stacks.txt'} shows where each thread was.")

    def ask(self, request: WorkerRequest[_Value], failure: str, *, first_only: bool = False) -> _Value:
        """Ask the workers for anything untimed. `failure` starts any error's message."""
        watchdog = self._setup_watch()

        def watch() -> None:
            self._check_server()
            watchdog()

        try:
            return (self._group.ask_first if first_only else self._group.ask)(request, watch)
        except Stop as stop:
            raise RunError(f"{failure}. {stop.reason}") from None
        except RunError as error:
            if self._server and (reason := self._server.ended(_DYING_SECONDS)):
                raise RunError(f"{failure}. {reason}") from None
            raise RunError(f"{failure}: {error}") from None

    def _setup_watch(self) -> Callable[[], None]:
        watchdog = Watchdog(self._limits, time.monotonic())
        return lambda: watchdog.check(Counters(0, 0, 0), time.monotonic())


def _crashed(crash: Exception) -> Reason:
    return Reason(
        code="crashed",
        message=f"The trial broke off: {str(crash).rstrip('.')}.",
        fix="That signal often means that memory ran out; try a smaller engine.max_batch."
        if isinstance(crash, WorkerKilledError)
        else "Mend that fault, then run again.",
    )
