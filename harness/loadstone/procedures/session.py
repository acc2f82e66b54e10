"""What every measuring command does around its own trials: set up, file results, and close the folder."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from loadstone.analysis.verdict import Expectations
from loadstone.config.loading import Loaded
from loadstone.machine.resources import available_memory
from loadstone.machine.system import describe_system
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibrator
from loadstone.reports.page import try_report
from loadstone.sdk.errors import InputError, RunError
from loadstone.store.destination import held
from loadstone.store.folder import ResultFolder, free_bytes
from loadstone.supervisor.placement import placed
from loadstone.supervisor.progress import Progress
from loadstone.supervisor.runner import Halt, Job, Outcome, Runner
from loadstone.toolkit.interrupts import uninterrupted
from loadstone.trial.messages import Workload
from loadstone.trial.result import Result, Summary
from loadstone.trial.spec import Trial


@dataclass
class Answer:
    """A command's outcome. It is filled in as the command goes, so that a stopped one keeps what it had."""

    # None leaves the verdict to the results.
    valid: bool | None = None
    conclusion: str | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    # False keeps an earlier result in its place, though the command came to its end.
    whole: bool = True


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
        self.calibrator = Calibrator(
            runner, results, progress, warnings, check_cache="performance" in self.config.modes
        )
        self._user_conf_lines = loaded.user_conf_lines
        self.answer = Answer()

    def expectations(self, purpose: str | None, capacity: float | None, **settings: Any) -> Expectations:
        rules = self.config.rules and self.config.rules.model_dump()
        known = {"model": self.workload.resources.resolved, "calibrated_rate": capacity, "rules": rules}
        known |= {"generated_inputs": self.workload.generated, **settings}
        if rules and self.config.submission.rehearsal:
            known["rules"] = {**rules, "rehearsal": True}
        return Expectations(
            purpose,
            self.config.accuracy,
            capacity,
            known,
            tuple(self.warnings),
            self.workload.better,
            self._user_conf_lines,
            self.workload.shapes,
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
    resumable = command if resume else None
    sweeping = command == "sweep"
    with (
        held(config.out, progress.warn, overwrite=loaded.overwrite, resume=resumable)
        if config.out
        else nullcontext() as out,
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
        if workload.dispatch and planning.saturates(command, config):
            workload = runner.size_windows(workload)
        system = describe_system() | {"nodes": list(workload.node_systems)}
        results = ResultFolder(command, out, loaded.name, resume=resume, note=progress.warn)
        return _execute(Session(loaded, workload, warnings, runner, results, progress), system, body)


def _execute(session: Session, system: dict[str, Any], body: Callable[[Session], None]) -> Summary:
    results, answer, progress = session.results, session.answer, session.progress
    valid: bool | None = False
    whole = refused = False
    try:
        results.write_context(session.config.document(), system)
        if results.replacing:
            progress.note(f"Writing to {results.path}. The result in {results.out} stays until this one is whole.")
        body(session)
        tried = [result for result in results.counted if result.counts]
        valid, whole = answer.valid, answer.whole and (not tried or any(map(_was_timed, tried)))
    except Halt as halt:
        session.file(halt.result, halt.folder)
        if halt.error:
            raise halt.error from None
        timed = results.committed and any(map(_was_timed, results.counted))
        if halt.untimed and not timed:
            raise RunError(f"Nothing could be timed. {halt.result.reasons[0]}") from None
        # Samples that fail in a timed trial are a verdict on the system, and so a result.
        whole = timed and answer.whole
    except InputError:
        refused = not results.committed
        raise
    finally:
        with uninterrupted():
            if refused:
                results.roll_back()
            else:
                report = partial(try_report, warn=progress.warn)
                summary = results.finish(valid, answer.conclusion, answer.figures, whole=whole, report=report)
                progress.summary(summary)
    return summary


def _was_timed(result: Result) -> bool:
    return bool(result.counts and result.counts.ok) and result.purpose not in ("warm-up", "calibration")
