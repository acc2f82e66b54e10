"""Decides when a trial should issue no more and drain. Unlike a stop, that leaves the worker fit for another."""

from dataclasses import dataclass

from loadstone.analysis.bounds import limits_text
from loadstone.sdk.units import figure, rough_duration
from loadstone.trial.records import Counters
from loadstone.trial.result import Reason
from loadstone.trial.spec import Trial

_SETTLING_SECONDS = 0.5


@dataclass(frozen=True)
class EarlyStop:
    on_failure: bool = True
    # The most samples that may miss a bound.
    most_slow: int | None = None
    # The longest that the backlog may need to clear, at the rate answered so far.
    longest_drain: float | None = None

    def reason(self, trial: Trial, counters: Counters, slow: int, elapsed: float) -> Reason | None:
        if self.most_slow is not None and slow > self.most_slow:
            return hopeless(trial, f"{slow:,} queries had already missed the bound")
        # A stream that has begun waits for nothing, however long it lasts.
        served = max(counters.ended, counters.began)
        backlog, left = counters.issued - served, trial.scheduled_samples() - counters.issued
        watched = self.longest_drain and left and counters.ended and elapsed > _SETTLING_SECONDS
        if watched and (drain := backlog * elapsed / served) > (self.longest_drain or 0):
            return Reason(
                code="overloaded",
                message=f"It was cut short with {backlog:,} requests waiting, which would take "
                f"{rough_duration(drain)}.",
                fix=f"Ask for under {figure(counters.ended / elapsed)} requests a second.",
            )
        return None


def hopeless(trial: Trial, sign: str) -> Reason:
    keys = " and ".join(f"scenarios.{trial.scenario}.{bound.key}" for bound in trial.bounds)
    return Reason(
        code=trial.bounds[0].key,
        message=f"At {figure(trial.qps or 0)} queries a second, p{trial.percentile:g} could not stay within "
        f"{limits_text(trial.bounds)}: {sign}, so the trial was cut short.",
        fix=f"Lower the rate, or raise {keys}.",
    )
