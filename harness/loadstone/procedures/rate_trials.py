"""Runs Server trials at chosen rates, and judges them as attempts, for `search`, `tune` and `submit`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from loadstone.analysis import figures
from loadstone.analysis.backlog import find_drain, queries_to_show_overload
from loadstone.analysis.bounds import count_misses, issue_lag, misses_unloaded, ran_alone, tail_of
from loadstone.procedures.bracket import Peak, Search, Stage
from loadstone.procedures.calibration import allowed_miss_share, rate_probe
from loadstone.procedures.peak import Attempt, Goal
from loadstone.procedures.session import Session
from loadstone.sdk.units import figure, rough_duration
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.runner import Job, Outcome
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.spec import Trial

# A trial near the peak runs on to this many times the percentile's misses, since its tail is evidence.
_MISSES_WORTH_SEEING = 8
# A trial that was too brief is run this much longer than seems needed, so that the next need not be run twice too.
_LENGTH_MARGIN = 1.25


@dataclass
class RateTrials:
    session: Session
    outline: Trial
    capacity: float | None
    probe_seconds: float
    # Called with each attempt, once its trial has been filed.
    on_attempt: Callable[[Attempt, Outcome], None] = lambda attempt, outcome: None
    # With `brief`, a probe never runs on to gather the queries that its percentile needs.
    brief: bool = False
    first_seed: int = 0
    attempts: list[Attempt] = field(default_factory=list)
    _failing: bool = False
    # How long a trial must last for an overload to show in it, once one has been too brief.
    _least_seconds: float = 0

    def goal(self, start: float, precision: float, max_trials: int, max_qps: float | None = None) -> Goal:
        assert self.outline.percentile
        # The attempts' tails are shares of the limits, so every bound is 1.
        return Goal(start, precision, max_trials, 1.0, self.outline.percentile, max_qps or math.inf, self.capacity)

    def search(self, goal: Goal, deadline: float = math.inf) -> Peak:
        return Search(goal, self._telling_attempt, lambda: time.monotonic() > deadline).find()

    def attempt(self, qps: float) -> Attempt:
        """Run one rough probe, for an estimate that will not be quoted."""
        return self._keep(*self._run(qps, Stage.ROUGH))

    def _telling_attempt(self, qps: float, stage: Stage) -> Attempt:
        """Try a rate. A pass too brief for an overload to show is run again for longer, and only that run counts."""
        attempt, outcome = self._run(qps, stage)
        latencies = figures.latencies(outcome.records) / 1e9
        if attempt.passed and (needed := queries_to_show_overload(latencies, qps)) > len(latencies):
            self._least_seconds = _LENGTH_MARGIN * needed / qps
            self.session.progress.note(
                f"At {figure(qps)} queries a second, the trial was too brief for an overload to show. "
                f"Trials will now last {rough_duration(self._least_seconds)} or more."
            )
            attempt, outcome = self._run(qps, stage)
        return self._keep(attempt, outcome)

    def _keep(self, attempt: Attempt, outcome: Outcome) -> Attempt:
        self.attempts.append(attempt)
        self.on_attempt(attempt, outcome)
        return attempt

    def _run(self, qps: float, stage: Stage) -> tuple[Attempt, Outcome]:
        session, trial, full_length = self.session, self._trial(qps, stage), stage is Stage.CONFIRMING
        trial = replace(trial, min_queries=max(trial.min_queries, math.ceil(qps * self._least_seconds)))
        session.check_fit(trial)
        if self._failing:
            session.calibrator.warm_up.await_recovery(trial)
        seconds = max(trial.min_duration, trial.min_queries / qps)
        expectations = session.expectations(None if full_length else "probe", self.capacity)
        misses = _MISSES_WORTH_SEEING * (1 - (trial.percentile or 99) / 100) * trial.scheduled_samples()
        outcome = session.run(Job(trial, expectations, seconds, early_stop=EarlyStop(most_slow=math.ceil(misses))))
        self._failing = bool(outcome.result.errors)
        return self._judge(trial, outcome, full_length), outcome

    def _trial(self, qps: float, stage: Stage) -> Trial:
        outline, probe = self.outline, rate_probe(self.outline, qps, self.probe_seconds)
        if stage is Stage.CONFIRMING:
            return replace(outline, qps=qps, max_outstanding=probe.max_outstanding)
        # On one seed, every probe would meet the same bursts, and together they would say no more than one.
        seed = outline.seeds.schedule_rng_seed + 1 + self.first_seed + len(self.attempts)
        seeds = replace(outline.seeds, schedule_rng_seed=seed)
        if stage is Stage.NEAR and not self.brief:
            probe = replace(probe, min_queries=max(probe.min_queries, outline.min_queries))
        return replace(probe, seeds=seeds)

    def _judge(self, trial: Trial, outcome: Outcome, full_length: bool) -> Attempt:
        result, log, qps = outcome.result, outcome.log, trial.qps or 0
        passed = result.valid
        if log and not full_length and {reason.code for reason in result.reasons} <= {"too_few_queries"}:
            # Too short for LoadGen to vouch for, so it is held to the share of misses that the full length may have.
            allowed = allowed_miss_share(self.outline, qps) * log.values["result_query_count"]
            passed = count_misses(trial.bounds, log, outcome.records) <= allowed
        answered = (outcome.records["status"] == Status.OK).any()
        drain, lag = find_drain(trial, outcome.records), issue_lag(result)
        too_fast = result.errors or not answered or (drain and drain.rate < qps)
        futile = _failed_alone(outcome.records) or any(reason.code == "retries" for reason in result.reasons)
        return Attempt(
            qps,
            passed and not too_fast,
            full_length,
            tails=() if too_fast else tuple(tail_of(bound, outcome.records, lag) for bound in trial.bounds),
            drain=None if result.errors else drain,
            hopeless=not passed and (futile or not answered or misses_unloaded(trial.bounds, outcome.records)),
        )


def _failed_alone(records: Columns) -> bool:
    """Tell whether a request failed with no other out. Load was then not the cause, unless a limiter refused it."""
    return bool((ran_alone(records) & ~np.isin(records["status"], (Status.OK, Status.OVERLOADED))).any())
