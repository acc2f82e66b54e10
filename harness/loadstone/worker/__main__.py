"""Runs the worker process, which answers the supervisor's requests one at a time."""

import faulthandler
import logging
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter_ns
from typing import Any, NoReturn, TypeVar

from loadstone.dispatch.redaction import SECRETS
from loadstone.engine.host import Host
from loadstone.profiling.capture import capture
from loadstone.sdk.errors import InputError, RunError, explain
from loadstone.toolkit.processes import follow_parent
from loadstone.trial.messages import (
    Arm,
    Done,
    Go,
    Load,
    Note,
    Prepare,
    Ran,
    Refused,
    RunTrial,
    ScoreAccuracy,
    ServerTotals,
    SizeWindows,
    Standalone,
    Survey,
    WorkerRequest,
)
from loadstone.trial.sample_scores import write_sample_scores
from loadstone.trial.spec import Trial
from loadstone.trial.target import SWITCH_INTERVAL
from loadstone.trial.timings import SurveyTimes
from loadstone.worker import probes
from loadstone.worker.language_system import LanguageSystem
from loadstone.worker.loadgen_driver import LoadGenDriver
from loadstone.worker.local_language_system import LocalLanguageSystem
from loadstone.worker.local_system import LocalSystem
from loadstone.worker.paced_driver import PacedDriver
from loadstone.worker.recorder import Recorder
from loadstone.worker.remote_system import RemoteSystem
from loadstone.worker.system import System

_Driver = TypeVar("_Driver", bound=Recorder)


class Worker(logging.Handler):
    def __init__(self, connection: Connection, records: int) -> None:
        super().__init__()
        self._connection = connection
        self._records = records
        self._sending = threading.Lock()

    def serve(self) -> NoReturn:
        try:
            while True:
                self._send(Done(self._answer(self._connection.recv())))
        except BaseException as error:
            self.abort(error)

    def abort(self, error: BaseException | None) -> NoReturn:
        """Say why, then leave without unwinding, since LoadGen may be in the middle of a test."""
        try:
            kind = InputError if isinstance(error, InputError) else RunError
            self._send(Refused(kind(SECRETS.hide(explain(error)) if error else "a thread ended")))
        finally:
            os._exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Note(record.getMessage(), record.levelno >= logging.WARNING))

    def _answer(self, request: WorkerRequest[Any]) -> object:
        match request:
            case Prepare():
                self._config, self._system = request.config, _create_system(request)
                return self._system.workload
            case SizeWindows():
                assert isinstance(self._system, RemoteSystem)
                return self._system.size_windows()
            case Load():
                return self._system.load()
            case RunTrial(trial, folder):
                driver = self._driver(LoadGenDriver, trial)
                return self._run(driver, lambda: driver.run(self._system.name(), folder, self.abort), folder)
            case Arm(trial):
                self._paced = self._driver(PacedDriver, trial)
                self._paced.arm()
            case Go(start, folder):
                # A tracer takes a while to start, and a traced trial has no other worker to keep time with.
                traced = self._trial.trace != "none"
                return self._run(self._paced, lambda: self._paced.run(perf_counter_ns() if traced else start), folder)
            case Survey(samples, peak):
                host = self._host()
                steps = probes.time_reading(self._system.library, samples)
                return SurveyTimes(**steps, load_s=host.load_seconds, peak=probes.peak_flops(host) if peak else None)
            case Standalone(size, batches, epochs):
                return probes.standalone(self._host(), self._system.library, size, batches, epochs)
            case ScoreAccuracy(folder, keep_sample_scores):
                scores = self._system.score(folder)
                if keep_sample_scores:
                    write_sample_scores(folder, scores)
                return {name: float(score) for name, score in scores.items()}
        return None

    def _run(self, driver: Recorder, run: Callable[[], None], folder: Path) -> Ran:
        with capture(self._trial.trace, self._config.profile.gpu_metrics, self._trial.scenario.name, folder):
            run()
        began, ended = driver.window()
        totals = None
        if self._totals and (after := self._system.server_totals()):
            totals = ServerTotals(*map(operator.sub, after, self._totals))
        telemetry = self._system.node_telemetry(began, ended) if self._config.telemetry and ended else []
        return Ran(began, ended, totals, telemetry, driver.chunk_gaps)

    def _host(self) -> Host:
        host = self._system.reference_host()
        assert host is not None
        return host

    def _driver(self, kind: type[_Driver], trial: Trial) -> _Driver:
        self._trial, self._totals = trial, self._system.server_totals()
        self._system.begin_trial(trial)
        target = self._system.target(trial.target)
        return kind(trial, self._system.library, target, self._records, self._send)

    def _send(self, message: object) -> None:
        with self._sending:
            self._connection.send(message)


def _create_system(request: Prepare) -> System:
    config = request.config
    if not config.nodes.urls:
        return LocalLanguageSystem(config) if config.generates else LocalSystem(config)
    if config.generates:
        return LanguageSystem(config, request.sweeping, request.wants_token_ids)
    return RemoteSystem(config, request.sweeping)


def main() -> None:
    follow_parent()
    # PyTorch's profiler would print a line at each start and stop.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    connection, records, stacks = map(int, sys.argv[1:])
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    sys.setswitchinterval(SWITCH_INTERVAL)
    worker = Worker(Connection(connection), records)
    threading.excepthook = lambda failure: worker.abort(failure.exc_value)
    logger = logging.getLogger("loadstone")
    logger.setLevel(logging.INFO)
    logger.addHandler(worker)
    logger.propagate = False
    worker.serve()


if __name__ == "__main__":
    main()
