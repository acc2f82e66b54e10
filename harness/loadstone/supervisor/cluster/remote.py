"""The supervisor's handles on an agent, and on the worker that one holds."""

import time
from contextlib import closing, suppress
from importlib.metadata import version
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from loadstone.config.schema import Config
from loadstone.sdk.errors import InputError, LoadstoneError, RunError
from loadstone.trial.fault import Fault, Status
from loadstone.trial.messages import Done, Note, Prepare, WorkerRequest
from loadstone.trial.records import Columns, Counters, RecordFile

_PINGS = 9
# For calls that do no work. A host that has gone silent is then named before Ray's own checks would notice.
_PATIENCE = 20.0


class Remote:
    def __init__(self, actor: Any, role: str) -> None:
        self.actor, self.name = actor, role

    def meet(self) -> None:
        self.host, theirs = self.call("identify")
        self.name = f"{self.name}@{self.host}"
        if theirs != version("loadstone"):
            raise InputError(
                f"{self.host} has Loadstone {theirs}, not {version('loadstone')}. Install the same on every host."
            )

    def call(self, method: str, *arguments: Any, patience: float | None = None, **named: Any) -> Any:
        return self.result(getattr(self.actor, method).remote(*arguments, **named), patience)

    def result(self, pending: Any, patience: float | None = None) -> Any:
        try:
            return ray.get(pending, timeout=patience)
        except RayTaskError as error:
            cause = error.cause
            raise (cause if isinstance(cause, LoadstoneError) else RunError(f"{self.name} failed: {cause!r}")) from None
        except RayError as error:
            if "No module named" in str(error):
                raise InputError(
                    f"the host for {self.name} lacks Loadstone. Install it in Ray's Python on every host."
                ) from None
            raise RunError(f"{self.name} was lost, with its Ray actor or its host ({type(error).__name__})") from None


class RemoteWorker:
    pid = 0

    def __init__(self, remote: Remote, config: Config) -> None:
        """`config` has that host's paths."""
        self._remote, self._config, self.name = remote, config, remote.name

    def send(self, request: WorkerRequest) -> None:
        self._call("send", Prepare(self._config, request.sweeping) if isinstance(request, Prepare) else request)

    def receive(self, seconds: float) -> Done | Note | Fault | None:
        try:
            return cast(Done | Note | Fault | None, self._call("receive", seconds))
        except LoadstoneError as error:
            raise type(error)(str(error) if self.name in str(error) else f"{self.name}: {error}") from None

    def clock_offset(self) -> tuple[int, int]:
        """By the quickest of several round trips, in whose middle the reading is taken to lie."""
        trips = [
            (time.perf_counter_ns(), self._remote.call("clock", patience=_PATIENCE), time.perf_counter_ns())
            for _ in range(_PINGS)
        ]
        asked, theirs, heard = min(trips, key=lambda trip: trip[2] - trip[0])
        return theirs - (asked + heard) // 2, (heard - asked) // 2

    def reset(self, rows: int) -> None:
        self._call("reset", rows)

    def counters(self) -> Counters:
        return cast(Counters, self._call("counters"))

    def cut(self) -> None:
        self._call("cut")

    def count_slower(self, seconds: float) -> int:
        return int(self._call("count_slower", seconds))

    def cpu_seconds(self) -> float:
        return float(self._call("cpu_seconds"))

    def columns(self, unfinished: Status) -> Columns:
        # A lost worker's records are lost with it, and the trial is already void.
        with suppress(RunError):
            return cast(Columns, self._remote.call("worker", "columns", unfinished, patience=15 * _PATIENCE))
        with closing(RecordFile()) as empty:
            return empty.columns(unfinished)

    def stacks(self) -> str:
        with suppress(RunError):
            return str(self._call("stacks"))
        return ""

    def kill(self) -> None:
        with suppress(RunError):
            self._call("kill")

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._remote.call("worker", method, *arguments, patience=_PATIENCE)
