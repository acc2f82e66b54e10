"""`search`: the highest Server rate that keeps its percentile within the bound."""

import math
from pathlib import Path

from loadstone.config.loading import Loaded
from loadstone.config.scenarios import Server
from loadstone.config.units import figure, rough_duration
from loadstone.procedures import planning
from loadstone.procedures.bracket import Attempt, Bracket, Goal
from loadstone.procedures.rate_trials import RateTrials
from loadstone.procedures.session import Session, conduct
from loadstone.results.result import Result, Summary
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Outcome
from loadstone.trial import Trial


def search_peak(loaded: Loaded, progress: Progress) -> Summary:
    def body(session: Session) -> None:
        session.answer.valid = PeakSearch(session).find() is not None

    return conduct("search", loaded, progress, body)


class PeakSearch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._outline = planning.outline(session.config, session.config.scenarios.Server or Server(), session.workload)
        self._latest: dict[float, tuple[Result, Path]] = {}
        self._figures = session.answer.figures
        self._figures |= {"peak_qps": None, "lowest_failing_qps": None, "path": []}

    def find(self, capacity: float | None = None) -> Result | None:
        """The confirmed run, which is also filed as the Server scenario's."""
        session, outline, options = self._session, self._outline, self._session.config.search
        if options.max_qps:
            session.calibrator.settle(outline)
        elif not capacity:
            session.progress.note("Calibrating.")
            capacity = session.calibrator.measure(outline)
        start = outline.qps or options.max_qps or 0.75 * (capacity or 0)
        goal = Goal(start, options.precision / 100, options.max_trials, options.max_qps or math.inf, capacity)
        probe = options.probe_duration or min(outline.min_duration, max(10.0, outline.min_duration / 10))
        session.results.commit()
        session.progress.note(
            f"Searching for the peak with {_bound(outline)}, "
            f"in up to {goal.max_trials} trials of {rough_duration(probe)} or more."
        )
        bracket = RateTrials(session, outline, capacity, probe, self._note).search(goal)
        peak = bracket.confirmed
        self._figures["peak_qps"] = peak and peak.qps
        self._figures["lowest_failing_qps"] = bracket.failing if bracket.failing < math.inf else None
        session.answer.conclusion = self._conclusion(bracket, goal)
        if peak is None:
            return None
        result, folder = self._latest[peak.qps]
        session.results.promote(folder)
        return result

    def _note(self, attempt: Attempt, outcome: Outcome) -> None:
        self._latest[attempt.qps] = outcome.result, outcome.folder
        tail = attempt.tail * (self._outline.latency_bound or 0) * 1000
        self._figures["path"].append(
            {
                "qps": attempt.qps,
                "passed": attempt.passed,
                "full_length": attempt.full_length,
                "latency_ms": tail if tail < math.inf else None,
            }
        )
        self._session.results.add(outcome.result, outcome.folder)
        kind, verdict = "Confirming" if attempt.full_length else "Probing", "passes" if attempt.passed else "fails"
        self._session.progress.result(outcome.result, f"{kind} {figure(attempt.qps)} queries a second: {verdict}.")

    def _conclusion(self, bracket: Bracket, goal: Goal) -> str:
        name, peak, failed = self._session.workload.name, bracket.confirmed, self._latest.get(bracket.failing)
        if dispatch := self._session.workload.dispatch:
            name += f" over {dispatch.protocol}"
        inputs = "generated inputs" if self._session.workload.generated else "real inputs"
        if peak is None:
            cause = failed[0].reasons[0] if failed and failed[0].reasons and not bracket.passing else None
            lowest = min(attempt.qps for attempt in bracket.attempts)
            return (
                f"No rate was confirmed for {name} with {_bound(self._outline)} on {inputs}, in "
                f"{len(bracket.attempts)} trials down to {figure(lowest)} queries a second. "
                f"{cause or 'Raise search.max_trials.'}"
            )
        seconds = self._latest[peak.qps][0].duration_s or 0
        clauses = [
            f"{name} held {figure(peak.qps)} queries a second with {_bound(self._outline)}, "
            f"confirmed over {rough_duration(seconds)} on {inputs}",
            f"the lowest failing rate was {figure(bracket.failing)}" if failed else "no rate failed",
        ]
        if not failed and peak.qps >= 0.99 * goal.max_qps:
            clauses.append("search.max_qps set the limit, so the peak may be higher")
        elif bracket.failing > peak.qps * (1.01 + goal.precision):
            clauses.append("search.max_trials ended the search, so the peak may be higher")
        if failed and failed[0].limit and failed[0].limit.by == "harness":
            clauses.append("the harness set that limit, so the system may hold more")
        elif failed and failed[0].errors:
            clauses.append(f"it failed with errors ({', '.join(failed[0].errors)})")
        return f"{'; '.join(clauses)}."


def _bound(outline: Trial) -> str:
    return f"p{outline.percentile:g} latency within {rough_duration(outline.latency_bound or 0)}"
