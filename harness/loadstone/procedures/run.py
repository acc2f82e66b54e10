"""`run`: calibrate every scenario, say how long it will all take, then run them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loadstone.config.loading import Loaded
from loadstone.config.scenarios import Scenario, Server
from loadstone.config.schema import Mode
from loadstone.config.units import figure, rough_duration
from loadstone.errors import InputError, RunError
from loadstone.machine import available_memory
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibration, Calibrator
from loadstone.results.folder import ResultFolder, check_destination, free_bytes
from loadstone.results.result import Reason, Result, Summary
from loadstone.results.system import describe_system
from loadstone.results.verdict import Expectations, unfinished_result
from loadstone.supervisor.local_nodes import local_nodes
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Job, Runner
from loadstone.trial import Trial
from loadstone.worker.messages import Workload

_MOST_RESIZES = 2


def run_scenarios(loaded: Loaded, progress: Progress, *, overwrite: bool) -> Summary:
    config = loaded.config
    if config.out:
        check_destination(config.out, overwrite=overwrite)
    with local_nodes(config, progress) as placed, Runner(placed, progress) as runner:
        workload = runner.prepare()
        planning.check_workload(config, workload)
        warnings = [*loaded.warnings, *_warnings(loaded, workload)]
        for warning in warnings:
            progress.warn(warning)
        plans = []
        for scenario in config.scenarios.chosen():
            plans.append(_Plan(scenario, planning.outline(config, scenario, workload)))
            if "performance" in config.modes:
                _check_fit(plans[-1].outline, None, None, config.out or Path.cwd())
        progress.note(f"Connected to {workload.name}." if workload.dispatch else f"Loading {workload.name}.")
        runner.load()
        results = ResultFolder("run", config.out, loaded.name)
        results.write_context(config.document(), describe_system() | {"nodes": list(workload.node_systems)})
        return _Run(loaded, workload, tuple(warnings), runner, results, progress).execute(plans)


def _warnings(loaded: Loaded, workload: Workload) -> list[str]:
    warnings = list(workload.warnings)
    if loaded.config.accuracy and "accuracy" not in loaded.config.modes:
        warnings.append("The accuracy floors were not checked, because `mode` is performance.")
    if Path("audit.config").exists():
        warnings.append("The audit.config in the working folder was ignored; plain LoadGen would have obeyed it.")
    return warnings


def _check_fit(trial: Trial, seconds: float | None, max_duration: float | None, folder: Path) -> None:
    planning.check_fit(trial, seconds, max_duration, available_memory(), free_bytes(folder))


@dataclass
class _Plan:
    scenario: Scenario
    outline: Trial
    calibration: Calibration = field(init=False)


class _Run:
    def __init__(
        self,
        loaded: Loaded,
        workload: Workload,
        warnings: tuple[str, ...],
        runner: Runner,
        results: ResultFolder,
        progress: Progress,
    ) -> None:
        self._config = loaded.config
        self._workload = workload
        self._warnings = warnings
        self._runner = runner
        self._results = results
        self._progress = progress
        self._calibrator = Calibrator(runner, results, progress)

    def execute(self, plans: list[_Plan]) -> Summary:
        completed = refused = False
        mode = self._config.modes[0]
        try:
            for plan in plans:
                self._calibrate(plan)
            try:
                self._announce(plans)
            except InputError:
                refused = True
                raise
            self._results.commit()
            for plan in plans:
                for mode in self._config.modes:
                    self._file(self._run(plan, mode))
            completed = True
        except Halt as halt:
            self._halt(halt, replace(plan.outline, mode=mode))
        finally:
            if refused:
                self._results.roll_back()
            else:
                self._progress.summary(summary := self._results.finish(completed=completed))
        return summary

    def _calibrate(self, plan: _Plan) -> None:
        self._progress.note(f"Calibrating {plan.scenario.name}.")
        plan.calibration = Calibration(self._calibrator.measure(plan.outline))
        if isinstance(plan.scenario, Server) and plan.scenario.qps is None and "performance" in self._config.modes:
            plan.calibration = self._calibrator.find_rate(plan.outline, plan.calibration.rate)

    def _announce(self, plans: list[_Plan]) -> None:
        jobs = [
            self._job(plan, mode)
            for plan in plans
            for mode in self._config.modes
            if mode == "accuracy" or not plan.calibration.hopeless
        ]
        lines = [f"Predicted duration: {rough_duration(sum(job.seconds or 0 for job in jobs))}."]
        for job in jobs:
            rate = f" at {figure(job.trial.qps or 0)} queries a second" if job.trial.scenario == "Server" else ""
            lines.append(f"  {job.title}: {rough_duration(job.seconds or 0)}{rate}")
        if jobs:
            self._progress.note("\n".join(lines))

    def _job(self, plan: _Plan, mode: Mode) -> Job:
        trial = planning.complete(plan.outline, mode, plan.calibration)
        seconds = planning.predicted_seconds(trial, plan.calibration.rate)
        limit = plan.scenario.max_duration if mode == "performance" else None
        _check_fit(trial, seconds, limit, self._results.path)
        settings: dict[str, Any] = {
            "model": self._workload.resources.resolved,
            "calibrated_rate": plan.calibration.rate,
            "rules": self._config.rules and self._config.rules.model_dump(),
        }
        expectations = Expectations(None, self._config.accuracy, plan.calibration.rate, settings, self._warnings)
        return Job(trial, expectations, seconds, limit)

    def _run(self, plan: _Plan, mode: Mode) -> Result:
        if mode == "performance" and plan.calibration.hopeless:
            return self._never_ran(plan.outline, [plan.calibration.hopeless])
        self._calibrator.warm_up(plan.outline)
        folder = self._results.scenario_folder(plan.scenario.name, mode)
        sized_by_us = plan.outline.qps is None and plan.outline.expected_latency is None
        for resizes_left in range(_MOST_RESIZES, -1, -1):
            result = self._runner.run(self._job(plan, mode), self._results, folder).result
            if not (resizes_left and sized_by_us and [reason.code for reason in result.reasons] == ["too_short"]):
                break
            # Only the length was wrong, never the score, so running again picks no lucky result.
            self._progress.note(f"{plan.scenario.name} ran faster than calibrated and ended early; running it longer.")
            folder.rename(self._results.trial_folder())
            plan.calibration = Calibration(1.1 * (result.throughput or 0) / plan.outline.samples_per_query)
        return result

    def _halt(self, halt: Halt, trial: Trial) -> None:
        result = halt.result
        if result.purpose:
            status = "crashed" if result.status == "crashed" else "interrupted"
            self._file(self._never_ran(trial, result.reasons).model_copy(update={"status": status}))
        else:
            self._file(result)
        if halt.error:
            raise halt.error from None
        if result.purpose == "warm-up" and not (result.counts and result.counts.ok):
            raise RunError(f"Nothing could be timed. {result.reasons[0]}")

    def _never_ran(self, trial: Trial, reasons: list[Reason]) -> Result:
        changes = {"status": "interrupted", "reasons": reasons, "warnings": list(self._warnings)}
        return unfinished_result(trial).model_copy(update=changes)

    def _file(self, result: Result) -> None:
        self._results.add(result)
        self._progress.result(result)
