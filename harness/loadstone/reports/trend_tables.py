"""Makes a trend's tables."""

from collections.abc import Iterator, Sequence

from loadstone.reports.subject import date_text
from loadstone.reports.table import ReportTable, cell
from loadstone.trial.result import Summary
from loadstone.trial.summary_rows import TrendPoint, TrendSeries, TrendStep


def size_of_step(step: TrendStep) -> str:
    return "from zero" if step["change_percent"] is None else f"{step['change_percent']:+.1f}%"


def name_of_point(point: TrendPoint) -> str:
    name = point["label"] or point["folder"]
    return f"{name} (commit {point['commit'][:8]})" if point["commit"] else name


def trend_tables(summary: Summary) -> Iterator[ReportTable]:
    steps: Sequence[TrendStep] = summary.answer.get("steps", ())
    series: Sequence[TrendSeries] = summary.answer.get("series", ())
    rows = [
        [
            f"{step['name']}, {step['unit']}",
            name_of_point(step["first"]),
            step["verdict"],
            f"{', '.join(step['differences']) or '-':.120}",
            cell(step["before"]),
            cell(step["after"]),
            size_of_step(step),
        ]
        for step in steps
    ]
    yield ReportTable("Steps", ["Figure", "From", "Verdict", "What differs"], ["Before", "After", "Change"], rows)
    rows = []
    for each in series:
        values = [point["value"] for point in each["points"]]
        rows.append([f"{each['name']}, {each['unit']}", *map(cell, (len(values), values[0], values[-1]))])
    yield ReportTable("Figures", ["Figure"], ["Results", "First", "Latest"], rows)
    for each in series:
        rows = [[date_text(point["date"]), name_of_point(point), cell(point["value"])] for point in each["points"]]
        yield ReportTable(each["name"], ["Date", "Result"], [each["unit"]], rows, page_only=True)
