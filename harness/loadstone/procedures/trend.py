"""Carries out `trend`: puts a folder's results in the order of their dates, and marks the steps in each figure."""

import math
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from loadstone.analysis.accuracy_changes import direction_of
from loadstone.analysis.estimates import Estimate
from loadstone.analysis.measures import Measure
from loadstone.analysis.steps import Step, find_steps, last_stands_out
from loadstone.procedures.compare import check_figures, check_out, differences_between
from loadstone.reports.page import try_report
from loadstone.reports.subject import subject_of
from loadstone.reports.trend_tables import name_of_point, size_of_step
from loadstone.sdk.errors import InputError
from loadstone.sdk.metric import Direction
from loadstone.sdk.units import counted, figure
from loadstone.store.folder import ResultFolder
from loadstone.store.layout import SUMMARY
from loadstone.store.saved import Saved, read_saved
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary
from loadstone.trial.summary_rows import TrendPoint, TrendSeries, TrendStep

_MEASURING = ("run", "search", "sweep", "scale", "tune")
# Smaller moves than these, in percent, are no steps. A machine's speed drifts, and its answers do not.
_LEAST_FOR_SPEED, _LEAST_FOR_ACCURACY = 5.0, 0.1
# Steps are found among logarithms, so this stands in for a zero.
_NEARLY_ZERO = 1e-12


def find_trend(folder: Path, figures: Sequence[str], out: Path | None, overwrite: bool, progress: Progress) -> Summary:
    warnings: list[str] = []
    runs = sorted(_read_runs(folder, warnings), key=_date)
    if len(runs) < 2:
        raise InputError(
            f"{folder} holds {counted(len(runs), 'result folder')} of {', '.join(_MEASURING)}, and a trend needs two "
            "or more. Name the folder that they are in."
        )
    check_out(out, [saved.summary.folder for saved in runs], overwrite=overwrite)
    estimates = [saved.estimates(figures) for saved in runs]
    check_figures(figures, runs, estimates)
    warnings += _warnings_about(runs)
    series: list[TrendSeries] = []
    steps: list[TrendStep] = []
    for measure in dict.fromkeys(measure for each in estimates for measure in each):
        having = [(saved, each[measure]) for saved, each in zip(runs, estimates, strict=True) if measure in each]
        having = [
            (saved, estimate) for saved, estimate in having if estimate.value is not None and not estimate.invalid
        ]
        if len(having) < 2:
            continue
        points = [_point(saved, estimate.value or 0, folder) for saved, estimate in having]
        series.append(TrendSeries(name=measure.name, unit=measure.unit, points=points))
        values = [max(_NEARLY_ZERO, abs(point["value"])) for point in points]
        least = _LEAST_FOR_ACCURACY if having[0][1].accuracy else _LEAST_FOR_SPEED
        found = find_steps(values, least)
        steps += [_saved_step(measure, step, points, having) for step in found]
        if last_stands_out(values, found, least):
            warnings.append(
                f"The latest {measure.name}, {figure(points[-1]['value'])} {measure.unit}, stands out. "
                "The next result will show whether it is a step."
            )
    if not series:
        raise InputError(
            f"no figure is valid in two of the results in {folder}. Give them the same scenario and, in Server, --qps."
        )
    results = ResultFolder("trend", out, "trend", overwrite=overwrite)
    answer = {"series": series, "steps": steps, "subjects": [subject_of(runs[-1]).line()], "warnings": warnings}
    summary = results.finish(True, _conclusion(len(runs), steps), answer)
    try_report(results.path, progress.warn)
    progress.summary(summary)
    return summary


def _read_runs(folder: Path, warnings: list[str]) -> list[Saved]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one that holds result folders.")
    runs = []
    for place, inner, files in os.walk(folder):
        inner[:] = [] if SUMMARY in files else sorted(name for name in inner if not name.startswith("."))
        if SUMMARY in files:
            try:
                runs.append(read_saved(Path(place)))
            except InputError as error:
                warnings.append(f"A result was left out: {error}")
    return [saved for saved in runs if saved.summary.command in _MEASURING]


def _date(saved: Saved) -> datetime:
    summary = saved.summary
    if not summary.date:
        return datetime.fromtimestamp((summary.folder / SUMMARY).stat().st_mtime, UTC)
    try:
        return datetime.fromisoformat(summary.date).astimezone(UTC)
    except ValueError:
        raise InputError(
            f"{summary.folder / SUMMARY}: '{summary.date:.40}' is not a date. Write it in ISO 8601."
        ) from None


def _warnings_about(runs: Sequence[Saved]) -> list[str]:
    warnings = []
    if undated := sum(not saved.summary.date for saved in runs):
        warnings.append(f"{undated} of the results hold no date, which is assumed to be that of their {SUMMARY}.")
    if invalid := [saved.summary.folder.name for saved in runs if not saved.summary.valid]:
        warnings.append(f"The invalid figures of {', '.join(invalid):.200} were left out.")
    if len(models := list(dict.fromkeys(subject_of(saved).model for saved in runs))) > 1:
        warnings.append(f"The results are of {len(models)} different models or servers: {', '.join(models):.200}.")
    return warnings


def _point(saved: Saved, value: float, folder: Path) -> TrendPoint:
    summary = saved.summary
    return TrendPoint(
        folder=summary.folder.relative_to(folder).as_posix(),
        date=_date(saved).isoformat(timespec="seconds"),
        commit=summary.commit,
        label=summary.label,
        value=value,
    )


def _saved_step(
    measure: Measure, step: Step, points: Sequence[TrendPoint], having: Sequence[tuple[Saved, Estimate]]
) -> TrendStep:
    (earlier, _), (saved, estimate) = having[step.position - 1 : step.position + 1]
    better: Direction | None = "lower" if measure.lower_is_better else "higher"
    if estimate.accuracy:
        better = direction_of(estimate.accuracy.metric, estimate.accuracy.better)
    moved = "lower" if step.after < step.before else "higher"
    verdict = "changed"
    if better:
        verdict = "better" if moved == better else "worse"
    before, after = (level if level > _NEARLY_ZERO else 0.0 for level in (step.before, step.after))
    return TrendStep(
        name=measure.name,
        unit=measure.unit,
        first=points[step.position],
        position=step.position,
        before=before,
        after=after,
        change_percent=100 * (after / before - 1) if before else None,
        verdict=verdict,
        differences=list(differences_between([earlier, saved])),
    )


def _conclusion(runs: int, steps: Sequence[TrendStep]) -> str:
    if not steps:
        return f"No figure shows a step over {runs} results."
    latest = max(steps, key=lambda step: (step["first"]["date"], abs(step["change_percent"] or math.inf)))
    return (
        f"{latest['name']} went from {figure(latest['before'])} to {figure(latest['after'])} {latest['unit']} "
        f"({size_of_step(latest)}, {latest['verdict']}) at {name_of_point(latest['first'])}. "
        f"The {runs} results show {counted(len(steps), 'step')} in all."
    )
