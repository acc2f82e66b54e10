"""A summary as plain tables, which the terminal and the page both show."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loadstone.analysis.conditions import is_past_knee
from loadstone.reports.profile_tables import profile_tables, telemetry_tables
from loadstone.reports.table import ReportTable, cell, headline, title_of
from loadstone.trial.result import Result, Summary

_MISSES = "A tail within the bound can still fail: MLPerf's early-stopping test allows a short run fewer misses."
_LATENCIES = ("p50", "p90", "p99")
_PARTS = {"send_wait": "To send", "network": "Network", "queue": "Queue", "compute": "Compute"}


def tables_of(summary: Summary) -> list[ReportTable]:
    shown = summary.results if summary.command == "sweep" else featured(summary)
    timed = [result for result in shown if result.mode == "performance" and summary.command != "profile"]
    tables = [*_BY_COMMAND.get(summary.command, _scenarios)(summary), *telemetry_tables(timed)]
    return [table for table in tables if table.rows]


def featured(summary: Summary) -> list[Result]:
    """The results whose reasons and warnings matter. A search fails many trials on purpose."""
    if summary.command == "submit":
        return [
            result for result in summary.results[:-1] if result.valid and result.purpose != "probe"
        ] + summary.results[-1:]
    if summary.command in ("run", "audit") or not summary.conclusion:
        return summary.results
    return [result for result in summary.results if result.valid and not result.purpose][-1:] or summary.results[-1:]


def warnings_of(results: Sequence[Result]) -> Iterator[str]:
    for warning in dict.fromkeys(warning for result in results for warning in result.warnings):
        having = [title_of(result) for result in results if warning in result.warnings]
        yield ("" if len(having) == len(results) else f"{', '.join(dict.fromkeys(having))}: ") + warning


def _scenarios(summary: Summary) -> Iterator[ReportTable]:
    rows = []
    for result in summary.results:
        # Offline and accuracy runs queue samples on purpose, so their latencies say nothing of the model.
        timed = result.latency_ms if result.mode == "performance" and result.scenario != "Offline" else None
        counts = result.counts
        tally = "-" if counts is None else f"{counts.ok:,}" + f" of {counts.issued:,}" * bool(counts.failed)
        texts = [
            result.scenario,
            result.purpose or result.mode,
            _verdict(result),
            headline(result) or "-",
            _limit(result),
        ]
        rows.append([*texts, *(cell((timed or {}).get(name)) for name in _LATENCIES), tally])
    numbers = [*(f"{name} ms" for name in _LATENCIES), "OK"]
    yield ReportTable("Results", ["Scenario", "Mode", "Verdict", "Result", "Limited by"], numbers, rows)
    spread = [
        [
            f"{row['name']}, {row['unit']}",
            str(len(row["values"])),
            *map(cell, (row["median"], min(row["values"]), max(row["values"]))),
            cell(row["deviation_percent"], "%"),
        ]
        for row in summary.answer.get("spread", ())
    ]
    yield ReportTable("Spread", ["Figure"], ["Valid runs", "Median", "Least", "Most", "Deviation"], spread)
    # Accuracy runs are left out of these, unless there is nothing else or they went wrong.
    shown = [result for result in summary.results if result.mode == "performance" or not result.valid]
    yield _nodes(shown or summary.results)
    yield _sizes([result for result in shown if result.scenario != "Offline"])


def _nodes(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result).removesuffix(" performance"),
            node.name,
            *(f"{count:,}" for count in (node.ok, node.failed)),
            *map(cell, [(node.latency_ms or {}).get("p99"), *map((node.breakdown_ms or {}).get, _PARTS)]),
        ]
        for result in results
        for node in result.nodes
    ]
    note = "Times are in ms. A node's last four are means."
    if retries := sum(node.retries for result in results for node in result.nodes):
        note += f" {retries:,} requests were sent again, because a reused connection had closed."
    return ReportTable("Nodes", ["Run", "Node"], ["OK", "Failed", "p99", *_PARTS.values()], rows, note)


def _sizes(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            result.scenario,
            f"{band.least:,}" + f" to {band.most:,}" * (band.most > band.least),
            f"{band.samples:,}",
            *(cell((band.latency_ms or {}).get(name)) for name in _LATENCIES),
        ]
        for result in results
        for band in (result.items.by_size if result.items else ())
    ]
    return ReportTable(
        "Latency by size", ["Scenario", "Items"], ["Samples", *(f"{name} ms" for name in _LATENCIES)], rows
    )


def _failed_within_bound(step: dict[str, Any], result: Result) -> bool:
    if is_past_knee(result):
        return False
    return not step["passed"] and 0 < (step["latency_ms"] or 0) <= result.settings["latency_bound_ms"]


def _search(summary: Summary) -> Iterator[ReportTable]:
    trials = list(zip(summary.answer.get("path", ()), summary.results, strict=False))
    rows = [
        [
            "full length" if step["full_length"] else "probe",
            "passed" if step["passed"] else "failed",
            ""
            if step["passed"]
            else ", ".join([*result.errors] or [reason.code for reason in result.reasons[:1]]).replace(
                "too_few_queries", "too many misses"
            ),
            _limit(result),
            *map(cell, (step["qps"], step["latency_ms"], result.duration_s)),
        ]
        for step, result in trials
    ]
    note = _MISSES if any(_failed_within_bound(*pair) for pair in trials) else ""
    yield ReportTable(
        "Trials", ["Trial", "Verdict", "Cause", "Limited by"], ["Queries/s", "Tail ms", "Seconds"], rows, note
    )
    yield _nodes(featured(summary))


def _sweep(summary: Summary) -> Iterator[ReportTable]:
    closed = any(point.settings.get("concurrency") for point in summary.results)
    rows = [
        [
            point.reasons[0].code.replace("_", " ") if is_past_knee(point) else _verdict(point),
            _limit(point),
            *map(cell, (point.settings.get("concurrency") or point.requested_qps, point.sent_qps, point.throughput)),
            f"{point.counts.ok:,}" if point.counts else "-",
            ", ".join(f"{count:,} {cause}" for cause, count in point.errors.items()) or "0",
            *(cell((point.latency_ms or {}).get(name)) for name in ("mean", *_LATENCIES)),
            cell(point.late_percent, "%"),
        ]
        for point in summary.results
    ]
    numbers = ["Clients" if closed else "Asked/s", "Sent/s", "Done/s", "OK", "Errors", "Mean", *_LATENCIES, "Late"]
    yield ReportTable(
        "Points",
        ["Verdict", "Limited by"],
        numbers,
        rows,
        "Latencies are in ms, from each request's scheduled time. Late requests left over 1 ms after it. "
        "At an overloaded point, the answers did not keep up.",
    )
    if any(len(point.nodes) > 1 for point in summary.results):
        yield _nodes(summary.results[-1:])
    clocks = [
        [clock.name, cell(clock.clock_offset_ms), cell(clock.uncertainty_ms)]
        for point in summary.results[-1:]
        for clock in point.workers
    ]
    yield ReportTable("Workers", ["Worker"], ["Clock ahead, ms", "Give or take"], clocks)


def _scale(summary: Summary) -> Iterator[ReportTable]:
    rows = [
        [_limit(result), str(row["nodes"]), cell(row["throughput"]), cell(row["efficiency_percent"], "%")]
        for row, result in zip(summary.answer.get("scaling", ()), summary.results, strict=False)
    ]
    yield ReportTable("Scaling", ["Limited by"], ["Nodes", "Samples/s", "Efficiency"], rows)
    yield _nodes(summary.results[-1:])


def _tune(summary: Summary) -> Iterator[ReportTable]:
    steps = summary.answer.get("steps") or [{"engine": {}}]
    rows = [[*map(str, step["engine"].values()), cell(step["estimate"])] for step in steps if step["engine"]]
    yield ReportTable("Steps", [], [*steps[0]["engine"], "Estimate/s"], rows, "Estimates come from short probes.")
    rows = [
        [
            ", ".join(f"{key} {value}" for key, value in result.settings["engine"].items()),
            _verdict(result),
            cell(result.settings.get("qps") or result.throughput),
        ]
        for result in summary.results
    ]
    yield ReportTable("Confirmation", ["Engine", "Verdict"], ["Samples/s"], rows)


def _compare(summary: Summary) -> Iterator[ReportTable]:
    answer = summary.answer
    rows = [
        [key, *("-" if value is None else str(value) for value in values)]
        for key, values in answer["differences"].items()
    ]
    yield ReportTable("What differs", ["Differs in", *answer["runs"]], [], rows)

    def row(change: dict[str, Any]) -> list[str]:
        percent, noise = change["change_percent"], change["noise_percent"]
        values = (
            f"{value:.5g}" if value and change["unit"] == "%" else cell(value)
            for value in (change["baseline"], change["value"])
        )
        moved = ["-" if percent is None else f"{percent:+.1f}%", "-" if noise is None else f"{noise:.1f}%"]
        return [change["run"], f"{change['name']}, {change['unit']}", change["verdict"], *values, *moved]

    note = f"The baseline is {answer['runs'][0]}. Noise is the reach of a 95% interval for the ratio."
    yield ReportTable(
        "Changes",
        ["Run", "Figure", "Verdict"],
        ["Baseline", "Value", "Change", "Noise"],
        list(map(row, answer["changes"])),
        note,
    )


def _verdict(result: Result) -> str:
    return "valid" if result.valid else "INVALID"


def _limit(result: Result) -> str:
    return result.limit.by if result.limit else "-"


_BY_COMMAND: dict[str, Callable[[Summary], Iterator[ReportTable]]] = {
    "search": _search,
    "sweep": _sweep,
    "scale": _scale,
    "tune": _tune,
    "profile": profile_tables,
    "compare": _compare,
}
