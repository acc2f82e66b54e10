"""Draws the plots. Importing this loads matplotlib."""

import io
import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.measures import bound_names
from loadstone.reports import curves
from loadstone.reports.curves import Curve
from loadstone.rules.scenarios import Scenario, scenario_named
from loadstone.sdk.bound import Bound
from loadstone.trial.records import Columns
from loadstone.trial.result import Result
from loadstone.trial.summary_rows import ScalingRow, SearchStep

# It would announce the building of its font cache.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

from matplotlib import rc_context, ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

from loadstone.reports.fonts import fonts_for  # noqa: E402

_BLUE, _ORANGE, _GREEN, _RED = "#2166ac", "#d97706", "#15803d", "#b91c1c"
_SWEEP_COLOURS = {"p99": _RED, "p90": _ORANGE, "p50": _BLUE, "mean": "grey"}
_WIDTH, _HEIGHT = 4.4, 2.9
_NUMBER = ticker.FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:.3g}")


def of_result(result: Result, records: Columns) -> list[Figure]:
    scenario = scenario_named(result.scenario)
    timeline = curves.timeline(records)
    rates = _axes("Throughput over time", "seconds", "samples a second")
    rates.plot(timeline.seconds, timeline.answered_per_second, color=_BLUE, label="answered")
    if result.errors:
        rates.plot(timeline.seconds, timeline.failed_per_second, color=_RED, label="failed")
    # With everything queued at once, latencies say nothing of the model.
    if scenario.all_at_once or not result.latency_ms:
        return [_finish(rates)]
    bounds = saved_bounds(result)
    latencies = _axes("Latency over time", "seconds", "ms")
    latencies.plot(timeline.seconds, timeline.greatest_ms, color=_ORANGE, label="greatest")
    latencies.plot(timeline.seconds, timeline.median_ms, color=_BLUE, label="median")
    _draw_bounds(latencies, bounds)
    tail = _distributions("Latency distribution", {"latency": curves.distribution(records, per_query=scenario.grouped)})
    _draw_bounds(tail, bounds)
    for bound, name in bound_names(bounds).items():
        tail.plot(100 / (100 - bound.percentile), bound.limit * 1000, "v", color=_RED, label=f"{name} must be below")
    return [_finish(axes) for axes in (tail, latencies, rates)]


def of_sweep(points: Sequence[Result]) -> list[Figure]:
    return _draw_sweep(points, _new_axes(), _new_axes())


def of_sweep_together(points: Sequence[Result], title: str | None) -> Figure:
    """Draw both plots of a sweep side by side, in one figure."""
    figure = Figure((2.4 * _WIDTH, 1.4 * _HEIGHT), layout="constrained")
    _draw_sweep(points, figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2))
    if title:
        families, _ = fonts_for(title)
        figure.suptitle(title, parse_math=False, fontfamily=families)
    return figure


def _draw_sweep(points: Sequence[Result], by_load: Axes, by_throughput: Axes) -> list[Figure]:
    if any(point.settings.get("concurrency") for point in points):
        load_label = "concurrency"
        loads = [point.settings["concurrency"] or 0 for point in points]
    else:
        load_label = "requested a second"
        loads = [point.requested_qps or 0 for point in points]
    ordered = [points[position] for position in np.argsort(loads)]
    _label(by_load, "Latency against load", load_label, "ms")
    _label(by_throughput, "Latency against throughput", "answered a second", "ms")
    throughputs = [point.throughput or 0 for point in ordered]
    for axes, across in ((by_load, sorted(loads)), (by_throughput, throughputs)):
        for name, colour in _SWEEP_COLOURS.items():
            latencies = [(point.latency_ms or {}).get(name, np.nan) for point in ordered]
            axes.plot(across, latencies, ":" if name == "mean" else "o-", color=colour, markersize=3, label=name)
        _draw_bounds(axes, saved_bounds(points[0]))
    return [_finish(axes, may_be_logarithmic=True) for axes in (by_load, by_throughput)]


