"""The worker process: answers the supervisor's requests, one at a time."""

import faulthandler
import logging
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

from loadstone.errors import InputError, RunError, explain
from loadstone.processes import follow_parent
from loadstone.target import SWITCH_INTERVAL
from loadstone.trial import Trial
from loadstone.worker.bench import Bench
from loadstone.worker.loadgen_driver import LoadGenDriver
from loadstone.worker.local_bench import LocalBench
from loadstone.worker.messages import Arm, Done, Failure, Go, Load, Note, Prepare, Refused, Request, RunTrial, Score
from loadstone.worker.paced_driver import PacedDriver
from loadstone.worker.recorder import Recorder
from loadstone.worker.remote_bench import RemoteBench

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
            self._send(Refused(kind(explain(error) if error else "a thread ended")))
        finally:
            os._exit(1)

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Note(record.getMessage(), record.levelno >= logging.WARNING))

    def _answer(self, request: Request) -> Any:
        match request:
            case Prepare(config, sweeping):
                self._bench: Bench = RemoteBench(config, sweeping) if config.nodes.urls else LocalBench(config)
                return self._bench.workload
            case Load():
                return self._bench.load()
            case RunTrial(trial, folder):
                self._driver(LoadGenDriver, trial).run(self._bench.name(), folder, self.abort)
                return self._server_times()
            case Arm(trial):
                self._paced = self._driver(PacedDriver, trial)
                self._paced.arm()
            case Go(start):
                self._paced.run(start)
                return self._server_times()
            case Score(folder):
                return self._bench.score(folder)
        return None

    def _server_times(self) -> tuple[int, ...] | None:
        after = self._totals and self._bench.server_totals()
        return after and tuple(late - early for early, late in zip(self._totals or (), after, strict=True))

    def _driver(self, kind: type[_Driver], trial: Trial) -> _Driver:
        self._totals = self._bench.server_totals()
        target = self._bench.target(trial.target)
        return kind(trial, self._bench.library, target, self._records, lambda *failure: self._send(Failure(*failure)))

    def _send(self, message: object) -> None:
        with self._sending:
            self._connection.send(message)


def main() -> None:
    follow_parent()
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
