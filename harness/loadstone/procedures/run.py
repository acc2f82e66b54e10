"""Carries out `run`: calibrates every scenario, says how long it will all take, then runs them."""

from pathlib import Path

from loadstone.analysis.measures import spreads
from loadstone.machine.resources import available_memory
from loadstone.procedures import planning
from loadstone.procedures.command import Command
from loadstone.procedures.plans import RunPlan
from loadstone.procedures.scenario_run import ScenarioRun
from loadstone.procedures.session import Basis, Session
from loadstone.sdk.units import figure, rough_duration
from loadstone.store.folder import free_bytes
from loadstone.supervisor.runner import Halt, Job
from loadstone.trial.messages import Workload
from loadstone.trial.result import Result, Summary


def run_scenarios(command: Command, plan: RunPlan) -> Summary:
    def check(basis: Basis, workload: Workload) -> None:
        for options in plan.scenarios:
            trial = basis.outline(options, workload)
            if basis.timed:
                planning.check_fit(trial, None, None, available_memory(), free_bytes(plan.disk))

    return command.conduct(lambda session: _run_all(session, plan), check=check)


def _run_all(session: Session, plan: RunPlan) -> None:
    scenarios = [ScenarioRun(session, options) for options in plan.scenarios]
    mode, timed = plan.modes[0], []
    # Where the run in progress is filed, if it is a repeat.
    folder: Path | None = None
    try:
        for scenario in scenarios:
            scenario.calibrate()
        _announce(session, plan, scenarios)
        session.results.commit()
        # Repeats go round the scenarios, so that the machine's drift does not fall on one of them.
        for repeat in range(plan.repeats):
            for scenario in scenarios:
                for mode in plan.modes:
                    if not repeat or (mode == "performance" and not scenario.calibration.hopeless):
                        folder = session.results.trial_folder() if repeat else None
                        session.file(result := scenario.run(mode, folder), folder)
                        timed.append(result)
        if plan.repeats > 1:
            session.draft.figures["spread"] = spreads(timed)
    except Halt as halt:
        if halt.result.purpose:
            # The run gets a result of its own, so that a reader of the folder finds why it is missing.
            stand_in = scenario.never_ran(mode, halt.result.reasons)
            halt.result, halt.folder = stand_in.model_copy(update={"status": _stopped(halt.result)}), folder
        raise


def _stopped(result: Result) -> str:
    return "crashed" if result.status == "crashed" else "interrupted"


def _announce(session: Session, plan: RunPlan, scenarios: list[ScenarioRun]) -> None:
    lines, total = [], 0.0
    for scenario in scenarios:
        for mode in plan.modes:
            if mode == "accuracy" or not scenario.calibration.hopeless:
                job, times = scenario.job(mode), 1 if mode == "accuracy" else plan.repeats
                lines.append(_plan_line(job, times))
                total += times * (job.seconds or 0)
    if lines:
        session.announce("\n".join([f"Predicted duration: {rough_duration(total)}.", *lines]))


def _plan_line(job: Job, times: int) -> str:
    line = f"  {job.title}: {rough_duration(job.seconds or 0)}"
    if job.trial.scenario.chosen_load:
        line += f" at {figure(job.trial.qps or 0)} queries a second"
    return f"{line}, {times} times" if times > 1 else line
