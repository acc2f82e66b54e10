"""The table and verdict at the end of a run."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from loadstone.config.units import figure
from loadstone.results.result import Result, Summary

_LATENCIES = ("p50", "p90", "p99")
_PARTS = {"send_wait": "To send", "network": "Network", "queue": "Queue", "compute": "Compute"}
_WRAPPED = ("Result", "Node")
_UNWRAPPED_WIDTH = 140


def headline(result: Result) -> str:
    if result.accuracy:
        metrics = {name: value for name, value in result.accuracy.items() if name != "coverage" or value < 100}
        return ", ".join(f"{name} {value:.5g}" for name, value in metrics.items()) or "all answered; no metric"
    if result.score is None:
        return ""
    percentile = f"p{result.settings['percentile']:g} estimate " if result.score.unit == "ms" else ""
    items = f", {figure(result.items.per_second)} items/s" if result.items else ""
    return f"{percentile}{figure(result.score.value)} {result.score.unit}{items}"


def show_summary(console: Console, summary: Summary) -> None:
    if not console.is_terminal:
        console.width = _UNWRAPPED_WIDTH
    if summary.results:
        console.print("", _table(summary.results), "", sep="\n")
    # Accuracy runs are left out of the nodes' table, unless there is nothing else or they went wrong.
    timed = [result for result in summary.results if result.mode == "performance" or not result.valid]
    if networked := [result for result in timed or summary.results if result.nodes]:
        console.print(_node_table(networked), "Times are in ms. A node's last four are means.", "", sep="\n")
    if sized := [result for result in timed if result.scenario != "Offline" and result.items]:
        console.print(_size_table(sized), "", sep="\n")
    if retries := sum(node.retries for result in summary.results for node in result.nodes):
        console.print(f"{retries:,} requests were sent again, because a reused connection had closed.")
    for result in summary.results:
        if result.scenario == "Server" and result.mode == "performance" and result.valid:
            settings = result.settings
            console.print(
                f"Server held p{settings['percentile']:g} within {figure(settings['latency_bound_ms'])} ms at "
                f"{figure(settings['qps'])} queries a second, which need not be its peak.",
                soft_wrap=True,
            )
    _show_warnings(console, summary.results)
    for result in summary.results:
        for reason in result.reasons:
            console.print(f"{result.scenario} {result.mode}: {reason.message}", style="red", soft_wrap=True)
            console.print(f"  Fix: {reason.fix}", soft_wrap=True)
    verdict = "VALID" if summary.valid else "INVALID"
    console.print(f"{verdict}. Results are in {summary.folder}", style="bold", soft_wrap=True)


def _frame(labels: list[str], numbers: list[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in labels + numbers:
        table.add_column(
            title, justify="left" if title in labels else "right", overflow="fold", no_wrap=title not in _WRAPPED
        )
    return table


def _node_table(results: list[Result]) -> Table:
    table = _frame(["Scenario", "Node"], ["OK", "Failed", "p99", *_PARTS.values()])
    for result in results:
        for node in result.nodes:
            times = [(node.latency_ms or {}).get("p99"), *map((node.breakdown_ms or {}).get, _PARTS)]
            tallies = (f"{count:,}" for count in (node.ok, node.failed))
            table.add_row(result.scenario, node.name, *tallies, *("-" if ms is None else figure(ms) for ms in times))
    return table


def _size_table(results: list[Result]) -> Table:
    table = _frame(["Scenario", "Items"], ["Samples", *(f"{name} ms" for name in _LATENCIES)])
    for result in results:
        for band in result.items.by_size if result.items else ():
            span = f"{band.least:,}" + f" to {band.most:,}" * (band.most > band.least)
            times = (figure((band.latency_ms or {})[name]) for name in _LATENCIES)
            table.add_row(result.scenario, span, f"{band.samples:,}", *times)
    return table


def _table(results: list[Result]) -> Table:
    table = _frame(["Scenario", "Mode", "Verdict", "Result"], [*(f"{name} ms" for name in _LATENCIES), "OK"])
    for result in results:
        # Offline and accuracy runs queue samples on purpose, so their latencies say nothing of the model.
        timed = result.latency_ms if result.mode == "performance" and result.scenario != "Offline" else None
        counts = result.counts
        table.add_row(
            result.scenario,
            result.mode,
            Text("valid", "green") if result.valid else Text("INVALID", "red"),
            headline(result) or "-",
            *(figure(timed[name]) if timed else "-" for name in _LATENCIES),
            "-" if counts is None else f"{counts.ok:,}\nof {counts.issued:,}" if counts.failed else f"{counts.ok:,}",
        )
    return table


def _show_warnings(console: Console, results: list[Result]) -> None:
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        having = [result.scenario for result in results if warning in result.warnings]
        scope = "" if len(having) == len(results) else f"{', '.join(dict.fromkeys(having))}: "
        console.print(f"warning: {scope}{warning}", style="yellow", soft_wrap=True)
