"""Lets a procedure tell whoever is watching how it is going."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loadstone.trial.records import Counters
    from loadstone.trial.result import Result, Summary


class Progress:
    """Tells nobody. The command line overrides these."""

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def begin(self, title: str, seconds: float | None) -> None:
        """Say that a trial starts, and how long it should take. Calibration has no prediction."""

    def advance(self, counters: Counters) -> None:
        pass

    def end(self) -> None:
        pass

    def result(self, result: Result, line: str | None = None) -> None:
        """Show a trial's result. `line` says how it went, in place of its verdict."""

    def summary(self, summary: Summary) -> None:
        """Show the summary. This is called last, even when the procedure was stopped."""


WATCHER: ContextVar[Progress] = ContextVar("watcher", default=Progress())  # noqa: B039
