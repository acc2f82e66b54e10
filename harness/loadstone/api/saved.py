"""Offers a function for each command that works from what is saved."""

import os
from collections.abc import Sequence
from pathlib import Path

from loadstone.api.arguments import checked, listed
from loadstone.api.results import Summary, opened
from loadstone.procedures.check import check_submission
from loadstone.procedures.compare import ComparePlan, compare_runs
from loadstone.procedures.trend import find_trend
from loadstone.reports.page import write_report
from loadstone.sdk.units import Percent
from loadstone.store.saved import read_saved
from loadstone.supervisor.progress import WATCHER


def load(folder: str | os.PathLike[str]) -> Summary:
    """Open a result folder, or one with only LoadGen's logs."""
    saved = read_saved(Path(folder))
    return opened(saved.summary, saved.folders)


def check(tree: str | os.PathLike[str], *, round: str | None = None, checker: str | Path | None = None) -> Summary:
    """Check a submission tree, with MLCommons' `checker` too if it is given. The summary has `findings`."""
    return opened(check_submission(Path(tree), round, _path(checker), WATCHER.get()))


def report(folder: str | os.PathLike[str], *, csv: bool = False) -> Path:
    """Rebuild a result folder's page and return it. With `csv`, each result's records are exported too."""
    return write_report(Path(folder), csv=csv)


def compare(
    *folders: str | os.PathLike[str],
    max_regression: float | str | None = None,
    figures: str | Sequence[str] | None = None,
    markdown: str | Path | None = None,
    junit: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Compare runs with the first. The summary has `outcome`, `changes` and `differences`.

    `max_regression` is in percent.
    """
    limit = checked("--max-regression", max_regression, Percent | None, "a percentage, such as 5%")
    plan = ComparePlan(
        list(map(Path, folders)), limit, listed(figures), _path(markdown), _path(junit), _path(out), overwrite
    )
    return opened(compare_runs(plan, WATCHER.get()))


def trend(
    folder: str | os.PathLike[str],
    *,
    figures: str | Sequence[str] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Follow each figure over the results in a folder. The summary has `series` and `steps`."""
    return opened(find_trend(Path(folder), listed(figures), _path(out), overwrite, WATCHER.get()))


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None
