"""Server trials at chosen rates, judged as attempts. `search`, `tune` and `submit` share them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from loadstone.procedures.bracket import Attempt, Bracket, Goal
from loadstone.procedures.calibration import allowed_miss_share, misses_unloaded, rate_probe
from loadstone.procedures.session import Session
from loadstone.results import figures
from loadstone.supervisor.cutoff import Cutoff
from loadstone.supervisor.runner import Job, Outcome
from loadstone.trial import Trial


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

    def search(self, goal: Goal, deadline: float = math.inf) -> Bracket:
        while step := (bracket := Bracket(self.attempts)).next_step(goal):
            near = bracket.passing is not None and bracket.failing < math.inf
            self.attempt(*step, near=near and not self.brief)
            if time.monotonic() > deadline:
                goal = replace(goal, max_trials=min(goal.max_trials, len(self.attempts) + 2))
        return bracket

    def attempt(self, qps: float, full_length: bool = False, *, near: bool = False) -> Attempt:
        outline, session = self.outline, self.session
        assert outline.latency_bound and outline.percentile
        trial = rate_probe(outline, qps, self.probe_seconds)
        if full_length:
            trial = replace(outline, qps=qps, max_outstanding=trial.max_outstanding)
        elif near:
            trial = replace(trial, min_queries=max(trial.min_queries, outline.min_queries))
        seconds, allowed = max(trial.min_duration, trial.min_queries / qps), allowed_miss_share(outline, qps)
        session.check_fit(trial)
        expectations = session.expectations(None if full_length else "probe", self.capacity)
        cutoff = Cutoff(most_slow=math.ceil(allowed * trial.scheduled_samples()) + 1)
        outcome = session.run(Job(trial, expectations, seconds, cutoff=cutoff))
        result, log = outcome.result, outcome.log
        passed = result.valid
        if log and not full_length and {reason.code for reason in result.reasons} <= {"too_few_queries"}:
            # Too short for LoadGen to vouch for, so it is held to the share of misses that the full length may have.
            passed = log.values["result_overlatency_query_count"] <= allowed * log.values["result_query_count"]
        waits = np.sort(figures.latencies(outcome.records)) / 1e9
        overrun = not result.errors and result.status != "complete" and (result.throughput or qps) < 0.7 * qps
        attempt = Attempt(
            qps,
            passed,
            full_length,
            tail=figures.percentile(waits, outline.percentile) / outline.latency_bound if len(waits) else math.inf,
            saturated_at=result.throughput if overrun else None,
            hopeless=not passed and (not len(waits) or misses_unloaded(outline, outcome.records)),
        )
        self.attempts.append(attempt)
        self.on_attempt(attempt, outcome)
        if result.errors:
            session.calibrator.settle(outline)
        return attempt
