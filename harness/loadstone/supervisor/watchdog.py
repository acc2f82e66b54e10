"""Decides when a trial must be stopped. It has no clock of its own."""

from dataclasses import dataclass

from loadstone.config.schema import Watchdog as Limits
from loadstone.sdk.units import duration_text, rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.records import Counters
from loadstone.trial.result import Reason

# One failure voids a result, so the rest of the run is wasted. This is long enough to see how widespread it is.
FAILURE_GRACE = 1.0


@dataclass
class Stop(Exception):  # noqa: N818
    """Ends a trial early. With no reason, failed samples are the cause and the verdict names them."""

    reason: Reason | None
    unfinished: Status = Status.ABANDONED


class Watchdog:
    def __init__(
        self,
        limits: Limits,
        now: float,
        scenario: str = "",
        max_duration: float | None = None,
        *,
        tolerant: bool = False,
    ) -> None:
        self._tolerant = tolerant
        self._limits = limits
        self._scenario = scenario
        self._max_duration = max_duration
        self._last = Counters(0, 0, 0)
        self._changed = self._progressed = now
        self._first_issue: float | None = None
        self._first_failure: float | None = None

    def check(self, counters: Counters, now: float) -> None:
        if counters != self._last:
            self._changed = now
        moved = (counters.ended, counters.heartbeats) != (self._last.ended, self._last.heartbeats)
        if moved or self._last.issued == self._last.ended:
            self._progressed = now
        self._last = counters
        if counters.issued and self._first_issue is None:
            self._first_issue = now
        if counters.failed and not self._tolerant and self._first_failure is None:
            self._first_failure = now

        if self._first_failure is not None and now - self._first_failure >= FAILURE_GRACE:
            raise Stop(None)
        if now - self._progressed >= self._limits.no_progress:
            raise Stop(self._no_progress(counters), Status.TIMEOUT)
        if counters.issued == counters.ended and now - self._changed >= self._limits.setup:
            raise Stop(self._slow_setup())
        if self._max_duration and self._first_issue is not None and now - self._first_issue > self._max_duration:
            raise Stop(self._too_long(self._max_duration))

    def _no_progress(self, counters: Counters) -> Reason:
        limit, outstanding = self._limits.no_progress, counters.issued - counters.ended
        return Reason(
            code="no_progress",
            message=f"No sample ended for {rough_duration(limit)}, with {outstanding:,} outstanding.",
            fix=f"If the model is only slow, set watchdog.no_progress: {duration_text(limit * 5)}.",
        )

    def _slow_setup(self) -> Reason:
        limit = self._limits.setup
        return Reason(
            code="no_progress",
            message=f"An untimed step, such as loading or scoring, took over {rough_duration(limit)}.",
            fix=f"If it is only slow, set watchdog.setup: {duration_text(limit * 5)}.",
        )

    def _too_long(self, limit: float) -> Reason:
        return Reason(
            code="max_duration",
            message=f"The run passed its limit of {rough_duration(limit)}.",
            fix=f"Set scenarios.{self._scenario}.max_duration: {duration_text(limit * 2)}, or shorten the run.",
        )
