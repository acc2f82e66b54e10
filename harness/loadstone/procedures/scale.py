"""Carries out `scale`: measures Offline throughput, or the peak within bounds on tokens, on more and more nodes."""

from dataclasses import replace

from loadstone.procedures.command import Command
from loadstone.procedures.plans import ScalePlan
from loadstone.procedures.rate_trials import RateTrials
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.search import probe_seconds
from loadstone.procedures.session import Session
from loadstone.sdk.units import figure
from loadstone.supervisor.runner import Outcome
from loadstone.trial.result import Summary
from loadstone.trial.spec import Trial
from loadstone.trial.summary_rows import ScalingRow


def scale_out(command: Command, plan: ScalePlan) -> Summary:
    return command.conduct(lambda session: _run(session, plan))


def _run(session: Session, plan: ScalePlan) -> None:
    counts, dispatch = plan.node_counts, session.workload.dispatch
    assert dispatch is not None
    rows: list[ScalingRow] = []
    session.draft.figures["scaling"] = rows
    for count in counts:
        workload = replace(session.workload, dispatch=replace(dispatch, nodes=dispatch.nodes[:count]))
        outline = replace(session.basis.outline(plan.scenario, workload), qps=None)
        if (rate := (_peak if outline.bounds else _throughput)(session, plan, outline)) is None:
            return
        each = rows[0]["throughput"] / rows[0]["nodes"] if rows else rate / count
        efficiency = 100 * rate / count / each
        rows.append({"nodes": count, "throughput": rate, "efficiency_percent": efficiency})
    within = f" with {' and '.join(map(str, outline.bounds))}" if outline.bounds else ""
    session.draft.conclusion = (
        f"{counts[-1]} nodes answered {figure(rows[-1]['throughput'])} samples a second{within}, each at "
        f"{figure(efficiency)}% of its rate among {counts[0]}."
    )


def _throughput(session: Session, plan: ScalePlan, outline: Trial) -> float | None:
    scenario, folder = ScenarioRun(session, plan.scenario), session.results.trial_folder()
    scenario.outline = outline
    scenario.calibrate()
    # Making the job refuses a plan that does not fit.
    scenario.job("performance")
    session.results.commit()
    session.file(result := scenario.run("performance", folder), folder)
    return result.score.value if result.valid and result.score else None


def _peak(session: Session, plan: ScalePlan, outline: Trial) -> float | None:
    """Search for the highest rate within the bounds. Files the run that confirms it, or else the slowest."""
    options = plan.search
    outcomes: dict[float, Outcome] = {}
    capacity = None if options.max_qps else session.calibrator.measure(outline)
    trials = RateTrials(session, outline, capacity, probe_seconds(options, outline))
    trials.on_attempt = lambda attempt, outcome: outcomes.update({attempt.qps: outcome})
    start = options.max_qps or 0.75 * (capacity or 0)
    session.calibrator.warm_up.ensure(replace(outline, qps=start) if options.max_qps else outline)
    session.results.commit()
    confirmed = trials.search(
        trials.goal(start, options.precision / 100, options.max_trials, options.max_qps)
    ).confirmed
    outcome = outcomes[confirmed.qps if confirmed else min(outcomes)]
    session.file(outcome.result, outcome.folder)
    if confirmed is None:
        session.draft.valid = False
        session.draft.conclusion = f"No rate was confirmed on {len(outcome.result.nodes)} of the nodes."
    return confirmed.qps if confirmed else None