def of_search(path: Sequence[SearchStep], bounds: Sequence[Bound]) -> list[Figure]:
    steps = _axes("Search path", "trial", "queries a second")
    tails = _axes("Tail latency against rate", "queries a second", "ms")
    steps.plot(range(1, len(path) + 1), [step["qps"] for step in path], color="lightgrey")
    steps.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    for passed, label, style, colour in ((True, "passed", "o", _GREEN), (False, "failed", "X", _RED)):
        chosen = {number: step for number, step in enumerate(path, 1) if step["passed"] == passed}
        if chosen:
            rates = [step["qps"] for step in chosen.values()]
            latencies = [step["latency_ms"] or np.nan for step in chosen.values()]
            steps.plot(list(chosen), rates, style, color=colour, label=label)
            tails.plot(rates, latencies, style, color=colour, label=label)
    _draw_bounds(tails, bounds)
    return [_finish(axes, may_be_logarithmic=True) for axes in (steps, tails)]


def of_scaling(rows: Sequence[ScalingRow]) -> list[Figure]:
    nodes: list[float] = [row["nodes"] for row in rows]
    measured = [row["throughput"] for row in rows]
    linear = [count * measured[0] / nodes[0] for count in nodes]
    throughputs = {"measured": (nodes, measured), "linear": (nodes, linear)}
    efficiency = {"efficiency": (nodes, [row["efficiency_percent"] for row in rows])}
    return [
        _lines("Throughput against nodes", "nodes", "samples a second", throughputs),
        _lines("Efficiency against nodes", "nodes", "percent", efficiency),
    ]


def of_overlay(scenario: Scenario, runs: Mapping[str, Curve]) -> Figure:
    if scenario.paced:
        return _lines("p99 against throughput", "answered a second", "ms", runs)
    return _finish(_distributions(f"{scenario} latency", runs))


def title_warnings(title: str) -> list[str]:
    """Warn of characters that the PNG cannot show. A browser draws the page's text with its own fonts."""
    _, lacking = fonts_for(title)
    if not lacking:
        return []
    return [
        f"No installed font has '{lacking}', so the title of sweep.png shows boxes. "
        "Install one, such as a Noto font, and run `loadstone report`."
    ]


def render(figure: Figure, file_format: str) -> bytes:
    file = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else None
    # Matplotlib would warn of each glyph that it lacks, even where a browser will draw the text.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=file_format, dpi=110, metadata=metadata)
    return file.getvalue()


def _new_axes() -> Axes:
    return Figure((_WIDTH, _HEIGHT)).add_axes((0.17, 0.16, 0.8, 0.73))


def _axes(title: str, across: str, up: str) -> Axes:
    axes = _new_axes()
    _label(axes, title, across, up)
    return axes


def _label(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(alpha=0.25)


def _lines(title: str, across: str, up: str, lines: Mapping[str, Curve]) -> Figure:
    axes = _axes(title, across, up)
    for label, (x_values, y_values) in lines.items():
        points = sorted(zip(x_values, y_values, strict=True))
        axes.plot([x for x, _ in points], [y for _, y in points], "o-", markersize=3, label=_legend_label(label))
    return _finish(axes)


def _distributions(title: str, runs: Mapping[str, Curve]) -> Axes:
    axes = _axes(title, "percentile", "ms")
    for label, (percents, latencies) in runs.items():
        axes.plot(100 / (100 - np.array(percents)), latencies, label=_legend_label(label))
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(lambda odds, _: f"{100 - 100 / odds:.8g}")
    return axes


def _legend_label(text: str) -> str:
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    return f" {text}"


def _draw_bounds(axes: Axes, bounds: Sequence[Bound]) -> None:
    for bound in bounds:
        label = f"{bound.figure} bound" if len(bounds) > 1 else "bound"
        axes.axhline(bound.limit * 1000, color=_RED, linestyle="--", linewidth=1, label=label)


def _finish(axes: Axes, *, may_be_logarithmic: bool = False) -> Figure:
    """Set the vertical scale and the legend. The scale is logarithmic only if the values span a wide range."""
    low, high = axes.dataLim.intervaly
    if may_be_logarithmic and 0 < 20 * low < high:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1.1 * high if 0 < high < np.inf else 1)
    axes.yaxis.set_major_formatter(_NUMBER)
    _, labels = axes.get_legend_handles_labels()
    if len(labels) > 1:
        for text in axes.legend(fontsize=8, framealpha=0.7).get_texts():
            text.set_parse_math(False)
    assert isinstance(axes.figure, Figure)
    return axes.figure
