"""Starts one worker on this machine, and talks to it."""

import os
import signal
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from loadstone.sdk.errors import RunError
from loadstone.toolkit.processes import Child
from loadstone.trial.fault import Fault
from loadstone.trial.messages import Done, Note, Refused, WorkerRequest
from loadstone.trial.records import RecordFile


class WorkerKilledError(RunError):
    """Says that the worker was ended by SIGKILL, as it is when memory runs out."""


class WorkerProcess(RecordFile):
    name = "worker"

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__()
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            self._child = Child(
                "loadstone.worker", [theirs.fileno(), self.descriptor, self._stacks.fileno()], environment
            )
        self.pid = self._child.process.pid

    def send(self, request: WorkerRequest[Any]) -> None:
        # If it has died, `receive` says how.
        with suppress(ConnectionError):
            self._connection.send(request)

    def receive(self, seconds: float) -> Done | Note | Fault | None:
        with suppress(EOFError, ConnectionError):
            if self._connection.poll(seconds):
                message: Done | Note | Fault | Refused = self._connection.recv()
                if isinstance(message, Refused):
                    raise message.error
                return message
            # The model's own children may keep the connection open after the worker has died.
            if not self._child.ending():
                return None
        ending = f"the worker process {self._child.await_ending()}"
        if self._child.process.returncode == -signal.SIGKILL:
            raise WorkerKilledError(ending)
        raise RunError(ending)

    def clock_offset(self) -> tuple[int, int]:
        """Give no offset, since processes on one machine share their clock."""
        return 0, 0

    def cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            return float(sum(psutil.Process(self.pid).cpu_times()[:2]))
        return 0

    def stacks(self) -> str:
        """Show where each of the worker's threads is now, or was when it crashed."""
        if not self._child.ending():
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(0.2)
        self._stacks.seek(0)
        return self._stacks.read().decode(errors="replace")

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._stacks.close()
        super().close()
