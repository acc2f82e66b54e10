"""Draws the plots of language models, and of their servers' own metrics. Importing this loads matplotlib."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadstone.analysis import figures
from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.token_readings import known_times, streamed_times_ms
from loadstone.reports import curves
from loadstone.reports.drawing import (
    BLUE,
    GREEN,
    HEIGHT,
    ORANGE,
    RED,
    WIDTH,
    bounded_distribution,
    by_load,
    draw_bound,
    draw_percentiles,
    finish,
    heading,
    label_axes,
    labelled_axes,
)
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk import units
from loadstone.sdk.bound import figure_name
from loadstone.trial.fault import UNKNOWN
from loadstone.trial.records import Columns
from loadstone.trial.result import Result

# isort: split
# These come last, since `drawing` quietens matplotlib before it loads.
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

PER_USER_LABELS = (
    "Each user's speed against the total",
    "output tokens a second in all",
    "tokens a second for each user",
)
_LEGEND_ABOVE: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "ncols": 3,
    "fontsize": 8,
    "frameon": False,
    "borderpad": 0,
    "borderaxespad": 0,
    "columnspacing": 0.8,
    "handlelength": 1.2,
    "handletextpad": 0.3,
}


def draw_sweep(points: Sequence[Result], per_user: Axes, ttft: Axes, tpot: Axes) -> list[Figure]:
    load_name, loads, ordered = by_load(points)
    label_axes(per_user, *PER_USER_LABELS)
    speeds = [(load, speed) for load, point in zip(loads, ordered, strict=True) if (speed := curves.speeds(point))]
    totals, users_speeds = [total for _, (total, _) in speeds], [each for _, (_, each) in speeds]
    per_user.plot(totals, users_speeds, "o-", color=BLUE, markersize=3)
    for load, speed in speeds:
        per_user.annotate(units.figure(load), speed, xytext=(3, 3), textcoords="offset points", fontsize=8)
    per_user.text(0.02, 0.03, f"Labels: {load_name}", transform=per_user.transAxes, fontsize=8, color="dimgrey")
    per_user.set_xlim(0, 1.1 * max(totals, default=1))
    for figure, axes in (("ttft", ttft), ("tpot", tpot)):
        label_axes(axes, f"{figure_name(figure)} against load", load_name, "ms")
        draw_percentiles(axes, loads, [streamed_times_ms(point).get(figure) for point in ordered])
        draw_bound(axes, saved_bounds(points[0]), figure)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True))
    return [finish(per_user), finish(ttft, may_be_logarithmic=True), finish(tpot, may_be_logarithmic=True)]


def of_result(result: Result, records: Columns) -> list[Figure]:
    bounds, shown = saved_bounds(result), streamed_times_ms(result)
    plots = [bounded_distribution(figure, curves.streamed_distribution(figure, records), bounds) for figure in shown]
    if "ttft" in shown:
        known, nanoseconds = known_times("ttft", records)
        lengths = records["tokens_in"][known]
        counted = lengths != UNKNOWN
        if len(np.unique(lengths[counted])) > 1:
            axes = labelled_axes("TTFT against prompt length", "prompt tokens", "ms")
            _draw_samples(axes, lengths[counted], nanoseconds[counted] / 1e6)
            draw_bound(axes, bounds, "ttft")
            plots.append(finish(axes))
    return plots


def over_time(result: Result, records: Columns) -> Figure:
    """Stack the latencies, the rates and what the servers said of themselves, over one axis of time."""
    shown = list(streamed_times_ms(result))
    if not shown and result.latency_ms and not scenario_named(result.scenario).all_at_once:
        shown = ["latency"]
    panels: list[Callable[[Axes], None]] = [partial(_draw_times, figure, result, records) for figure in shown]
    generates = bool(result.tokens and result.tokens.output)
    if generates:
        panels.append(partial(_draw_token_rate, records))
    if result.errors or not generates:
        panels.append(partial(_draw_sample_rates, result, records))
    if any(metrics.waiting or metrics.running for metrics in result.server_metrics):
        panels.append(partial(_draw_requests, result))
    if any(metrics.kv_cache_percent for metrics in result.server_metrics):
        panels.append(partial(_draw_cache, result))
    figure = Figure((WIDTH, HEIGHT if len(panels) < 3 else 2 * HEIGHT), layout="constrained")
    stack = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for draw, axes in zip(panels, stack, strict=True):
        draw(axes)
        finish(axes)
        if axes.get_legend():
            # A panel is too low to hold it without hiding what is drawn.
            axes.legend(**_LEGEND_ABOVE)
    stack[0].set_title("Over time", loc="left", fontsize=11)
    stack[-1].set(xlabel="seconds", xlim=(0, figures.duration(records) or 1))
    figure.align_ylabels()
    return figure


def _draw_samples(axes: Axes, across: NDArray[Any], up: NDArray[Any]) -> None:
    groups = curves.grouped(across, up)
    if len(groups.across) < len(across):
        axes.plot(groups.across, groups.greatest, ".", color=ORANGE, markersize=3, label="greatest")
        axes.plot(groups.across, groups.median, ".", color=BLUE, markersize=3, label="median")
    else:
        axes.plot(groups.across, groups.median, ".", color=BLUE, markersize=4, label="a request")


def _draw_times(figure: str, result: Result, records: Columns, axes: Axes) -> None:
    label_axes(axes, "", "", f"{heading(figure)}, ms")
    known, nanoseconds = known_times(figure, records)
    # A wait lines up with the queue that the request met on arriving, and a TPOT with the load while it was written.
    moments = (records["first_token"] + records["last_token"]) / 2 if figure == "tpot" else figures.due_times(records)
    _draw_samples(axes, moments[known] / 1e9, nanoseconds / 1e6)
    draw_bound(axes, saved_bounds(result), figure)


def _draw_token_rate(records: Columns, axes: Axes) -> None:
    label_axes(axes, "", "", "tokens/s")
    axes.plot(*curves.token_rate(records), color=BLUE)


def _draw_sample_rates(result: Result, records: Columns, axes: Axes) -> None:
    label_axes(axes, "", "", "samples/s")
    timeline = curves.timeline(records)
    axes.plot(timeline.seconds, timeline.answered_per_second, color=BLUE, label="answered")
    if result.errors:
        axes.plot(timeline.seconds, timeline.failed_per_second, color=RED, label="failed")


def _draw_requests(result: Result, axes: Axes) -> None:
    label_axes(axes, "", "", "requests")
    waiting = [(node.times_s, node.waiting) for node in result.server_metrics if node.waiting]
    running = [(node.times_s, node.running) for node in result.server_metrics if node.running]
    for name, colour, series in (("waiting", ORANGE, waiting), ("running", GREEN, running)):
        for number, (seconds, counts) in enumerate(series):
            # Each node has a line, and the legend names only the first.
            axes.plot(seconds, counts, color=colour, linewidth=1, label=None if number else name)
    if not (waiting and running):
        axes.set_ylabel("waiting" if waiting else "running")


def _draw_cache(result: Result, axes: Axes) -> None:
    label_axes(axes, "", "", "KV cache, %")
    for node in result.server_metrics:
        if node.kv_cache_percent:
            axes.plot(node.times_s, node.kv_cache_percent, color=BLUE, linewidth=1)
