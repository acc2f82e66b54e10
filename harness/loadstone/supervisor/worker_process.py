"""The supervisor's handle on the worker."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from loadstone.errors import RunError
from loadstone.processes import Child
from loadstone.results.records import RecordFile
from loadstone.worker.messages import Done, Failure, Note, Refused, Request

_POLL_SECONDS = 0.2


class WorkerProcess:
    def __init__(self, on_note: Callable[[str], None]) -> None:
        self.records = RecordFile()
        self.failures: list[Failure] = []
        self.warnings: list[str] = []
        self._on_note = on_note
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            descriptors = [theirs.fileno(), self.records.descriptor, self._stacks.fileno()]
            self._child = Child("loadstone.worker", descriptors)

    def ask(self, request: Request, watch: Callable[[], None]) -> Any:
        """Wait for the answer, calling `watch` a few times a second. It raises to give up."""
        self.failures = []
        with suppress(EOFError, ConnectionError):
            self._connection.send(request)
            while True:
                if not self._connection.poll(_POLL_SECONDS):
                    # The model's own children may keep the connection open after the worker has died.
                    if self._child.ending():
                        break
                else:
                    match self._connection.recv():
                        case Done(value):
                            return value
                        case Refused(error):
                            raise error
                        case Note(text, warning=True):
                            self.warnings.append(text)
                        case Note(text):
                            self._on_note(text)
                        case Failure() as failure:
                            self.failures.append(failure)
                watch()
        raise RunError(f"the worker process {self._child.await_ending()}")

    def stacks(self) -> str:
        """Where each of the worker's threads is now, or was when it crashed."""
        if not self._child.ending():
            os.kill(self._child.process.pid, signal.SIGUSR1)
            time.sleep(0.2)
        self._stacks.seek(0)
        return self._stacks.read().decode(errors="replace")

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._stacks.close()
        self.records.close()
