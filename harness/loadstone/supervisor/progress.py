"""What a procedure tells whoever is watching it."""

from contextvars import ContextVar

from loadstone.trial.records import Counters
from loadstone.trial.result import Result, Summary


class Progress:
    """Tells nobody. The command line overrides these."""

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def begin(self, title: str, seconds: float | None) -> None:
        """A trial starts, predicted to take this long. Calibration has no prediction."""

    def advance(self, counters: Counters) -> None:
        pass

    def end(self) -> None:
        pass

    def result(self, result: Result, line: str | None = None) -> None:
        """`line` says how it went, in place of its verdict."""

    def summary(self, summary: Summary) -> None:
        """Called last, even when the procedure was stopped."""


WATCHER: ContextVar[Progress] = ContextVar("watcher", default=Progress())  # noqa: B039
