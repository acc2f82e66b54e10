"""Takes one scenario from its calibration to its results."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from loadstone.analysis.verdict import unfinished_result
from loadstone.config.scenarios import ScenarioOptions, Server
from loadstone.config.schema import Mode
from loadstone.procedures import planning
from loadstone.procedures.calibration import Calibration
from loadstone.procedures.session import Session
from loadstone.sdk.errors import InputError
from loadstone.sdk.tracing import FRAMEWORK, LEVELS
from loadstone.supervisor.runner import Job
from loadstone.trial.result import Reason, Result
from loadstone.trial.spec import Trial

_MOST_RESIZES = 2
_MOST_TRACED = 20_000


@dataclass
class ScenarioRun:
    session: Session
    options: ScenarioOptions
    outline: Trial = field(init=False)
    calibration: Calibration = field(init=False)

    def __post_init__(self) -> None:
        self.outline = self.session.outline(self.options)

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def rate_is_auto(self) -> bool:
        return isinstance(self.options, Server) and self.options.qps is None

    def calibrate(self) -> None:
        session = self.session
        session.progress.note(f"Calibrating {self.name}.")
        self.calibration = session.calibrator.calibrate(self.outline)
        if self.rate_is_auto and session.basis.timed:
            self.calibration = session.calibrator.find_rate(self.outline, self.calibration.rate)

    def job(self, mode: Mode) -> Job:
        trial = planning.complete(self.outline, mode, self.calibration)
        seconds = planning.predicted_seconds(trial, self.calibration.rate)
        trial = replace(trial, trace=self.session.basis.trace)
        if LEVELS.index(trial.trace) >= FRAMEWORK and (samples := seconds * self.calibration.rate) > _MOST_TRACED:
            raise InputError(
                f"{trial.scenario} would trace the operators of up to {samples:,.0f} samples, and memory allows "
                f"{_MOST_TRACED:,}. Lower --duration, or use --trace model."
            )
        limit = self.options.max_duration if mode == "performance" else None
        self.session.check_fit(trial, seconds, limit)
        return Job(trial, self.session.expectations(None, self.calibration.capacity), seconds, limit)

    def run(self, mode: Mode, folder: Path | None = None) -> Result:
        session, outline = self.session, self.outline
        if mode == "performance" and self.calibration.hopeless:
            return self.never_ran(mode, [self.calibration.hopeless])
        session.calibrator.warm_up.ensure(outline)
        folder = folder or session.results.scenario_folder(self.name, mode)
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
