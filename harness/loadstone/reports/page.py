"""Writes `report.html`, which is one file with no scripts and no outside references."""

import base64
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loadstone.analysis.bounds import saved_bounds
from loadstone.reports.answer import answer_of, leading_result, slowness_to_recover
from loadstone.reports.exports import write_matrix_csv, write_records_csv, write_sweep_csv
from loadstone.reports.featured import featured_results, summary_warnings
from loadstone.reports.subject import subject_of
from loadstone.reports.table import FAILING_WORDS, title_of
from loadstone.reports.tables import tables_of
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.errors import LoadstoneError, RunError
from loadstone.sdk.units import figure
from loadstone.store.saved import Saved, read_records, read_saved
from loadstone.toolkit.files import write_whole
from loadstone.trial.result import Result, Summary

# Matplotlib and Jinja are slow to load, so the functions that need them import them.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Results past this many get their figures but no plots, which keeps the page small and quick to make.
_MOST_PLOTTED = 12
_log = logging.getLogger("loadstone")


@dataclass(frozen=True)
class _Image:
    title: str
    base64_svg: str
    # It takes two rows of the page's grid.
    tall: bool


@dataclass(frozen=True)
class _LatencyPart:
    name: str
    ms: float
    percent: float


@dataclass(frozen=True)
class _Section:
    """Holds what the page shows of one result."""

    result: Result
    plots: list[_Image]
    latency_parts: list[_LatencyPart]


def try_report(folder: Path, warn: Callable[[str], None]) -> None:
    """Write the report, or warn that it cannot be written. The results are safe, and an error would hide that."""
    try:
        write_report(folder, warn=warn)
    except LoadstoneError as error:
        warn(f"No report was written: {error}")


def write_report(folder: Path, *, csv: bool = False, warn: Callable[[str], None] = _log.warning) -> Path:
    try:
        _write_files(read_saved(folder), folder, csv, warn)
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}. Free some space, or copy it elsewhere.") from error
    return folder / "report.html"


def _write_files(saved: Saved, folder: Path, csv: bool, warn: Callable[[str], None]) -> None:
    from loadstone.reports import charts

    summary = saved.summary
    sections = _sections(saved, export_records=csv)
    has_sweep_files = summary.command == "sweep" and bool(summary.results)
    title = summary.answer.get("title")
    font_warnings = charts.title_warnings(title) if has_sweep_files and title else []
    for warning in font_warnings:
        warn(warning)
    plots = _overview(saved)
    page = _render(saved, list(map(_image, plots)), sections, font_warnings)
    if has_sweep_files:
        write_sweep_csv(summary)
        staged = bool(summary.results[0].stages and plots)
        picture = charts.titled(plots[0] if staged else charts.of_sweep_together(summary.results), title)
        write_whole(folder / "sweep.png", charts.render(picture, "png"))
    if summary.answer.get("cells"):
        write_matrix_csv(summary)
    write_whole(folder / "report.html", page.encode(errors="replace"))


def _sections(saved: Saved, *, export_records: bool) -> list[_Section]:
    """Make the results' sections. Records are exported here too, so that each file is read only once."""
    from loadstone.reports import charts

    detailed = _detailed_results(saved.summary)
    sections: list[_Section] = []
    for result, folder in saved.each():
        has_section = any(result is other for other in detailed)
        has_room = sum(1 for section in sections if section.plots) < _MOST_PLOTTED
        plotted = has_section and has_room and result.mode == "performance"
        records = read_records(folder) if export_records or plotted else None
        if export_records and records:
            write_records_csv(folder, records)
        if has_section:
            plots = charts.of_result(result, records) if plotted and records and result.duration_s else []
            sections.append(_Section(result, list(map(_image, plots)), _latency_parts(result)))
    return sections


def _detailed_results(summary: Summary) -> list[Result]:
    if summary.command == "sweep":
        return summary.results
    if summary.command in ("profile", "matrix"):
        return []
    return featured_results(summary)


def _latency_parts(result: Result) -> list[_LatencyPart]:
    """List the known parts of the mean latency. They say nothing where every sample is queued at once."""
    if scenario_named(result.scenario).all_at_once:
        return []
    known = {name: ms for name, ms in (result.breakdown_ms or {}).items() if ms is not None}
    total = sum(known.values()) or 1
    return [_LatencyPart(name.replace("_", " "), ms, 100 * ms / total) for name, ms in known.items()]


def notebook_html(summary: Summary) -> str:
    """Give the answer and the tables, for a notebook's cell."""
    return _filled("notebook.html", summary=summary, answer=answer_of(summary), warnings=summary_warnings(summary))


def _render(saved: Saved, plots: list[_Image], sections: list[_Section], font_warnings: list[str]) -> str:
    summary, subject = saved.summary, subject_of(saved)
    leading = leading_result([section.result for section in sections if section.plots])
    if not plots and leading:
        plots = [next(section for section in sections if section.result is leading).plots.pop(0)]
    return _filled(
        "page.html",
        saved=saved,
        summary=summary,
        subject=subject,
        answer=answer_of(summary, subject.name),
        featured=[] if summary.command == "matrix" else featured_results(summary),
        warnings=[*summary_warnings(summary), *font_warnings],
        plots=plots,
        sections=sections,
    )


def _filled(template: str, summary: Summary, **values: object) -> str:
    import jinja2

    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": figure, "title_of": title_of, "pretty": _pretty}
    environment.globals["failing_words"] = FAILING_WORDS
    return environment.get_template(template).render(summary=summary, tables=tables_of(summary), **values)


def _overview(saved: Saved) -> list["Figure"]:
    """Draw the plots of the whole command. The first shows its answer."""
    from loadstone.reports import charts, decision_charts

    summary, answer = saved.summary, saved.summary.answer
    if summary.command == "sweep" and summary.results:
        result, folder = max(saved.each(), key=lambda pair: slowness_to_recover(pair[0]))
        if result.stages and (records := read_records(folder)):
            return [decision_charts.of_stages(result, records)]
        return charts.of_sweep(summary.results)
    if path := answer.get("path"):
        bounds = next((bounds for bounds in map(saved_bounds, summary.results) if bounds), ())
        return charts.of_search(path, bounds)
    if answer.get("changes"):
        overlays = [charts.of_overlay(name, runs) for name, runs in answer.get("curves", {}).items()]
        return [*decision_charts.of_changes(summary), *overlays]
    for command, key, draw in (
        ("scale", "scaling", decision_charts.of_scaling),
        ("matrix", "cells", decision_charts.of_matrix),
        ("trend", "series", decision_charts.of_trend),
        ("tune", "steps", decision_charts.of_tuning),
    ):
        if summary.command == command and answer.get(key):
            return draw(summary)
    if summary.command == "profile":
        return decision_charts.of_profile(summary)
    leading = leading_result(summary.results)
    if saved.from_logs and leading:
        return decision_charts.of_logs(summary.results)
    return decision_charts.of_accuracy(summary.results[0]) if summary.results and not leading else []


def _image(plot: "Figure") -> _Image:
    from loadstone.reports import charts

    # As an image and not inline, so that the plots' ids cannot clash.
    svg = base64.b64encode(charts.render(plot, "svg")).decode()
    return _Image(plot.axes[0].get_title("left"), svg, tall=plot.get_figheight() > plot.get_figwidth())


def _pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
