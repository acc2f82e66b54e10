"""Draws the plot that shows each kind of decision. Importing this loads matplotlib."""

import math
from collections.abc import Sequence

import numpy as np

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.comparison import SavedChange
from loadstone.analysis.drift import slice_times
from loadstone.analysis.stages import heaviest_stage
from loadstone.analysis.token_readings import known_times
from loadstone.reports.drawing import (
    BLUE,
    GREEN,
    HEIGHT,
    ORANGE,
    RED,
    WIDTH,
    bars,
    draw_bound,
    figure_of,
    finish,
    heading,
    label_axes,
    labelled_axes,
    lines,
    short_label,
)
from loadstone.reports.matrix_tables import standing
from loadstone.reports.trend_tables import size_of_step
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.units import rough_duration
from loadstone.trial.fault import Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Result, Summary
from loadstone.trial.summary_rows import Cell, ScalingRow, TrendSeries, TrendStep

# isort: split
# These come last, since `drawing` quietens matplotlib before it loads.
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STANDINGS = {"best": (GREEN, "*", 13), "ties": (GREEN, "o", 6), "valid": (BLUE, "o", 6), "ruled out": (RED, "X", 7)}
_MOST_BARS, _MOST_NAMED, _SLICES, _MOST_TICKS = 12, 12, 120, 8


def of_matrix(summary: Summary) -> list[Figure]:
    answer, metric = summary.answer, summary.answer["metric"]
    timed: list[Cell] = [row for row in answer["cells"] if row["score"]]
    if not timed:
        return []
    shown = sorted(timed, key=lambda row: row["score"] or 0, reverse=answer["unit"] != "ms")[: 2 * _MOST_BARS]
    colours = [_STANDINGS[standing(summary, row)][0] for row in shown]
    speeds = bars(answer["figure"], answer["unit"], [(_values(row), row["score"] or 0) for row in shown], colours)
    points = [
        (row, row["score"] or 0, (row["accuracy"] or {})[metric]) for row in timed if metric in (row["accuracy"] or ())
    ]
    if not points:
        return [figure_of(speeds)]
    axes = labelled_axes("Speed against quality", answer["unit"], short_label(metric))
    frontier = sorted((speed, quality) for row, speed, quality in points if row["on_frontier"])
    axes.plot(
        *zip(*frontier, strict=True),
        "o--",
        color="grey",
        markersize=14,
        markerfacecolor="none",
        linewidth=1,
        label="frontier",
    )
    for name, (colour, marker, size) in _STANDINGS.items():
        if own := [(speed, quality) for row, speed, quality in points if standing(summary, row) == name]:
            axes.plot(*zip(*own, strict=True), marker, color=colour, markersize=size, label=name)
    # The table numbers them too. Names would overlap, as cells often lie close together.
    for row, speed, quality in points:
        if row["on_frontier"] or len(points) <= 2 * _MOST_NAMED:
            number = str(answer["cells"].index(row) + 1)
            axes.annotate(number, (speed, quality), xytext=(0, 9), textcoords="offset points", ha="center", fontsize=8)
    axes.margins(0.15, 0.25)
    axes.ticklabel_format(useOffset=False)
    axes.legend(fontsize=8, framealpha=0.7, markerscale=0.7)
    return [figure_of(axes), figure_of(speeds)]


def _values(row: Cell) -> str:
    return ", ".join(row["values"].values())


