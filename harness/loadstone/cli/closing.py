"""Prints the tables and the verdict at the end of a command."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.measures import bound_names
from loadstone.reports.answer import answer_of
from loadstone.reports.featured import featured_results, summary_warnings
from loadstone.reports.table import FAILING_WORDS, ReportTable, title_of
from loadstone.reports.tables import tables_of
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.units import figure
from loadstone.trial.result import Result, Summary

_COLOURS = {"valid": "green", "passed": "green", "best": "green", **dict.fromkeys(FAILING_WORDS, "red")}
_UNWRAPPED_WIDTH = 160
# A column that is no wider than this is never wrapped.
_NARROW = 12


def show_summary(console: Console, summary: Summary) -> None:
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    console.print()
    for table in tables_of(summary):
        if not table.page_only:
            _show_table(console, table)
    results = featured_results(summary)
    if summary.command == "run":
        _show_held_rate(console, results)
    for warning in summary_warnings(summary):
        console.print(f"warning: {warning}", style="yellow", soft_wrap=True)
    if not summary.valid and summary.command != "matrix":
        _show_problems(console, summary, results)
    _show_verdict(console, summary)


def _show_table(console: Console, table: ReportTable) -> None:
    console.print(_grid(table))
    if table.note:
        console.print(table.note)
    console.print()


def _show_held_rate(console: Console, results: Sequence[Result]) -> None:
    """Point out that a chosen rate which passed is not the peak."""
    for result in results:
        if scenario_named(result.scenario).chosen_load and result.mode == "performance" and result.valid:
            names = bound_names(saved_bounds(result))
            held = " and ".join(f"{name} within {figure(bound.limit * 1000)} ms" for bound, name in names.items())
            console.print(
                f"{result.scenario} held {held} at {figure(result.settings['qps'])} queries a second, "
                "which need not be its peak; `loadstone search` finds that.",
                soft_wrap=True,
            )
            return


def _show_problems(console: Console, summary: Summary, results: Sequence[Result]) -> None:
    def show(place: str, message: str, fix: str) -> None:
        console.print(f"{place}: {message}", style="red", soft_wrap=True)
        console.print(f"  Fix: {fix}", soft_wrap=True)

    for result in results:
        for reason in result.reasons:
            # The conclusion is printed last, and may quote a reason.
            if reason.message not in (summary.conclusion or ""):
                show(title_of(result), reason.message, reason.fix)
    for finding in summary.answer.get("findings", ()):
        show(finding["path"], finding["message"], finding["fix"])


def _show_verdict(console: Console, summary: Summary) -> None:
    dry_run = summary.command == "submit" and summary.valid and not summary.results
    if not dry_run:
        line = "VALID." if summary.valid else "INVALID."
        if summary.command != "check":
            line += f" Results are in {summary.folder}"
        console.print(line, style="bold", soft_wrap=True)
    if summary.conclusion:
        console.print(summary.conclusion, style="bold", soft_wrap=True)
    elif summary.command == "sweep" and (summary.valid or any(result.stages for result in summary.results)):
        answer = answer_of(summary)
        console.print(answer.sentence, answer.rest, style="bold", soft_wrap=True)


def _grid(table: ReportTable) -> Grid:
    grid = Grid(box=None, pad_edge=False)
    for number, title in enumerate([*table.labels, *table.numbers]):
        width = max(len(title), *(len(row[number]) for row in table.rows))
        is_text = number < len(table.labels)
        grid.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=width <= _NARROW)
    for row in table.rows:
        grid.add_row(*(Text(text, _COLOURS.get(text, "")) for text in row))
    return grid
