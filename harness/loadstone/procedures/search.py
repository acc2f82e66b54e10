"""Carries out `search`: finds the highest Server rate that keeps its percentile within the bounds."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.analysis.bounds import bounds_text
from loadstone.analysis.symptoms import LIMITER
from loadstone.analysis.tokens import TokenFigures
from loadstone.config.procedures import Search
from loadstone.procedures.bracket import Peak
from loadstone.procedures.command import Command
from loadstone.procedures.peak import Attempt, Goal
from loadstone.procedures.plans import SearchPlan
from loadstone.procedures.rate_trials import RateTrials
from loadstone.procedures.session import Session
from loadstone.sdk.units import figure, rough_duration
from loadstone.supervisor.early_stop import EarlyStop
from loadstone.supervisor.runner import Outcome
from loadstone.trial.fault import Status
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import Trial
from loadstone.trial.summary_rows import SearchStep

# Queries a second, for a server that could not be calibrated.
_CAUTIOUS_START = 16.0


def search_peak(command: Command, plan: SearchPlan) -> Summary:
    def body(session: Session) -> None:
        session.draft.valid = PeakSearch(session, plan).find(repeats=plan.options.repeats) is not None

    return command.conduct(body)


def probe_seconds(options: Search, outline: Trial) -> float:
    return options.probe_duration or min(outline.min_duration, max(10.0, outline.min_duration / 10))


def why_unconfirmed(attempts: list[Attempt], slowest: Result) -> str:
    """End the sentence that says that no rate was confirmed, and give the cause."""
    lowest = min(attempt.qps for attempt in attempts)
    too_few = "The trials are too few or too short to support one. Raise --duration or search.max_trials."
    cause = slowest.reasons[0] if slowest.reasons else too_few
    return f"in {len(attempts)} trials down to {figure(lowest)} queries a second. {cause}"


@dataclass(frozen=True)
class _Finding:
    """Holds the peak that one search confirmed, with the run that confirmed it."""

    qps: float
    peak: Peak
    conclusion: str
    result: Result
    folder: Path


class PeakSearch:
    def __init__(self, session: Session, plan: SearchPlan) -> None:
        self._session, self._options = session, plan.options
        self._outline = session.outline(plan.server)
        self._bounds = bounds_text(self._outline.bounds)
        self._path: list[SearchStep] = []
        self._latest: dict[float, tuple[Result, Path]] = {}
        self._figures = session.draft.figures
        self._figures |= {"peak_qps": None, "peak_interval_qps": None, "lowest_failing_qps": None, "path": self._path}

    def find(self, capacity: float | None = None, repeats: int = 1) -> Result | None:
        """Search, and give the confirmed run, which is also filed as the Server scenario's."""
        session = self._session
        start, capacity = self._prepare(capacity)
        findings: list[_Finding] = []
        for _ in range(repeats):
            if (finding := self._search_once(start, capacity)) is None:
                return None
            findings.append(finding)
        lowest = min(findings, key=lambda finding: finding.qps)
        self._figures |= lowest.peak.figures() | {"peak_qps": lowest.qps}
        if cost := lowest.result.cost_per_million:
            self._figures["cost_per_million"] = cost.model_dump()
        session.draft.conclusion = lowest.conclusion
        if repeats > 1:
            self._figures["peaks_qps"] = peaks = [finding.qps for finding in findings]
            session.draft.conclusion += (
                f" That is the lowest of {repeats} searches, and {figure(max(peaks))} the highest."
            )
        session.results.promote(lowest.folder)
        return lowest.result

    def _search_once(self, start: float, capacity: float | None) -> _Finding | None:
        session, outline, options = self._session, self._outline, self._options
        self._latest = {}
        probe = probe_seconds(options, outline)
        # Each repeat's probes meet other bursts.
        trials = RateTrials(session, outline, capacity, probe, self._note, first_seed=len(self._path))
        goal = trials.goal(start, options.precision / 100, options.max_trials, options.max_qps)
        session.results.commit()
        session.announce(
            f"Searching for the peak with {self._bounds}, "
            f"in up to {goal.max_trials} trials of {rough_duration(probe)} or more."
        )
        peak = trials.search(goal)
        if peak.confirmed is None:
            self._figures |= peak.figures()
            session.draft.conclusion = self._why_none(trials.attempts)
            return None
        conclusion = self._conclusion(peak, goal, len(trials.attempts))
        result, folder = self._latest[peak.confirmed.qps]
        if any(Status.OVERLOADED.cause in other.errors for other, _ in self._latest.values()):
            # Only the confirmed run's warnings are shown, and it was the faster ones that were refused.
            result = result.model_copy(update={"warnings": [*result.warnings, f"At higher rates: {LIMITER}"]})
            session.results.add(result, folder)
        return _Finding(peak.confirmed.qps, peak, conclusion, result, folder)

    def _prepare(self, capacity: float | None) -> tuple[float, float | None]:
        """Warm up and, unless the rate has a cap, calibrate. Gives the first rate to try, and the capacity."""
        session, outline, cap = self._session, self._outline, self._options.max_qps
        if cap:
            start = min(cap, outline.qps or cap)
            session.calibrator.warm_up.ensure(replace(outline, qps=start), EarlyStop())
            return start, capacity
        if not capacity:
            session.progress.note("Calibrating.")
            capacity = session.calibrator.measure_unless_refused(outline)
        if capacity:
            return outline.qps or 0.75 * capacity, capacity
        session.progress.note("The server refused a burst, so the search starts low.")
        session.calibrator.warm_up.await_recovery(outline)
        return outline.qps or _CAUTIOUS_START, None

    def _note(self, attempt: Attempt, outcome: Outcome) -> None:
        self._latest[attempt.qps] = outcome.result, outcome.folder
        step: SearchStep = {
            "qps": attempt.qps,
            "passed": attempt.passed,
            "full_length": attempt.full_length,
            "latency_ms": self._tail_ms(figures.latencies(outcome.records)),
        }
        if generation := self._outline.generation:
            tokens = TokenFigures(outcome.records, generation)
            step["ttft_ms"], step["tpot_ms"] = self._tail_ms(tokens.ttft()), self._tail_ms(tokens.tpot())
        self._path.append(step)
        self._session.results.add(outcome.result, outcome.folder)
        kind, verdict = "Confirming" if attempt.full_length else "Probing", "passes" if attempt.passed else "fails"
        self._session.progress.result(outcome.result, f"{kind} {figure(attempt.qps)} queries a second: {verdict}.")

    def _tail_ms(self, nanoseconds: NDArray[Any]) -> float | None:
        if not len(nanoseconds):
            return None
        return figures.percentile(np.sort(nanoseconds), self._outline.percentile or 99) / 1e6

    def _why_none(self, attempts: list[Attempt]) -> str:
        lowest = min(attempt.qps for attempt in attempts)
        cause = why_unconfirmed(attempts, self._latest[lowest][0])
        return f"No rate was confirmed for {self._name()} with {self._bounds} on {self._inputs()}, {cause}"

    def _conclusion(self, peak: Peak, goal: Goal, trials: int) -> str:
        assert peak.confirmed
        qps, failed = peak.confirmed.qps, self._latest.get(peak.lowest_failure)
        clauses = [
            f"{self._name()} held {figure(qps)} queries a second with {self._bounds}, "
            f"confirmed over {rough_duration(self._latest[qps][0].duration_s or 0)} on {self._inputs()}"
        ]
        if peak.high < math.inf:
            clauses.append(f"the trials put the peak between that and {figure(peak.high)}")
            if peak.lowest_failure < peak.high:
                clauses[-1] += f", since the failure at {figure(peak.lowest_failure)} may be chance"
        if peak.high == math.inf and qps >= 0.99 * goal.max_qps:
            clauses.append("search.max_qps set the limit, so the peak may be higher")
        elif peak.high > qps * (1 + 2 * goal.precision):
            remedy = (
                "search.max_trials ended the search" if trials >= goal.max_trials else "longer trials would narrow that"
            )
            clauses.append(remedy if peak.high < math.inf else "no trial shows a limit, so the peak may be higher")
        if failed and failed[0].limit and failed[0].limit.by == "harness":
            key = f", by {failed[0].limit.key}" if failed[0].limit.key else ""
            clauses.append(f"the harness set that limit{key}, so the system may hold more")
        elif failed and failed[0].errors:
            clauses.append(f"{figure(peak.lowest_failure)} failed with errors ({', '.join(failed[0].errors)})")
        elif self._outline.generation and (broke := self._first_broken(qps)):
            clauses.append(broke)
        return f"{'; '.join(clauses)}."

    def _first_broken(self, peak: float) -> str | None:
        """Say which bound broke at the lowest rate above the peak at which one did, and why."""
        names = {bound.key: bound.name for bound in self._outline.bounds}
        for qps in sorted(rate for rate in self._latest if rate > peak):
            result = self._latest[qps][0]
            if result.limit and (broken := [names[reason.code] for reason in result.reasons if reason.code in names]):
                return f"at {figure(qps)} the {' and '.join(broken)} bound broke, limited by {result.limit.by}"
        return None

    def _name(self) -> str:
        workload = self._session.workload
        return f"{workload.name} over {workload.dispatch.protocol}" if workload.dispatch else workload.name

    def _inputs(self) -> str:
        return "generated inputs" if self._session.workload.generated else "real inputs"
