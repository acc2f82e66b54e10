"""Reads saved runs, has them judged against the first, and writes the comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loadstone.analysis.chosen_figures import PATHS
from loadstone.analysis.comparison import compare_estimates
from loadstone.analysis.differences import differences, facts_of
from loadstone.analysis.estimates import Estimates
from loadstone.analysis.measures import SCORE
from loadstone.reports.curves import overlay_curves
from loadstone.reports.gate import junit_of, markdown_of
from loadstone.reports.page import try_report
from loadstone.reports.subject import subject_of
from loadstone.sdk.errors import InputError, suggest
from loadstone.store.destination import check_destination
from loadstone.store.folder import ResultFolder
from loadstone.store.saved import Saved, read_saved
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary


@dataclass(frozen=True)
class ComparePlan:
    folders: Sequence[Path]
    # In percent.
    max_regression: float | None
    figures: Sequence[str]
    markdown: Path | None
    junit: Path | None
    out: Path | None
    overwrite: bool


def compare_runs(plan: ComparePlan, progress: Progress) -> Summary:
    if len(plan.folders) < 2:
        raise InputError("compare needs two or more result folders. Name the baseline first.")
    saved_runs = list(map(read_saved, plan.folders))
    for saved in saved_runs:
        if saved.summary.command == "matrix":
            raise InputError(
                f"{saved.summary.folder} is a matrix. Name its cells, such as {saved.summary.folder}/cells/01."
            )
    runs = dict(zip(_names(saved_runs), saved_runs, strict=True))
    check_out(plan.out, plan.folders, overwrite=plan.overwrite)
    estimates = {name: saved.estimates(plan.figures) for name, saved in runs.items()}
    check_figures(plan.figures, saved_runs[:1], list(estimates.values())[:1])
    invalid_runs = [name for name, saved in runs.items() if not saved.summary.valid]
    comparison = compare_estimates(estimates, invalid_runs, plan.max_regression)
    figures = {
        "runs": list(runs),
        "subjects": [subject_of(saved).line() for saved in saved_runs],
        "max_regression": plan.max_regression,
        "outcome": comparison.outcome,
        "repeats_needed": comparison.repeats_needed,
        "differences": differences_between(saved_runs),
        "changes": [change.saved() for change in comparison.changes],
        "curves": overlay_curves(runs),
    }
    results = ResultFolder("compare", plan.out, "compare", overwrite=plan.overwrite)
    summary = results.finish(comparison.passed, comparison.conclusion, figures)
    try_report(results.path, progress.warn)
    progress.summary(summary)
    for flag, file, render in (("--markdown", plan.markdown, markdown_of), ("--junit", plan.junit, junit_of)):
        if file:
            _export(flag, file, render(summary))
    return summary


def check_out(out: Path | None, folders: Iterable[Path], *, overwrite: bool) -> None:
    if out:
        if any(folder.resolve().is_relative_to(out.resolve()) for folder in folders):
            raise InputError(f"--out {out} holds a run that is being compared. Choose another.")
        check_destination(out, overwrite=overwrite)


def check_figures(names: Sequence[str], runs: Sequence[Saved], estimates: Sequence[Estimates]) -> None:
    """Refuse a figure that none of these runs has, since a gate on nothing would always pass."""
    found = {measure.chosen_as for each in estimates for measure in each}
    metrics = [metric for saved in runs for result in saved.summary.results for metric in result.accuracy or ()]
    for name in names:
        if name in found:
            continue
        where = runs[0].summary.folder if len(runs) == 1 else "any of the runs"
        if name not in (SCORE, *PATHS):
            known = [SCORE, *(metric for metric in metrics if metric != "coverage"), *PATHS]
            raise InputError(f"--figure: there is no figure '{name}' in {where}. {suggest(name, known)}")
        raise InputError(
            f"--figure: {name} was not measured in {where}. A search has only its peak, as `score`, and Offline has "
            "no latency. Choose another figure."
        )


def differences_between(runs: Sequence[Saved]) -> dict[str, list[object]]:
    facts = [facts_of(saved.summary, saved.system, saved.document) for saved in runs]
    differing = differences(facts)
    # What someone else's logs leave unsaid is not known to differ.
    told = [own for own, saved in zip(facts, runs, strict=True) if saved.from_logs]
    return {key: values for key, values in differing.items() if not told or any(own.get(key) for own in told)}


def _names(runs: Sequence[Saved]) -> list[str]:
    folders = [saved.summary.folder for saved in runs]
    plain = [folder.resolve().name for folder in folders]
    labelled = [saved.summary.label or name for saved, name in zip(runs, plain, strict=True)]
    numbered = [f"{number}: {folder}" for number, folder in enumerate(folders, 1)]
    return next(names for names in (labelled, plain, numbered) if len(set(names)) == len(names))


def _export(flag: str, file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Written in place, since it may be a pipe or a file that a CI runner holds open.
        file.write_text(text, "utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"{flag}: cannot write {file}: {error.strerror}. Name another file.") from error
