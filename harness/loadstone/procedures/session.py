"""What every measuring command does around its own trials: set up, file results, and close the folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadstone.config.loading import Loaded
from loadstone.errors import InputError, RunError
from loadstone.machine import available_memory
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibrator
from loadstone.reports.page import try_report
from loadstone.results.folder import ResultFolder, check_destination, free_bytes
from loadstone.results.result import Result, Summary
from loadstone.results.system import describe_system
from loadstone.results.verdict import Expectations
from loadstone.supervisor.placement import placed
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Job, Outcome, Runner
from loadstone.trial import Trial
from loadstone.worker.messages import Workload


@dataclass
class Answer:
    """A command's outcome. It is filled in as the command goes, so that a stopped one keeps what it had."""

    # None leaves the verdict to the results.
    valid: bool | None = None
    conclusion: str | None = None
    figures: dict[str, Any] = field(default_factory=dict)


class Session:
    def __init__(
        self,
        loaded: Loaded,
        workload: Workload,
        warnings: list[str],
        runner: Runner,
        results: ResultFolder,
        progress: Progress,
    ) -> None:
        self.config = loaded.config
        self.workload = workload
        self.warnings = warnings
        self.runner = runner
        self.results = results
        self.progress = progress
        self.calibrator = Calibrator(runner, results, progress)
        self.answer = Answer()

    def expectations(self, purpose: str | None, capacity: float | None, **settings: Any) -> Expectations:
        rules = self.config.rules and self.config.rules.model_dump()
        known = {"model": self.workload.resources.resolved, "calibrated_rate": capacity, "rules": rules}
        known |= {"generated_inputs": self.workload.generated, **settings}
        if rules and self.config.submission.rehearsal:
            known["rules"] = {**rules, "rehearsal": True}
        return Expectations(purpose, self.config.accuracy, capacity, known, tuple(self.warnings), self.workload.better)

    def run(self, job: Job, folder: Path | None = None) -> Outcome:
        return self.runner.run(job, self.results, folder or self.results.trial_folder())

    def file(self, result: Result, folder: Path | None = None) -> None:
        """Count a result in the summary."""
        self.results.add(result, folder)
        self.progress.result(result)

    def check_fit(self, trial: Trial, seconds: float | None = None, max_duration: float | None = None) -> None:
        planning.check_fit(trial, seconds, max_duration, available_memory(), free_bytes(self.results.path))


def conduct(
    command: str,
    loaded: Loaded,
    progress: Progress,
    body: Callable[[Session], None],
    *,
    check: Callable[[Workload], None] = lambda workload: None,
    resume: bool = False,
) -> Summary:
    """`check` may refuse before the weights load. `body` calls `results.commit` once its plan is accepted."""
    config = loaded.config
    if config.out:
        check_destination(config.out, overwrite=loaded.overwrite, resume=command if resume else None)
    sweeping = command == "sweep"
    with (
        placed(config, progress, sweeping=sweeping) as placement,
        Runner(*placement, progress, sweeping=sweeping) as runner,
    ):
        workload = runner.prepare()
        planning.check_workload(config, workload)
        warnings = [*loaded.warnings, *workload.warnings]
        if command == "run" and config.accuracy and "accuracy" not in config.modes:
            warnings.append("The accuracy floors were not checked, because `mode` is performance.")
        if Path("audit.config").exists():
            warnings.append("The audit.config in the working folder was ignored; plain LoadGen would have obeyed it.")
        for warning in warnings:
            progress.warn(warning)
        check(workload)
        progress.note(f"Connected to {workload.name}." if workload.dispatch else f"Loading {workload.name}.")
        runner.load()
        results = ResultFolder(command, config.out, loaded.name, resume=resume)
        results.write_context(config.document(), describe_system() | {"nodes": list(workload.node_systems)})
        return _execute(Session(loaded, workload, warnings, runner, results, progress), body)


def _execute(session: Session, body: Callable[[Session], None]) -> Summary:
    results, answer, completed, refused = session.results, session.answer, False, False
    try:
        body(session)
        completed = True
    except Halt as halt:
        session.file(halt.result, halt.folder)
        if halt.error:
            raise halt.error from None
        if halt.untimed:
            raise RunError(f"Nothing could be timed. {halt.result.reasons[0]}") from None
    except InputError:
        refused = not results.committed
        raise
    finally:
        if refused:
            results.roll_back()
        else:
            summary = results.finish(answer.valid if completed else False, answer.conclusion, answer.figures)
            try_report(results.path, session.progress.warn)
            session.progress.summary(summary)
    return summary
