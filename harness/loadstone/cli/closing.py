"""Prints the tables and the verdict at the end of a command."""

from collections.abc import Collection, Sequence

from rich.console import Console

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.measures import bound_names
from loadstone.cli.layout import say, show_table
from loadstone.reports.answer import answer_of
from loadstone.reports.featured import featured_results, summary_warnings
from loadstone.reports.table import title_of
from loadstone.reports.tables import tables_of
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.units import figure
from loadstone.trial.result import Result, Summary


def show_summary(console: Console, summary: Summary, seen: Collection[str] = ()) -> None:
    """`seen` has the warnings that the reader has had already."""
    console.print()
    for table in tables_of(summary):
        if not table.page_only:
            show_table(console, table)
    results = featured_results(summary)
    if summary.command == "run":
        _show_held_rate(console, results)
    for warning in summary_warnings(summary, without=seen):
        say(console, f"warning: {warning}", "yellow")
    if not summary.valid and summary.command != "matrix":
        _show_problems(console, summary, results)
    _show_verdict(console, summary)


def _show_held_rate(console: Console, results: Sequence[Result]) -> None:
    """Point out that a chosen rate which passed is not the peak."""
    for result in results:
        if scenario_named(result.scenario).chosen_load and result.mode == "performance" and result.valid:
            names = bound_names(saved_bounds(result))
            held = " and ".join(f"{name} within {figure(bound.limit * 1000)} ms" for bound, name in names.items())
            say(
                console,
                f"{result.scenario} held {held} at {figure(result.settings['qps'])} queries a second, "
                "which need not be its peak; `loadstone search` finds that.",
            )
            return


def _show_problems(console: Console, summary: Summary, results: Sequence[Result]) -> None:
    def show(place: str, message: str, fix: str) -> None:
        say(console, f"{place}: {message}", "red")
        say(console, f"  Fix: {fix}")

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
        say(console, summary.conclusion, "bold")
    elif summary.command == "sweep" and (summary.valid or any(result.stages for result in summary.results)):
        answer = answer_of(summary)
        say(console, f"{answer.sentence} {answer.rest}".strip(), "bold")
