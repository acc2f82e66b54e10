"""Draws the plots. Importing this loads matplotlib."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.token_readings import tails_ms
from loadstone.reports import curves, token_charts
from loadstone.reports.curves import Curve
from loadstone.reports.drawing import (
    BLUE,
    GREEN,
    HEIGHT,
    ORANGE,
    RED,
    WIDTH,
    bounded_distribution,
    by_load,
    distributions,
    draw_bound,
    draw_percentiles,
    finish,
    label_axes,
    labelled_axes,
    lines,
    new_axes,
)
from loadstone.reports.fonts import fonts_for
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.bound import Bound, figure_name
from loadstone.trial.records import Columns
from loadstone.trial.result import Result
from loadstone.trial.summary_rows import SearchStep

# isort: split
# These come last, since `drawing` quietens matplotlib before it loads.
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text


def of_result(result: Result, records: Columns) -> list[Figure]:
    scenario = scenario_named(result.scenario)
    tails = []
    # With everything queued at once, latencies say nothing of the model.
    if result.latency_ms and not scenario.all_at_once:
        curve = curves.distribution(records, per_query=scenario.grouped)
        tails.append(bounded_distribution("latency", curve, saved_bounds(result)))
    if result.server_metrics or (result.tokens and result.tokens.output):
        return [token_charts.over_time(result, records), *token_charts.of_result(result, records), *tails]
    timeline = curves.timeline(records)
    rates = labelled_axes("Throughput over time", "seconds", "samples a second")
    rates.plot(timeline.seconds, timeline.answered_per_second, color=BLUE, label="answered")
    if result.errors:
        rates.plot(timeline.seconds, timeline.failed_per_second, color=RED, label="failed")
    if not tails:
        return [finish(rates)]
    latencies = labelled_axes("Latency over time", "seconds", "ms")
    latencies.plot(timeline.seconds, timeline.greatest_ms, color=ORANGE, label="greatest")
    latencies.plot(timeline.seconds, timeline.median_ms, color=BLUE, label="median")
    draw_bound(latencies, saved_bounds(result), "latency")
    return [*tails, finish(latencies), finish(rates)]


def of_sweep(points: Sequence[Result]) -> list[Figure]:
    plots: list[Figure] = []
    if _streamed(points):
        plots += token_charts.draw_sweep(points, new_axes(), new_axes(), new_axes())
    return plots + _draw_sweep(points, new_axes(), new_axes())


def of_sweep_together(points: Sequence[Result]) -> Figure:
    """Draw a sweep's main plots side by side, in one figure."""
    if _streamed(points):
        figure = Figure((3.2 * WIDTH, 1.4 * HEIGHT), layout="constrained")
        token_charts.draw_sweep(points, *figure.subplots(1, 3))
    else:
        figure = Figure((2.4 * WIDTH, 1.4 * HEIGHT), layout="constrained")
        _draw_sweep(points, *figure.subplots(1, 2))
    return figure


def titled(figure: Figure, title: str | None) -> Figure:
    if title:
        families, _ = fonts_for(title)
        figure.suptitle(title, parse_math=False, fontfamily=families)
    return figure


def _streamed(points: Sequence[Result]) -> bool:
    return any(point.ttft_ms for point in points)


def _draw_sweep(points: Sequence[Result], against_load: Axes, against_throughput: Axes) -> list[Figure]:
    load_name, loads, ordered = by_load(points)
    label_axes(against_load, "Latency against load", load_name, "ms")
    label_axes(against_throughput, "Latency against throughput", "answered a second", "ms")
    throughputs = [point.throughput or 0 for point in ordered]
    for axes, across in ((against_load, loads), (against_throughput, throughputs)):
        draw_percentiles(axes, across, [point.latency_ms for point in ordered])
        draw_bound(axes, saved_bounds(points[0]), "latency")
    return [finish(axes, may_be_logarithmic=True) for axes in (against_load, against_throughput)]


def of_search(path: Sequence[SearchStep], bounds: Sequence[Bound]) -> list[Figure]:
    steps = labelled_axes("Search path", "trial", "queries a second")
    numbers, rates = range(1, len(path) + 1), [step["qps"] for step in path]
    steps.plot(numbers, rates, color="lightgrey")
    steps.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    _draw_trials(steps, path, numbers, rates)
    plots = []
    for figure in ("ttft", "tpot", "latency"):
        tails = [tails_ms(step).get(figure, np.nan) for step in path]
        if figure == "latency" or not np.isnan(tails).all():
            axes = labelled_axes(f"Tail {figure_name(figure)} against rate", "queries a second", "ms")
            _draw_trials(axes, path, rates, tails)
            draw_bound(axes, bounds, figure)
            plots.append(axes)
    return [finish(axes, may_be_logarithmic=True) for axes in (*plots, steps)]


def _draw_trials(axes: Axes, path: Sequence[SearchStep], across: Sequence[float], up: Sequence[float]) -> None:
    for passed, label, style, colour in ((True, "passed", "o", GREEN), (False, "failed", "X", RED)):
        chosen = np.array([step["passed"] == passed for step in path])
        if chosen.any():
            axes.plot(np.array(across)[chosen], np.array(up)[chosen], style, color=colour, label=label)


def of_overlay(name: str, runs: Mapping[str, Curve]) -> Figure:
    """Draw several runs' curves together. `name` is one that `curves.overlay_curves` gave."""
    scenario, _, figure = name.partition(" ")
    if figure == "tokens":
        return lines(*token_charts.PER_USER_LABELS, runs)
    if scenario_named(scenario).paced:
        tail = f"p99 {figure_name(figure)}" if figure else "p99"
        return lines(f"{tail} against throughput", "answered a second", "ms", runs)
    return finish(distributions(f"{scenario} {figure_name(figure or 'latency')}", runs))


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
    for text in figure.findobj(Text):
        # A user's dollar signs are no formula.
        text.set_parse_math(False)
    # Matplotlib would warn of each glyph that it lacks, even where a browser will draw the text.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=file_format, dpi=110, metadata=metadata)
    return file.getvalue()
