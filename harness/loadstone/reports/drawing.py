"""Holds what all the plots share: their size, colours, axes and bounds. Importing this loads matplotlib."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from loadstone.analysis.measures import bound_names
from loadstone.reports.curves import Curve
from loadstone.reports.table import printable, shortened
from loadstone.sdk.bound import Bound, figure_name
from loadstone.sdk.units import figure as figure_text
from loadstone.trial.result import Result

# It would announce the building of its font cache.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

from matplotlib import ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

BLUE, ORANGE, GREEN, RED = "#2166ac", "#d97706", "#15803d", "#b91c1c"
WIDTH, HEIGHT = 4.4, 2.9
_SWEEP_COLOURS = {"p99": RED, "p90": ORANGE, "p50": BLUE, "mean": "grey"}
_NUMBER = ticker.FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:.3g}")


def new_axes() -> Axes:
    return Figure((WIDTH, HEIGHT)).add_axes((0.17, 0.16, 0.8, 0.73))


def labelled_axes(title: str, across: str, up: str) -> Axes:
    axes = new_axes()
    label_axes(axes, title, across, up)
    return axes


def label_axes(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(alpha=0.25)


def lines(title: str, across: str, up: str, lines: Mapping[str, Curve]) -> Figure:
    axes = labelled_axes(title, across, up)
    for label, (x_values, y_values) in lines.items():
        points = sorted(zip(x_values, y_values, strict=True))
        axes.plot([x for x, _ in points], [y for _, y in points], "o-", markersize=3, label=legend_label(label))
    return finish(axes)


def distributions(title: str, runs: Mapping[str, Curve]) -> Axes:
    axes = labelled_axes(title, "percentile", "ms")
    for label, (percents, latencies) in runs.items():
        axes.plot(100 / (100 - np.array(percents)), latencies, label=legend_label(label))
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(lambda odds, _: f"{100 - 100 / odds:.8g}")
    return axes


def legend_label(text: str) -> str:
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    return f" {short_label(text)}"


def short_label(text: str, most: int = 40) -> str:
    return shortened(printable(text), most)


def bars(title: str, across: str, values: Sequence[tuple[str, float]], colours: Sequence[str] | str = BLUE) -> Axes:
    """Draw a bar for each name, from the top down."""
    axes = Figure((1.3 * WIDTH, max(0.6 * HEIGHT, 0.9 + 0.26 * len(values))), layout="constrained").add_subplot()
    label_axes(axes, title, across, "")
    drawn = axes.barh(range(len(values)), [value for _, value in values], color=colours, height=0.7)
    axes.bar_label(drawn, [figure_text(value) for _, value in values], fontsize=8, padding=2)
    axes.set_yticks(range(len(values)), [short_label(name, 32) for name, _ in values])
    axes.grid(visible=False, axis="y")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    return axes


def figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def draw_bound(axes: Axes, bounds: Sequence[Bound], figure: str) -> None:
    """Draw the bound on the figure that these axes show, if there is one."""
    for bound in bounds:
        if bound.figure == figure:
            axes.axhline(bound.limit * 1000, color=RED, linestyle="--", linewidth=1, label="bound")


def bounded_distribution(figure: str, curve: Curve, bounds: Sequence[Bound]) -> Figure:
    axes = distributions(f"{heading(figure)} distribution", {figure_name(figure): curve})
    draw_bound(axes, bounds, figure)
    for bound, name in bound_names(bounds).items():
        if bound.figure == figure:
            axes.plot(100 / (100 - bound.percentile), bound.limit * 1000, "v", color=RED, label=f"{name} must be below")
    return finish(axes)


def heading(figure: str) -> str:
    name = figure_name(figure)
    return name[0].upper() + name[1:]


def by_load(points: Sequence[Result]) -> tuple[str, list[float], list[Result]]:
    """Give the name of a sweep's load, and its loads and its points from the lightest up."""
    if any(point.settings.get("concurrency") for point in points):
        name = "concurrency"
        loads = [point.settings["concurrency"] or 0 for point in points]
    else:
        name = "requested a second"
        loads = [point.requested_qps or 0 for point in points]
    return name, sorted(loads), [points[position] for position in np.argsort(loads)]


def draw_percentiles(axes: Axes, across: Sequence[float], times_ms: Sequence[Mapping[str, float] | None]) -> None:
    for name, colour in _SWEEP_COLOURS.items():
        values = [(times or {}).get(name, np.nan) for times in times_ms]
        axes.plot(across, values, ":" if name == "mean" else "o-", color=colour, markersize=3, label=name)


def finish(axes: Axes, *, may_be_logarithmic: bool = False) -> Figure:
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
        axes.legend(fontsize=8, framealpha=0.7)
    return figure_of(axes)
