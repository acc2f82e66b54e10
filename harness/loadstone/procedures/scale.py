"""Carries out `scale`: measures Offline throughput on more and more of the same nodes."""

from dataclasses import replace

from loadstone.procedures.command import Command
from loadstone.procedures.plans import ScalePlan
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.session import Session
from loadstone.sdk.units import figure
from loadstone.trial.result import Summary
from loadstone.trial.summary_rows import ScalingRow


def scale_out(command: Command, plan: ScalePlan) -> Summary:
    return command.conduct(lambda session: _run(session, plan))


def _run(session: Session, plan: ScalePlan) -> None:
    counts, dispatch = plan.node_counts, session.workload.dispatch
    assert dispatch is not None
    rows: list[ScalingRow] = []
    session.draft.figures["scaling"] = rows
    for count in counts:
        scenario, folder = ScenarioRun(session, plan.scenario), session.results.trial_folder()
        workload = replace(session.workload, dispatch=replace(dispatch, nodes=dispatch.nodes[:count]))
        scenario.outline = replace(session.basis.outline(plan.scenario, workload), qps=None)
        scenario.calibrate()
        # Making the job refuses a plan that does not fit.
        scenario.job("performance")
        session.results.commit()
        session.file(result := scenario.run("performance", folder), folder)
        if not (result.valid and result.score):
            return
        each = rows[0]["throughput"] / rows[0]["nodes"] if rows else result.score.value / count
        efficiency = 100 * result.score.value / count / each
        rows.append({"nodes": count, "throughput": result.score.value, "efficiency_percent": efficiency})
    session.draft.conclusion = (
        f"{counts[-1]} nodes answered {figure(rows[-1]['throughput'])} samples a second, each at "
        f"{figure(efficiency)}% of its rate among {counts[0]}."
    )