def of_scaling(summary: Summary) -> list[Figure]:
    rows: Sequence[ScalingRow] = summary.answer["scaling"]
    nodes: list[float] = [row["nodes"] for row in rows]
    measured = [row["throughput"] for row in rows]
    axes = labelled_axes("Throughput against nodes", "nodes", "samples a second")
    axes.plot(nodes, [count * measured[0] / nodes[0] for count in nodes], color="lightgrey", label="linear")
    axes.plot(nodes, measured, "o-", color=BLUE, markersize=4, label="measured")
    if demand := summary.answer.get("demand"):
        axes.axhline(demand, color=RED, linestyle="--", linewidth=1, label="demand")
        if summary.answer.get("basis") == "extrapolated":
            ends = [nodes[-1], summary.answer["nodes_needed"]], [measured[-1], demand]
            axes.plot(
                *ends, "o:", color=BLUE, markersize=4, markerfacecolor="white", markevery=[1], label="extrapolated"
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    efficiency = {"efficiency": (nodes, [row["efficiency_percent"] for row in rows])}
    return [finish(axes), lines("Efficiency against nodes", "nodes", "percent", efficiency)]


def of_stages(result: Result, records: Columns) -> Figure:
    """Stack the load, each bounded figure and the memory, over one axis of time."""
    bounds, memories = saved_bounds(result), [each for each in result.telemetry if each.memory_bytes]
    panels = 1 + len(bounds) + bool(memories)
    figure = Figure((1.3 * WIDTH, 0.5 * HEIGHT * panels), layout="constrained")
    load, *others = figure.subplots(panels, sharex=True, squeeze=False)[:, 0]
    end = max(result.duration_s or 0, result.stages[-1].start_s + result.stages[-1].duration_s)
    edges = np.linspace(0, end, min(_SLICES, max(10, len(records["done"]) // 10)) + 1)
    _draw_load(load, result, records, edges)
    for bound, axes in zip(bounds, others, strict=False):
        label_axes(axes, "", "", f"{heading(bound.figure)}, ms")
        known, nanoseconds = known_times(bound.figure, records)
        parts = np.split(nanoseconds / 1e6, np.searchsorted(records["scheduled"][known] / 1e9, edges[1:-1]))
        for name, colour, pick in (("greatest", ORANGE, np.max), ("median", BLUE, np.median)):
            values = [pick(part) if len(part) else np.nan for part in parts]
            axes.plot((edges[1:] + edges[:-1]) / 2, values, color=colour, linewidth=1.2, label=name)
        draw_bound(axes, bounds, bound.figure)
        if result.recovery_s:
            heaviest = heaviest_stage(result.stages)
            start, label = heaviest.start_s + heaviest.duration_s, f"recovery, {rough_duration(result.recovery_s)}"
            axes.axvspan(start, start + result.recovery_s, color=GREEN, alpha=0.15, linewidth=0, label=label)
        finish(axes, may_be_logarithmic=True)
    if memories:
        label_axes(others[-1], "", "", "memory, MB")
        for each in memories:
            others[-1].plot(slice_times(each, records), np.array(each.memory_bytes) / 1e6, color=BLUE)
        finish(others[-1])
    figure.axes[-1].set(xlabel="seconds, by when a request was due", xlim=(0, end))
    figure.align_ylabels()
    return figure


def _draw_load(axes: Axes, result: Result, records: Columns, edges: np.ndarray) -> None:
    label_axes(axes, "Load and latency over time", "", "requests/s")
    times = [moment for stage in result.stages for moment in (stage.start_s, stage.start_s + stage.duration_s)]
    rates = [
        rate for stage in result.stages for rate in (stage.qps, stage.qps if stage.to_qps is None else stage.to_qps)
    ]
    axes.fill_between(times, rates, color="lightgrey", linewidth=0, label="asked")
    answered = records["status"] == Status.OK
    for name, colour, chosen in (("answered", BLUE, answered), ("failed", RED, ~answered)):
        if chosen.any():
            counts, _ = np.histogram(records["done"][chosen] / 1e9, edges)
            axes.plot((edges[1:] + edges[:-1]) / 2, counts / edges[1], color=colour, linewidth=1.2, label=name)
    finish(axes)


def of_changes(summary: Summary) -> list[Figure]:
    changes: list[SavedChange] = [
        change for change in summary.answer["changes"] if change["change_percent"] is not None
    ]
    changes = sorted(changes, key=lambda change: not change["fails"])[: 2 * _MOST_BARS]
    if not changes:
        return []
    several = len(summary.answer["runs"]) > 2
    names = [f"{change['run']}: {change['name']}" if several else change["name"] for change in changes]
    percents = [change["change_percent"] or 0 for change in changes]
    colours = [RED if change["fails"] else BLUE for change in changes]
    axes = bars("Change, with its noise", "percent of the baseline", list(zip(names, percents, strict=True)), colours)
    for text in list(axes.texts):
        text.remove()
    # The noise is a factor either way from the ratio, and so reaches further above it than below.
    ratios = 100 + np.array(percents)
    reaches = 1 + np.array([min(100, change["noise_percent"] or 0) for change in changes]) / 100
    noises = abs(np.array([ratios - ratios / reaches, ratios * reaches - ratios]))
    axes.errorbar(percents, range(len(changes)), xerr=noises, fmt="none", ecolor="black", capsize=3, linewidth=1)
    axes.axvline(0, color="black", linewidth=0.8)
    if limit := summary.answer.get("max_regression"):
        axes.axvspan(-limit, limit, color="grey", alpha=0.15, linewidth=0, zorder=0)
        axes.set_xlabel(f"percent of the baseline; the band is {limit:g}% either way")
    axes.use_sticky_edges = False
    return [figure_of(axes)]


def of_trend(summary: Summary) -> list[Figure]:
    steps: Sequence[TrendStep] = summary.answer["steps"]
    series: Sequence[TrendSeries] = summary.answer["series"]
    stepped = {step["name"] for step in steps}
    ordered = sorted(series, key=lambda each: each["name"] not in stepped)[:_MOST_BARS]
    return [_series(each, [step for step in steps if step["name"] == each["name"]]) for each in ordered]


def _series(series: TrendSeries, steps: Sequence[TrendStep]) -> Figure:
    axes = Figure((1.3 * WIDTH, 1.1 * HEIGHT), layout="constrained").add_subplot()
    label_axes(axes, short_label(series["name"], 50), "", series["unit"])
    points = series["points"]
    axes.plot([point["value"] for point in points], "o-", color=BLUE, markersize=3, linewidth=1)
    for step in steps:
        colour = GREEN if step["verdict"] == "better" else RED
        axes.axvline(step["position"] - 0.5, color=colour, linestyle="--", linewidth=1)
        place = step["position"] - 0.5, 0.04
        axes.annotate(f" {size_of_step(step)}", place, xycoords=("data", "axes fraction"), color=colour, fontsize=9)
    ticks = range(0, len(points), math.ceil(len(points) / _MOST_TICKS))
    names = [
        f"{short_label(points[tick]['label'] or points[tick]['folder'], 16)}\n{points[tick]['date'][:10]}"
        for tick in ticks
    ]
    axes.set_xticks(ticks, names, rotation=35, ha="right", fontsize=7)
    return finish(axes)


def of_profile(summary: Summary) -> list[Figure]:
    answer = summary.answer
    plots = [
        bars(title, "ms for each batch", [(row["name"], row["ms"] or 0) for row in rows[:_MOST_BARS]])
        for key, title in (("operators", "Operator types"), ("kernels", "Kernels"), ("layers", "Top layers"))
        if (rows := answer.get(key))
    ]
    if steps := [(step["name"], step["ms"]) for step in answer.get("steps", ()) if step["name"] != "load"]:
        plots.append(bars("Steps", "ms for each batch", steps))
    if sizes := [(str(size["batch_size"]), size["items_per_s"]) for size in answer.get("standalone", ())]:
        plots.append(bars("Speed by batch size", "items a second", sizes[: 2 * _MOST_BARS]))
    return list(map(figure_of, plots))


def of_tuning(summary: Summary) -> list[Figure]:
    estimates = {" / ".join(map(str, step["engine"].values())): step["estimate"] for step in summary.answer["steps"]}
    best = sorted(estimates.items(), key=lambda entry: -entry[1])[:_MOST_BARS]
    return [
        figure_of(bars(" / ".join(summary.answer["steps"][0]["engine"]), "samples a second, from short probes", best))
    ]


def of_accuracy(result: Result) -> list[Figure]:
    percents = [(name, score) for name, score in (result.accuracy or {}).items() if name != "coverage" and score <= 100]
    return [figure_of(bars("Accuracy", "score", percents))] if percents else []


def of_logs(results: Sequence[Result]) -> list[Figure]:
    """Draw what results without records can show."""
    plots: list[Axes] = []
    for result in results:
        if scenario_named(result.scenario).all_at_once and result.score:
            plots.insert(0, bars("Throughput", result.score.unit, [(result.scenario, result.score.value)]))
        elif result.latency_ms:
            plots.append(bars(f"{result.scenario} latency", "ms", list(result.latency_ms.items())))
    return list(map(figure_of, plots))
