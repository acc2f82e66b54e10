"""The plots. Importing this loads matplotlib."""

import io
import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loadstone.reports import curves
from loadstone.trial.records import Columns
from loadstone.trial.result import Result
from loadstone.trial.spec import SWEEP

# It would announce the building of its font cache.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

from matplotlib import rc_context, ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

from loadstone.reports.fonts import fonts_for  # noqa: E402

_BLUE, _ORANGE, _GREEN, _RED = "#2166ac", "#d97706", "#15803d", "#b91c1c"
_SIZE = (4.4, 2.9)
_NUMBER = ticker.FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1000 else f"{value:.3g}")


def of_result(result: Result, records: Columns) -> list[Figure]:
    over_time, bound = curves.timeline(records), result.settings.get("latency_bound_ms")
    rates = _axes("Throughput over time", "seconds", "samples a second")
    rates.plot(over_time["seconds"], over_time["answered"], color=_BLUE, label="answered")
    if result.errors:
        rates.plot(over_time["seconds"], over_time["failed"], color=_RED, label="failed")
    # Offline queues everything at once, so its latencies say nothing of the model.
    if result.scenario == "Offline" or not result.latency_ms:
        return [_finish(rates)]
    waits = _axes("Latency over time", "seconds", "ms")
    waits.plot(over_time["seconds"], over_time["max"], color=_ORANGE, label="greatest")
    waits.plot(over_time["seconds"], over_time["median"], color=_BLUE, label="median")
    tail = _distributions(
        "Latency distribution", {"latency": curves.distribution(records, per_query=result.scenario == "MultiStream")}
    )
    if bound:
        _bound(waits, bound)
        _bound(tail, bound)
        tail.plot(
            100 / (100 - result.settings["percentile"]),
            bound,
            "v",
            color=_RED,
            label=f"p{result.settings['percentile']:g} must be below",
        )
    return [_finish(axes) for axes in (tail, waits, rates)]


def of_sweep(points: Sequence[Result], title: str | None = None, *, together: bool = False) -> list[Figure]:
    """Latency against the requested load, and against the answered rate. `together` puts both in one figure."""
    closed = any(point.settings.get("concurrency") for point in points)
    loads = [(point.settings["concurrency"] if closed else point.requested_qps) or 0 for point in points]
    order, shared = (
        np.argsort(loads),
        Figure((2.4 * _SIZE[0], 1.4 * _SIZE[1]), layout="constrained") if together else None,
    )
    views = {
        "concurrency" if closed else "requested a second": loads,
        "answered a second": [point.throughput or 0 for point in points],
    }
    plots = []
    for number, (label, values) in enumerate(views.items(), 1):
        axes = _axes(
            "Latency against load" if number == 1 else "Latency against throughput",
            label,
            "ms",
            shared.add_subplot(1, 2, number) if shared else None,
        )
        waits = {
            name: [(points[at].latency_ms or {}).get(name, np.nan) for at in order]
            for name in ("p99", "p90", "p50", "mean")
        }
        for (name, series), colour in zip(waits.items(), (_RED, _ORANGE, _BLUE, "grey"), strict=True):
            axes.plot(
                np.take(values, order), series, ":" if name == "mean" else "o-", color=colour, markersize=3, label=name
            )
        if bound := points[0].settings.get("latency_bound_ms"):
            _bound(axes, bound)
        plots.append(_finish(axes, logarithmic=True))
    if shared and title:
        shared.suptitle(title, parse_math=False, fontfamily=fonts_for(title)[0])
    return plots[:1] if together else plots


def of_search(path: Sequence[Mapping[str, Any]], bound: float) -> list[Figure]:
    steps, tails = (
        _axes("Search path", "trial", "queries a second"),
        _axes("Tail latency against rate", "queries a second", "ms"),
    )
    steps.plot(range(1, len(path) + 1), [step["qps"] for step in path], color="lightgrey")
    steps.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    for passed, style, colour in ((True, "o", _GREEN), (False, "X", _RED)):
        if chosen := [
            (number, step["qps"], step["latency_ms"] or np.nan)
            for number, step in enumerate(path, 1)
            if step["passed"] == passed
        ]:
            numbers, rates, waits = zip(*chosen, strict=True)
            steps.plot(numbers, rates, style, color=colour, label="passed" if passed else "failed")
            tails.plot(rates, waits, style, color=colour, label="passed" if passed else "failed")
    _bound(tails, bound)
    return [_finish(steps, logarithmic=True), _finish(tails, logarithmic=True)]


def of_series(
    title: str, across: str, up: str, series: Mapping[str, tuple[Sequence[float], Sequence[float]]]
) -> Figure:
    axes = _axes(title, across, up)
    for label, points in series.items():
        axes.plot(*zip(*sorted(zip(*points, strict=True)), strict=True), "o-", markersize=3, label=f" {label}")
    return _finish(axes)


def of_overlay(scenario: str, runs: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> Figure:
    if scenario == SWEEP:
        return of_series("p99 against throughput", "answered a second", "ms", runs)
    return _finish(_distributions(f"{scenario} latency", runs))


def title_warnings(title: str) -> list[str]:
    """Only a PNG needs our fonts. A browser draws the page's text with its own."""
    if not (lacking := fonts_for(title)[1]):
        return []
    return [
        f"No installed font has '{lacking}', so the title of sweep.png shows boxes. "
        "Install one, such as a Noto font, and run `loadstone report`."
    ]


def render(figure: Figure, form: str) -> bytes:
    # Matplotlib would warn of each glyph that it lacks, even where a browser will draw the text.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file := io.BytesIO(), format=form, dpi=110, metadata={"Date": None} if form == "svg" else None)
    return file.getvalue()


def _axes(title: str, across: str, up: str, axes: Axes | None = None) -> Axes:
    axes = axes or Figure(_SIZE).add_axes((0.17, 0.16, 0.8, 0.73))
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(alpha=0.25)
    return axes


def _distributions(title: str, runs: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> Axes:
    axes = _axes(title, "percentile", "ms")
    for label, (percents, waits) in runs.items():
        # The space keeps matplotlib from hiding a label that starts with an underscore.
        axes.plot(100 / (100 - np.array(percents)), waits, label=f" {label}")
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.xaxis.set_major_formatter(lambda odds, _: f"{100 - 100 / odds:.8g}")
    return axes


def _bound(axes: Axes, bound: float) -> None:
    axes.axhline(bound, color=_RED, linestyle="--", linewidth=1, label="bound")


def _finish(axes: Axes, *, logarithmic: bool = False) -> Figure:
    """A scale is logarithmic only if that is allowed and the values span a wide range."""
    low, high = axes.dataLim.intervaly
    if logarithmic and 0 < 20 * low < high:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1.1 * high if 0 < high < np.inf else 1)
    axes.yaxis.set_major_formatter(_NUMBER)
    if len(axes.get_legend_handles_labels()[1]) > 1:
        for text in axes.legend(fontsize=8, framealpha=0.7).get_texts():
            text.set_parse_math(False)
    assert isinstance(axes.figure, Figure)
    return axes.figure
