"""Lets the supervisor call an agent on another host, and the worker that one holds."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from loadstone.config.schema import Config
from loadstone.sdk.bound import Bound
from loadstone.sdk.errors import InputError, LoadstoneError, RunError
from loadstone.trial.fault import Fault, Status
from loadstone.trial.messages import Done, Note, Prepare, WorkerRequest
from loadstone.trial.records import Columns, Counters, RecordFile

_PINGS = 9
# For calls that do no work. A host that has gone silent is then named before Ray's own checks would notice.
_TIMEOUT_SECONDS = 20.0


class RemoteAgent:
    """Calls an agent, and turns Ray's errors into ours."""

    def __init__(self, actor: Any, role: str) -> None:
        self.actor, self.name = actor, role

    def identify(self) -> None:
        """Learn the agent's host, and refuse one that has another version of Loadstone."""
        self.host, theirs = self.call("identify")
        self.name = f"{self.name}@{self.host}"
        if theirs != version("loadstone"):
            raise InputError(
                f"{self.host} has Loadstone {theirs}, not {version('loadstone')}. Install the same on every host."
            )

    def call(self, method: str, *arguments: Any, timeout: float | None = None, **named: Any) -> Any:
        return self.result(getattr(self.actor, method).remote(*arguments, **named), timeout)

    def result(self, pending: Any, timeout: float | None = None, *, add_name: bool = False) -> Any:
        """Wait for a call's result. With `add_name`, an error of ours that it raised gains the agent's name."""
        try:
            return ray.get(pending, timeout=timeout)
        except RayTaskError as error:
            cause = error.cause
            if not isinstance(cause, LoadstoneError):
                raise RunError(f"{self.name} failed: {cause!r}") from None
            if add_name:
                raise type(cause)(f"{self.name}: {cause}") from None
            raise cause from None
        except RayError as error:
            if "No module named" in str(error):
                raise InputError(
                    f"the host for {self.name} lacks Loadstone. Install it in Ray's Python on every host."
                ) from None
            raise RunError(f"{self.name} was lost, with its Ray actor or its host ({type(error).__name__})") from None


class RemoteWorker:
    """Stands for a worker that an agent holds, as WorkerProcess does for one on this machine."""

    pid = 0

    def __init__(self, agent: RemoteAgent, config: Config) -> None:
        self.name = agent.name
        self._agent = agent
        # It has the paths of the agent's host.
        self._config = config

    def send(self, request: WorkerRequest[Any]) -> None:
        self._call("send", replace(request, config=self._config) if isinstance(request, Prepare) else request)

    def receive(self, seconds: float) -> Done | Note | Fault | None:
        pending = self._agent.actor.call_worker.remote("receive", seconds)
        return cast(Done | Note | Fault | None, _own(self._agent.result(pending, _TIMEOUT_SECONDS, add_name=True)))

    def clock_offset(self) -> tuple[int, int]:
        """Compare the clocks by the quickest of several round trips, taking the reading to lie in its middle."""
        trips = []
        for _ in range(_PINGS):
            asked = time.perf_counter_ns()
            theirs = self._agent.call("clock", timeout=_TIMEOUT_SECONDS)
            heard = time.perf_counter_ns()
            trips.append((heard - asked, theirs - (asked + heard) // 2))
        round_trip, offset = min(trips)
        return offset, round_trip // 2

    def reset(self, rows: int) -> None:
        self._call("reset", rows)

    def counters(self) -> Counters:
        return cast(Counters, self._call("counters"))

    def cut(self) -> None:
        self._call("cut")

    def count_slower(self, bounds: Sequence[Bound]) -> int:
        return int(self._call("count_slower", bounds))

    def cpu_seconds(self) -> float:
        return float(self._call("cpu_seconds"))

    def columns(self, unfinished: Status) -> Columns:
        # A lost worker's records are lost with it, and the trial is already void.
        with suppress(RunError):
            return cast(
                Columns, _own(self._agent.call("call_worker", "columns", unfinished, timeout=15 * _TIMEOUT_SECONDS))
            )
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
        return self._agent.call("call_worker", method, *arguments, timeout=_TIMEOUT_SECONDS)


def _own(value: object) -> object:
    """Copy a value, since the arrays that Ray hands over are read-only."""
    return deepcopy(value)
