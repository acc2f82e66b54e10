"""The tables and verdict at the end of a command."""

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from loadstone.reports.table import ReportTable, title_of
from loadstone.reports.tables import featured, tables_of, warnings_of
from loadstone.sdk.units import figure
from loadstone.trial.result import Summary

_COLOURS = {"valid": "green", "passed": "green", "INVALID": "red", "failed": "red", "regression": "red"}
_UNWRAPPED_WIDTH = 160
_SHORT = 12


def show_summary(console: Console, summary: Summary) -> None:
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    console.print()
    for table in (table for table in tables_of(summary) if not table.page_only):
        console.print(_grid(table), *[table.note] * bool(table.note), "", sep="\n")
    results = featured(summary)
    for result in results:
        if summary.command == "run" and result.scenario == "Server" and result.mode == "performance" and result.valid:
            settings = result.settings
            console.print(
                f"Server held p{settings['percentile']:g} within {figure(settings['latency_bound_ms'])} ms at "
                f"{figure(settings['qps'])} queries a second, which need not be its peak; `loadstone search` "
                f"finds that.",
                soft_wrap=True,
            )
            break
    for warning in warnings_of(results):
        console.print(f"warning: {warning}", style="yellow", soft_wrap=True)
    for result in () if summary.valid else results:
        for reason in result.reasons:
            if reason.message not in (summary.conclusion or ""):
                console.print(f"{title_of(result)}: {reason.message}", style="red", soft_wrap=True)
                console.print(f"  Fix: {reason.fix}", soft_wrap=True)
    for finding in () if summary.valid else summary.answer.get("findings", ()):
        console.print(f"{finding['path']}: {finding['message']}", style="red", soft_wrap=True)
        console.print(f"  Fix: {finding['fix']}", soft_wrap=True)
    place = f" Results are in {summary.folder}" * (summary.command != "check")
    dry_run = summary.command == "submit" and summary.valid and not summary.results
    if not dry_run:
        console.print(f"{'VALID' if summary.valid else 'INVALID'}.{place}", style="bold", soft_wrap=True)
    if summary.conclusion:
        console.print(summary.conclusion, style="bold", soft_wrap=True)


def _grid(table: ReportTable) -> Grid:
    grid = Grid(box=None, pad_edge=False)
    for number, title in enumerate([*table.labels, *table.numbers]):
        short = max(len(title), *(len(row[number]) for row in table.rows)) <= _SHORT
        grid.add_column(
            title, justify="left" if number < len(table.labels) else "right", overflow="fold", no_wrap=short
        )
    for row in table.rows:
        grid.add_row(*(Text(text, _COLOURS.get(text, "")) for text in row))
    return grid
