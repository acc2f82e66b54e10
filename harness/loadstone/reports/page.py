"""`report.html`: one file with no scripts and no outside references."""

import base64
import json
import logging
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loadstone.reports import tables
from loadstone.reports.exports import write_records_csv, write_sweep_csv
from loadstone.reports.table import title_of
from loadstone.sdk.errors import LoadstoneError, RunError
from loadstone.sdk.units import figure
from loadstone.store.saved import read_records, read_saved
from loadstone.toolkit.files import write_whole
from loadstone.trial.result import Result, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Results past this many get their figures but no plots, which keeps the page small and quick to make.
_MOST_PLOTTED = 12
_LOG = logging.getLogger("loadstone")


def try_report(folder: Path, warn: Callable[[str], None]) -> None:
    """The results are already safe, so a failure here must not hide them."""
    try:
        write_report(folder, warn=warn)
    except LoadstoneError as error:
        warn(f"No report was written: {error}")


def write_report(folder: Path, *, csv: bool = False, warn: Callable[[str], None] = _LOG.warning) -> Path:
    import jinja2

    from loadstone.reports import charts

    saved = read_saved(folder)
    summary, featured = saved.summary, tables.featured(saved.summary)
    sections: list[dict[str, Any]] = []
    for result, place in saved.each():
        plotted = result.mode == "performance" and sum(bool(known["plots"]) for known in sections) < _MOST_PLOTTED
        wanted = summary.command == "sweep" or (
            summary.command != "profile" and any(result is other for other in featured)
        )
        records = read_records(place) if csv or (wanted and plotted) else None
        if csv and records:
            write_records_csv(place, records)
        if wanted:
            plots = charts.of_result(result, records) if plotted and records and result.duration_s else []
            sections.append({"result": result, "plots": list(map(_embedded, plots)), "parts": _parts(result)})
    pictured = summary.command == "sweep" and bool(summary.results)
    title = summary.answer.get("title")
    font_warnings = charts.title_warnings(title) if pictured and title else []
    for warning in font_warnings:
        warn(warning)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": figure, "title_of": title_of, "pretty": _pretty}
    page = environment.from_string((files(__package__) / "page.html").read_text("utf-8")).render(
        saved=saved,
        summary=summary,
        featured=featured,
        warnings=[*tables.warnings_of(featured), *font_warnings],
        tables=tables.tables_of(summary),
        plots=list(map(_embedded, _overview(summary))),
        sections=sections,
    )
    try:
        if pictured:
            write_sweep_csv(summary)
            (plot,) = charts.of_sweep(summary.results, title, together=True)
            write_whole(folder / "sweep.png", charts.render(plot, "png"))
        write_whole(folder / "report.html", page.encode(errors="replace"))
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}. Free some space, or copy it elsewhere.") from error
    return folder / "report.html"


def _overview(summary: Summary) -> list["Figure"]:
    from loadstone.reports import charts

    answer = summary.answer
    if summary.command == "sweep" and summary.results:
        return charts.of_sweep(summary.results)
    if rows := answer.get("scaling"):
        nodes, rates, shares = ([row[key] for row in rows] for key in ("nodes", "throughput", "efficiency_percent"))
        lines = {"measured": (nodes, rates), "linear": (nodes, [count * rates[0] / nodes[0] for count in nodes])}
        return [
            charts.of_series("Throughput against nodes", "nodes", "samples a second", lines),
            charts.of_series("Efficiency against nodes", "nodes", "percent", {"efficiency": (nodes, shares)}),
        ]
    if answer.get("path"):
        bounds = (result.settings.get("latency_bound_ms") for result in summary.results)
        return charts.of_search(answer["path"], next(filter(None, bounds)))
    return [charts.of_overlay(scenario, runs) for scenario, runs in answer.get("curves", {}).items()]


def _embedded(plot: "Figure") -> dict[str, str]:
    from loadstone.reports.charts import render

    # As an image and not inline, so that the plots' ids cannot clash.
    return {"title": plot.axes[0].get_title("left"), "data": base64.b64encode(render(plot, "svg")).decode()}


def _parts(result: Result) -> list[tuple[str, float, float]]:
    """Each known part of the mean latency, in ms and in percent."""
    known = {name.replace("_", " "): ms for name, ms in (result.breakdown_ms or {}).items() if ms is not None}
    return [(name, ms, 100 * ms / (sum(known.values()) or 1)) for name, ms in known.items()]


def _pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
