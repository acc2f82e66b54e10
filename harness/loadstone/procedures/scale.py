"""Carries out `scale`: measures Offline's throughput or Server's peak on more and more nodes."""

import math
from dataclasses import replace

from loadstone.analysis.bounds import bounds_text
from loadstone.analysis.cost import cost_per_million
from loadstone.analysis.demand import Need, find_need, next_count
from loadstone.analysis.token_readings import mean_lengths
from loadstone.procedures.command import Command
from loadstone.procedures.plans import ScalePlan
from loadstone.procedures.rate_trials import RateTrials
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.search import probe_seconds, why_unconfirmed
from loadstone.procedures.session import Session
from loadstone.sdk.units import counted, figure
from loadstone.supervisor.runner import Outcome
from loadstone.trial.result import Summary
from loadstone.trial.spec import Trial
from loadstone.trial.summary_rows import ScalingRow


def scale_out(command: Command, plan: ScalePlan) -> Summary:
    return command.conduct(lambda session: _Scaling(session, plan).run())


class _Scaling:
    def __init__(self, session: Session, plan: ScalePlan) -> None:
        self._session, self._plan = session, plan
        self._rows: list[ScalingRow] = []
        bounds = session.outline(plan.scenario).bounds
        self._within = f" with {bounds_text(bounds)}" if bounds else ""

    def run(self) -> None:
        draft, demand, rows = self._session.draft, self._plan.demand, self._rows
        draft.figures["scaling"] = rows
        if demand:
            draft.figures |= {"demand": demand, "nodes_needed": None, "nodes_needed_with_spare": None}
        if not all(map(self._measure, self._plan.node_counts)):
            return
        if not demand:
            most = rows[-1]
            draft.conclusion = (
                f"{counted(most['nodes'], 'node')} answered {figure(most['throughput'])} samples a second"
                f"{self._within}, each at {figure(most['efficiency_percent'])}% of its rate among {rows[0]['nodes']}."
            )
            return
        while count := next_count(rows, demand):
            if not self._measure(count):
                return
        self._answer(demand, find_need(rows, demand))

    def _measure(self, count: int) -> bool:
        session, rows, dispatch = self._session, self._rows, self._session.workload.dispatch
        assert dispatch is not None
        session.progress.note(f"Measuring {counted(count, 'node')}.")
        workload = replace(session.workload, dispatch=replace(dispatch, nodes=dispatch.nodes[:count]))
        outline = replace(session.basis.outline(self._plan.scenario, workload), qps=None)
        row = self._peak(outline, count) if outline.bounds else self._throughput(outline, count)
        if row is None:
            return False
        rows.append(row)
        rows.sort(key=lambda row: row["nodes"])
        for each in rows:
            each["efficiency_percent"] = (
                100 * each["throughput"] / each["nodes"] / (rows[0]["throughput"] / rows[0]["nodes"])
            )
        return True

    def _throughput(self, outline: Trial, count: int) -> ScalingRow | None:
        session = self._session
        scenario, folder = ScenarioRun(session, self._plan.scenario), session.results.trial_folder()
        scenario.outline = outline
        scenario.calibrate()
        # Making the job refuses a plan that does not fit.
        scenario.job("performance")
        session.results.commit()
        session.file(result := scenario.run("performance", folder), folder)
        if not (result.valid and result.score):
            return None
        return ScalingRow(nodes=count, throughput=result.score.value, efficiency_percent=100)

    def _peak(self, outline: Trial, count: int) -> ScalingRow | None:
        """Search for the highest rate within the bounds. Files the run that confirms it, or else the slowest."""
        session, options = self._session, self._plan.search
        outcomes: dict[float, Outcome] = {}
        capacity = None if options.max_qps else session.calibrator.measure(outline)
        trials = RateTrials(session, outline, capacity, probe_seconds(options, outline))
        trials.on_attempt = lambda attempt, outcome: outcomes.update({attempt.qps: outcome})
        start = options.max_qps or 0.75 * (capacity or 0)
        session.calibrator.warm_up.ensure(replace(outline, qps=start) if options.max_qps else outline)
        session.results.commit()
        peak = trials.search(trials.goal(start, options.precision / 100, options.max_trials, options.max_qps))
        outcome = outcomes[peak.confirmed.qps if peak.confirmed else min(outcomes)]
        session.file(outcome.result, outcome.folder)
        if peak.confirmed is None:
            session.draft.valid = False
            cause = why_unconfirmed(trials.attempts, outcome.result)
            session.draft.conclusion = f"No rate was confirmed on {count} of the nodes{self._within}, {cause}"
            return None
        too_high = peak.high if peak.high < math.inf else None
        return ScalingRow(nodes=count, throughput=peak.confirmed.qps, efficiency_percent=100, too_high_qps=too_high)

    def _answer(self, demand: float, need: Need) -> None:
        draft, largest = self._session.draft, self._rows[-1]
        load = f"{figure(demand)} samples a second{self._within}"
        if need.nodes is None:
            draft.valid = False
            draft.conclusion = (
                f"No number of nodes was shown to hold {load}. {largest['nodes']} held "
                f"{figure(largest['throughput'])}, hardly more than fewer did, so something that they share sets the "
                "limit: the client, a link or a host."
            )
            return
        basis = "measured" if need.measured else "extrapolated"
        draft.figures |= {"nodes_needed": need.nodes, "nodes_needed_with_spare": need.nodes + 1, "basis": basis}
        sentences = [
            f"It takes {counted(need.nodes, 'node')} to hold {load}, and {need.nodes + 1} to hold it with one lost.",
            self._evidence(demand, need.nodes) if need.measured else self._assumption(need),
        ]
        if price := self._session.basis.cost_per_hour:
            _, tokens_each = mean_lengths(self._session.results.counted[-1])
            cost = cost_per_million(price * need.nodes, demand, tokens_each)
            draft.figures |= {"cost_per_hour": price * need.nodes, "cost_per_million": cost.model_dump()}
            sentences.append(
                f"With no spare, that costs {figure(price * need.nodes)} an hour, or {figure(cost.samples)} for a "
                "million samples."
            )
        draft.conclusion = " ".join(sentences)

    def _evidence(self, demand: float, nodes: int) -> str:
        rows = {row["nodes"]: row for row in self._rows}
        text = f"That is measured: {nodes} held {figure(rows[nodes]['throughput'])}"
        if (fewer := rows.get(nodes - 1)) is None:
            return f"{text}."
        text += f", and {nodes - 1} held {figure(fewer['throughput'])}."
        if (fewer.get("too_high_qps", 0) or 0) > demand:
            text += f" Longer trials might show {nodes - 1} to be enough."
        return text

    def _assumption(self, need: Need) -> str:
        largest = self._rows[-1]
        text = (
            f"That is extrapolated: {largest['nodes']} held {figure(largest['throughput'])}, and each further node is "
            f"assumed to add {figure(need.gain)}."
        )
        result = max(self._session.results.counted, key=lambda result: len(result.nodes))
        if largest["throughput"] >= 0.99 * (self._plan.search.max_qps or math.inf):
            text += " search.max_qps set that rate, so fewer may do."
        elif result.limit and result.limit.by == "harness":
            text += " The harness set that rate, so fewer may do."
        return text
