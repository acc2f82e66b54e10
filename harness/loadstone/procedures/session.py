"""Gives a procedure what it needs to plan, run and file its trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadstone.analysis.verdict import Expectations
from loadstone.config.scenarios import ScenarioOptions
from loadstone.config.schema import EngineOptions
from loadstone.machine.resources import available_memory
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibrator
from loadstone.rules.rounds import Seeds
from loadstone.sdk.tracing import Level
from loadstone.store.folder import ResultFolder, free_bytes
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Job, Outcome, Runner
from loadstone.trial.messages import Workload
from loadstone.trial.result import Result
from loadstone.trial.spec import Trial


@dataclass(frozen=True)
class Basis:
    """Holds what the config says of all the trials of a command."""

    engine: EngineOptions
    seeds: Seeds
    trace: Level
    # False if the command only scores accuracy.
    timed: bool
    floors: Mapping[str, float]
    # The least and the most that the closed division allows of a metric, such as the length of the replies.
    ranges: Mapping[str, tuple[float, float]]
    # As a result's settings show them.
    rules: Mapping[str, object] | None
    # Of one node.
    cost_per_hour: float | None
    # For each config key that a user.conf sets, its line there.
    user_conf_lines: Mapping[str, str]
    # Makes the config as it is saved with the results.
    saved_config: Callable[[], dict[str, Any]]

    def outline(self, options: ScenarioOptions, workload: Workload) -> Trial:
        return planning.outline(options, workload, self.engine, self.seeds)


@dataclass
class SummaryDraft:
    """Collects what goes into the summary as the command runs, so that a stopped command keeps what it had."""

    # None leaves the verdict to the results.
    valid: bool | None = None
    conclusion: str | None = None
    figures: dict[str, object] = field(default_factory=dict)
    # False keeps an earlier result in its place, though the command came to its end.
    whole: bool = True


class Session:
    def __init__(
        self,
        basis: Basis,
        workload: Workload,
        warnings: list[str],
        runner: Runner,
        results: ResultFolder,
        progress: Progress,
    ) -> None:
        self.basis = basis
        self.workload = workload
        self.warnings = warnings
        self.runner = runner
        self.results = results
        self.progress = progress
        self.calibrator = Calibrator(
            runner, results, progress, warnings, check_cache=basis.timed, guessed_inputs=workload.guessed_inputs
        )
        self.draft = SummaryDraft()

    def outline(self, options: ScenarioOptions) -> Trial:
        return self.basis.outline(options, self.workload)

    def expectations(self, purpose: str | None, capacity: float | None, **settings: object) -> Expectations:
        return Expectations(
            purpose=purpose,
            floors=self.basis.floors,
            ranges=self.basis.ranges,
            capacity=capacity,
            settings={
                "model": self.workload.resources.resolved,
                "calibrated_rate": capacity,
                "rules": self.basis.rules,
                "generated_inputs": self.workload.generated,
                **settings,
            },
            warnings=tuple(self.warnings),
            better=self.workload.better,
            user_conf_lines=self.basis.user_conf_lines,
            guessed_inputs=self.workload.guessed_inputs,
            shapes=self.workload.shapes,
            cost_per_hour=self.basis.cost_per_hour,
            audio_seconds=self.workload.audio_seconds,
        )

    def announce(self, plan: str) -> None:
        """Print a plan, with the load that the nodes have already had."""
        if count := self.runner.untimed_requests:
            self.progress.note(f"Untimed requests, to check, size, warm up and calibrate: {count:,}.")
        self.progress.note(plan)

    def run(self, job: Job, folder: Path | None = None) -> Outcome:
        return self.runner.run(job, self.results, folder or self.results.trial_folder())

    def file(self, result: Result, folder: Path | None = None) -> None:
        """Count a result in the summary."""
        self.results.add(result, folder)
        self.progress.result(result)

    def check_fit(self, trial: Trial, seconds: float | None = None, max_duration: float | None = None) -> None:
        planning.check_fit(trial, seconds, max_duration, available_memory(), free_bytes(self.results.path))
