"""`scale`: Offline throughput on more and more of the same nodes."""

from dataclasses import replace

from loadstone.config.loading import Loaded
from loadstone.procedures import planning
from loadstone.procedures.run import Plan
from loadstone.procedures.session import Session, conduct
from loadstone.sdk.errors import InputError
from loadstone.sdk.units import figure
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary


def scale_out(loaded: Loaded, progress: Progress) -> Summary:
    config = loaded.config
    most = len(config.nodes.urls) or (config.cluster.nodes if config.cluster else config.nodes.local) or 0
    counts = sorted(set(config.scale.counts or [*(2**power for power in range(most.bit_length())), most]))
    if not most or counts[-1] > most:
        raise InputError(
            f"`scale` needs {max(2, counts[-1])} nodes, and has {most}. Set cluster.nodes, nodes.local or nodes.urls."
        )
    return conduct("scale", loaded, progress, lambda session: _run(session, counts))


def _run(session: Session, counts: list[int]) -> None:
    (scenario,), dispatch = session.config.scenarios.chosen(), session.workload.dispatch
    assert dispatch is not None
    rows = session.answer.figures.setdefault("scaling", [])
    for count in counts:
        plan, folder = Plan(session, scenario), session.results.trial_folder()
        workload = replace(session.workload, dispatch=replace(dispatch, nodes=dispatch.nodes[:count]))
        plan.outline = replace(planning.outline(session.config, scenario, workload), qps=None)
        plan.calibrate()
        # Making the job refuses a plan that does not fit.
        plan.job("performance")
        session.results.commit()
        session.file(result := plan.run("performance", folder), folder)
        if not (result.valid and result.score):
            return
        each = rows[0]["throughput"] / rows[0]["nodes"] if rows else result.score.value / count
        efficiency = 100 * result.score.value / count / each
        rows.append({"nodes": count, "throughput": result.score.value, "efficiency_percent": efficiency})
    session.answer.conclusion = (
        f"{counts[-1]} nodes answered {figure(rows[-1]['throughput'])} samples a second, each at "
        f"{figure(efficiency)}% of its rate among {counts[0]}."
    )
