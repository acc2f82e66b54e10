"""Server trials at chosen rates, judged as attempts. `search`, `tune` and `submit` share them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from loadstone.procedures.bracket import Peak, Search, Stage
from loadstone.procedures.calibration import allowed_miss_share, misses_unloaded, rate_probe
from loadstone.procedures.peak import Attempt, Goal
from loadstone.procedures.session import Session
from loadstone.results import figures
from loadstone.results.backlog import find_drain
from loadstone.results.tails import Tail
from loadstone.supervisor.cutoff import Cutoff
from loadstone.supervisor.runner import Job, Outcome
from loadstone.trial import Trial

# A trial near the peak runs on to this many times the percentile's misses, since its tail is evidence.
_MISSES_WORTH_SEEING = 8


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
    attempts: list[Attempt] = field(default_factory=list)
    _failing: bool = False

    def goal(self, start: float, precision: float, max_trials: int, max_qps: float | None = None) -> Goal:
        bound, percentile = self.outline.latency_bound, self.outline.percentile
        assert bound and percentile
        return Goal(start, precision, max_trials, bound, percentile, max_qps or math.inf, self.capacity)

    def search(self, goal: Goal, deadline: float = math.inf) -> Peak:
        return Search(goal, self.attempt, lambda: time.monotonic() > deadline).find()

    def attempt(self, qps: float, stage: Stage = Stage.ROUGH) -> Attempt:
        session, trial, full_length = self.session, self._trial(qps, stage), stage is Stage.CONFIRMING
        session.check_fit(trial)
        if self._failing:
            session.calibrator.warm_up.await_recovery(trial)
        seconds = max(trial.min_duration, trial.min_queries / qps)
        expectations = session.expectations(None if full_length else "probe", self.capacity)
        misses = _MISSES_WORTH_SEEING * (1 - (trial.percentile or 99) / 100) * trial.scheduled_samples()
        outcome = session.run(Job(trial, expectations, seconds, cutoff=Cutoff(most_slow=math.ceil(misses))))
        self._failing = bool(outcome.result.errors)
        self.attempts.append(attempt := self._judge(trial, outcome, full_length))
        self.on_attempt(attempt, outcome)
        return attempt

    def _trial(self, qps: float, stage: Stage) -> Trial:
        outline, probe = self.outline, rate_probe(self.outline, qps, self.probe_seconds)
        if stage is Stage.CONFIRMING:
            return replace(outline, qps=qps, max_outstanding=probe.max_outstanding)
        # On one seed, every probe would meet the same bursts, and together they would say no more than one.
        seeds = replace(outline.seeds, schedule_rng_seed=outline.seeds.schedule_rng_seed + 1 + len(self.attempts))
        if stage is Stage.NEAR and not self.brief:
            probe = replace(probe, min_queries=max(probe.min_queries, outline.min_queries))
        return replace(probe, seeds=seeds)

    def _judge(self, trial: Trial, outcome: Outcome, full_length: bool) -> Attempt:
        result, log, qps = outcome.result, outcome.log, trial.qps or 0
        passed = result.valid
        if log and not full_length and {reason.code for reason in result.reasons} <= {"too_few_queries"}:
            # Too short for LoadGen to vouch for, so it is held to the share of misses that the full length may have.
            allowed = allowed_miss_share(self.outline, qps) * log.values["result_query_count"]
            passed = log.values["result_overlatency_query_count"] <= allowed
        lag = ((result.breakdown_ms or {}).get("issue_lag") or 0) / 1000
        latencies, drain = figures.latencies(outcome.records) / 1e9 + lag, find_drain(trial, outcome.records)
        too_fast = result.errors or not len(latencies) or (drain and drain.rate < qps)
        return Attempt(
            qps,
            passed and not too_fast,
            full_length,
            tail=None if too_fast else Tail.of(qps, latencies, trial.percentile or 99),
            drain=None if result.errors else drain,
            hopeless=not passed and (not len(latencies) or misses_unloaded(self.outline, outcome.records)),
        )
