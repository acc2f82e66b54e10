"""Reads saved runs, has them judged against the first, and writes the comparison."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import yaml

from loadstone.analysis.comparison import compare_estimates
from loadstone.analysis.differences import Facts, differences, facts_of
from loadstone.analysis.estimates import Estimates, estimates_of
from loadstone.reports.curves import overlay_curves
from loadstone.reports.page import try_report
from loadstone.sdk.errors import InputError
from loadstone.store.destination import check_destination
from loadstone.store.folder import ResultFolder
from loadstone.store.saved import Saved, read_records, read_saved
from loadstone.supervisor.progress import Progress
from loadstone.trial.result import Summary


def compare_runs(
    folders: Sequence[Path], max_regression: float | None, out: Path | None, overwrite: bool, progress: Progress
) -> Summary:
    if len(folders) < 2:
        raise InputError("compare needs two or more result folders. Name the baseline first.")
    runs = dict(zip(_labels(folders), map(read_saved, folders), strict=True))
    if out:
        if any(folder.resolve().is_relative_to(out.resolve()) for folder in folders):
            raise InputError(f"--out {out} holds a run that is being compared. Choose another.")
        check_destination(out, overwrite=overwrite)
    estimates = {label: _estimates(saved) for label, saved in runs.items()}
    invalid_runs = [label for label, saved in runs.items() if not saved.summary.valid]
    comparison = compare_estimates(estimates, invalid_runs, max_regression)
    figures = {
        "runs": list(runs),
        "differences": differences([_facts(saved) for saved in runs.values()]),
        "changes": [change.saved() for change in comparison.changes],
        "curves": overlay_curves(runs),
    }
    results = ResultFolder("compare", out, "compare", overwrite=overwrite)
    summary = results.finish(comparison.passed, comparison.conclusion, figures)
    try_report(results.path, progress.warn)
    progress.summary(summary)
    return summary


def _labels(folders: Sequence[Path]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) == len(names):
        return names
    return [f"{number}: {folder}" for number, folder in enumerate(folders, 1)]


def _estimates(saved: Saved) -> Estimates:
    return estimates_of(saved.summary, [partial(read_records, folder) for folder in saved.folders])


def _facts(saved: Saved) -> Facts:
    config = yaml.safe_load(saved.config) or {}
    return facts_of(saved.summary, saved.system, config)
