"""`run`: calibrate every scenario, say how long it will all take, then run them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from loadstone.analysis.measures import spreads
from loadstone.analysis.verdict import unfinished_result
from loadstone.config.loading import Loaded
from loadstone.config.scenarios import Scenario, Server
from loadstone.config.schema import Mode
from loadstone.machine.resources import available_memory
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibration
from loadstone.procedures.session import Session, conduct
from loadstone.sdk.errors import InputError
from loadstone.sdk.tracing import FRAMEWORK, LEVELS
from loadstone.sdk.units import figure, rough_duration
from loadstone.store.folder import free_bytes
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Job
from loadstone.trial.messages import Workload
from loadstone.trial.result import Reason, Result, Summary
from loadstone.trial.spec import Trial

_MOST_RESIZES = 2
_MOST_TRACED = 20_000


def run_scenarios(loaded: Loaded, progress: Progress) -> Summary:
    config = loaded.config

    def check(workload: Workload) -> None:
        for scenario in config.scenarios.chosen():
            trial = planning.outline(config, scenario, workload)
            if "performance" in config.modes:
                planning.check_fit(trial, None, None, available_memory(), free_bytes(config.out or Path.cwd()))

    return conduct("run", loaded, progress, _run_all, check=check)


def _run_all(session: Session) -> None:
    config = session.config
    plans = [Plan(session, scenario) for scenario in config.scenarios.chosen()]
    mode, timed = config.modes[0], []
    # Where the run in progress is filed, if it is a repeat.
    folder: Path | None = None
    try:
        for plan in plans:
            plan.calibrate()
        _announce(session, plans)
        session.results.commit()
        # Repeats go round the scenarios, so that the machine's drift does not fall on one of them.
        for repeat in range(config.repeats):
            for plan in plans:
                for mode in config.modes:
                    if not repeat or (mode == "performance" and not plan.calibration.hopeless):
                        folder = session.results.trial_folder() if repeat else None
                        session.file(result := plan.run(mode, folder), folder)
                        timed.append(result)
        if config.repeats > 1:
            session.answer.figures["spread"] = spreads(timed)
    except Halt as halt:
        if halt.result.purpose:
            # The run gets a result of its own, so that a reader of the folder finds why it is missing.
            stand_in = plan.never_ran(mode, halt.result.reasons)
            halt.result, halt.folder = stand_in.model_copy(update={"status": _stopped(halt.result)}), folder
        raise


def _stopped(result: Result) -> str:
    return "crashed" if result.status == "crashed" else "interrupted"


def _announce(session: Session, plans: list["Plan"]) -> None:
    lines, total = [], 0.0
    for plan in plans:
        for mode in session.config.modes:
            if mode == "accuracy" or not plan.calibration.hopeless:
                job, times = plan.job(mode), 1 if mode == "accuracy" else session.config.repeats
                rate = f" at {figure(job.trial.qps or 0)} queries a second" if job.trial.scenario == "Server" else ""
                lines.append(
                    f"  {job.title}: {rough_duration(job.seconds or 0)}{rate}" + f", {times} times" * (times > 1)
                )
                total += times * (job.seconds or 0)
    if lines:
        session.announce("\n".join([f"Predicted duration: {rough_duration(total)}.", *lines]))


@dataclass
class Plan:
    """One scenario, from its calibration to its results."""

    session: Session
    scenario: Scenario
    outline: Trial = field(init=False)
    calibration: Calibration = field(init=False)

    def __post_init__(self) -> None:
        self.outline = planning.outline(self.session.config, self.scenario, self.session.workload)

    def calibrate(self) -> None:
        session, scenario = self.session, self.scenario
        session.progress.note(f"Calibrating {scenario.name}.")
        self.calibration = session.calibrator.calibrate(self.outline)
        if isinstance(scenario, Server) and scenario.qps is None and "performance" in session.config.modes:
            self.calibration = session.calibrator.find_rate(self.outline, self.calibration.rate)

    def job(self, mode: Mode) -> Job:
        trial = planning.complete(self.outline, mode, self.calibration)
        seconds = planning.predicted_seconds(trial, self.calibration.rate)
        trial = replace(trial, trace=self.session.config.trace)
        if LEVELS.index(trial.trace) >= FRAMEWORK and (samples := seconds * self.calibration.rate) > _MOST_TRACED:
            raise InputError(
                f"{trial.scenario} would trace the operators of up to {samples:,.0f} samples, and memory allows "
                f"{_MOST_TRACED:,}. Lower --duration, or use --trace model."
            )
        limit = self.scenario.max_duration if mode == "performance" else None
        self.session.check_fit(trial, seconds, limit)
        return Job(trial, self.session.expectations(None, self.calibration.capacity), seconds, limit)

    def run(self, mode: Mode, folder: Path | None = None) -> Result:
        session, outline = self.session, self.outline
        if mode == "performance" and self.calibration.hopeless:
            return self.never_ran(mode, [self.calibration.hopeless])
        session.calibrator.warm_up.ensure(outline)
        folder = folder or session.results.scenario_folder(outline.scenario, mode)
        sized_by_us = outline.qps is None and outline.expected_latency is None
        for resizes_left in range(_MOST_RESIZES, -1, -1):
            result = session.run(self.job(mode), folder).result
            if not (resizes_left and sized_by_us and [reason.code for reason in result.reasons] == ["too_short"]):
                break
            # Only the length was wrong, never the score, so running again picks no lucky result.
            session.progress.note(f"{outline.scenario} ran faster than calibrated and ended early; running it longer.")
            session.results.retire(folder)
            self.calibration = Calibration(1.1 * (result.throughput or 0) / outline.samples_per_query)
        return result

    def never_ran(self, mode: Mode, reasons: list[Reason]) -> Result:
        changes = {"status": "interrupted", "reasons": reasons, "warnings": list(self.session.warnings)}
        return unfinished_result(replace(self.outline, mode=mode)).model_copy(update=changes)
