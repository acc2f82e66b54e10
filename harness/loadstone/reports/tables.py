"""Turns a command's summary into plain tables, which the terminal and the page both show."""

from collections.abc import Callable, Iterator, Sequence

from loadstone.analysis.bounds import saved_bounds
from loadstone.analysis.comparison import SavedChange
from loadstone.analysis.conditions import is_past_knee
from loadstone.analysis.measures import Spread
from loadstone.analysis.token_readings import tails_ms
from loadstone.reports.featured import featured_results
from loadstone.reports.matrix_tables import matrix_tables
from loadstone.reports.profile_tables import profile_tables
from loadstone.reports.stage_tables import drift_table, stages_table
from loadstone.reports.table import ReportTable, cell, cells, headline, title_of, verdict_of
from loadstone.reports.telemetry_tables import telemetry_tables
from loadstone.reports.token_tables import server_tables, token_tables
from loadstone.reports.trend_tables import trend_tables
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.bound import figure_name
from loadstone.trial.result import Counts, Result, Summary
from loadstone.trial.summary_rows import ScalingRow, SearchStep, TuningStep

_MISSES = "A tail within the bound can still fail: MLPerf's early-stopping test allows a short run fewer misses."
_PERCENTILES = ("p50", "p90", "p99")
_PERCENTILE_HEADINGS = tuple(f"{name} ms" for name in _PERCENTILES)
_PARTS = {"send_wait": "To send", "network": "Network", "queue": "Queue", "compute": "Compute"}


def tables_of(summary: Summary) -> list[ReportTable]:
    tables = list(_BY_COMMAND.get(summary.command, _run_tables)(summary))
    if summary.command not in ("profile", "matrix"):
        shown = summary.results if summary.command == "sweep" else featured_results(summary)
        timed = [result for result in shown if result.mode == "performance"]
        tables = [
            *tables[:1],
            *token_tables(timed),
            *tables[1:],
            *server_tables(shown),
            *telemetry_tables(timed),
            _costs(timed),
        ]
    return [table for table in tables if table.rows]


def _run_tables(summary: Summary) -> Iterator[ReportTable]:
    yield _results(summary.results)
    yield _spreads(summary.answer.get("spread", ()))
    # Accuracy runs are left out of these, unless there is nothing else or they went wrong.
    shown = [result for result in summary.results if result.mode == "performance" or not result.valid]
    yield _nodes(shown or summary.results)
    yield _sizes([result for result in shown if not scenario_named(result.scenario).all_at_once])


def _results(results: Sequence[Result]) -> ReportTable:
    rows = []
    for result in results:
        # Offline and accuracy runs queue samples on purpose, so their latencies say nothing of the model.
        queued = result.mode != "performance" or scenario_named(result.scenario).all_at_once
        rows.append(
            [
                result.scenario,
                result.purpose or result.mode,
                verdict_of(result),
                headline(result) or "-",
                _limit(result),
                *cells(None if queued else result.latency_ms, _PERCENTILES),
                _tally(result.counts),
            ]
        )
    labels = ["Scenario", "Mode", "Verdict", "Result", "Limited by"]
    return ReportTable("Results", labels, [*_PERCENTILE_HEADINGS, "OK"], rows)


def _costs(results: Sequence[Result]) -> ReportTable:
    costs = [(result, result.cost_per_million) for result in results if result.cost_per_million]
    rows = [[title_of(result, brief=True), cell(cost.samples), cell(cost.output_tokens)] for result, cost in costs]
    numbers = ["Cost of a million samples", "Of a million output tokens"]
    if not any(cost.output_tokens for _, cost in costs):
        numbers, rows = numbers[:1], [row[:2] for row in rows]
    return ReportTable("Cost", ["Run"], numbers, rows, "It is for machines that answer at this rate all the time.")


def _tally(counts: Counts | None) -> str:
    if counts is None:
        return "-"
    return f"{counts.ok:,} of {counts.issued:,}" if counts.failed else f"{counts.ok:,}"


def _spreads(spreads: Sequence[Spread]) -> ReportTable:
    rows = [
        [
            f"{spread['name']}, {spread['unit']}",
            str(len(spread["values"])),
            cell(spread["median"]),
            cell(min(spread["values"])),
            cell(max(spread["values"])),
            cell(spread["deviation_percent"], "%"),
        ]
        for spread in spreads
    ]
    return ReportTable("Spread", ["Figure"], ["Valid runs", "Median", "Least", "Most", "Deviation"], rows)


def _nodes(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result, brief=True),
            node.name,
            f"{node.ok:,}",
            f"{node.failed:,}",
            *cells(node.latency_ms, ["p99"]),
            *cells(node.breakdown_ms, list(_PARTS)),
        ]
        for result in results
        for node in result.nodes
    ]
    note = "Times are in ms. A node's last four are means."
    batches = [
        f"{cell(result.mean_batch)} in {title_of(result, brief=True)}"
        for result in results
        if result.nodes and result.mean_batch
    ]
    if batches:
        note += f" The mean batch size was {', '.join(batches)}."
    if retries := sum(node.retries for result in results for node in result.nodes):
        note += f" {retries:,} requests were sent again, because a reused connection had closed."
    return ReportTable("Nodes", ["Run", "Node"], ["OK", "Failed", "p99", *_PARTS.values()], rows, note)


def _sizes(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            result.scenario,
            f"{band.least:,} to {band.most:,}" if band.most > band.least else f"{band.least:,}",
            f"{band.samples:,}",
            *cells(band.latency_ms, _PERCENTILES),
        ]
        for result in results
        if result.items
        for band in result.items.by_size
    ]
    return ReportTable("Latency by size", ["Scenario", "Items"], ["Samples", *_PERCENTILE_HEADINGS], rows)


def _search_tables(summary: Summary) -> Iterator[ReportTable]:
    path: Sequence[SearchStep] = summary.answer.get("path", ())
    trials = list(zip(path, summary.results, strict=False))
    streamed = [figure for figure in ("ttft", "tpot") if any(figure in tails_ms(step) for step in path)]
    rows = [
        [
            "full length" if step["full_length"] else "probe",
            "passed" if step["passed"] else "failed",
            "" if step["passed"] else _cause_of_failure(result),
            _limit(result),
            cell(step["qps"]),
            cell(step["latency_ms"]),
            *cells(tails_ms(step), streamed),
            cell(result.duration_s),
        ]
        for step, result in trials
    ]
    note = _MISSES if any(_failed_within_bounds(step, result) for step, result in trials) else ""
    labels = ["Trial", "Verdict", "Cause", "Limited by"]
    numbers = ["Queries/s", "Tail ms", *(f"{figure_name(figure)} ms" for figure in streamed), "Seconds"]
    yield ReportTable("Trials", labels, numbers, rows, note)
    yield _nodes(featured_results(summary))


def _cause_of_failure(result: Result) -> str:
    if result.errors:
        return ", ".join(result.errors)
    if not result.reasons:
        return ""
    code = result.reasons[0].code
    return "too many misses" if code == "too_few_queries" else code


def _failed_within_bounds(step: SearchStep, result: Result) -> bool:
    tails = tails_ms(step)
    if step["passed"] or not tails or is_past_knee(result):
        return False
    return all(bound.figure in tails and tails[bound.figure] / 1000 <= bound.limit for bound in saved_bounds(result))


def _sweep_tables(summary: Summary) -> Iterator[ReportTable]:
    yield stages_table(summary.results)
    yield _points([point for point in summary.results if not point.stages])
    yield _spreads(summary.answer.get("spread", ()))
    yield drift_table(summary.results)
    if any(len(point.nodes) > 1 for point in summary.results):
        yield _nodes(summary.results[-1:])
    clocks = [
        [clock.name, cell(clock.clock_offset_ms), cell(clock.uncertainty_ms)]
        for point in summary.results[-1:]
        for clock in point.workers
    ]
    yield ReportTable("Workers", ["Worker"], ["Clock ahead, ms", "Give or take"], clocks)


def _points(points: Sequence[Result]) -> ReportTable:
    rows = [
        [
            point.reasons[0].code.replace("_", " ") if is_past_knee(point) else verdict_of(point),
            _limit(point),
            cell(point.settings.get("concurrency") or point.requested_qps),
            cell(point.sent_qps),
            cell(point.throughput),
            f"{point.counts.ok:,}" if point.counts else "-",
            ", ".join(f"{count:,} {cause}" for cause, count in point.errors.items()) or "0",
            *cells(point.latency_ms, ["mean", *_PERCENTILES]),
            cell(point.late_percent, "%"),
        ]
        for point in points
    ]
    load = "Clients" if any(point.settings.get("concurrency") for point in points) else "Asked/s"
    numbers = [load, "Sent/s", "Done/s", "OK", "Errors", "Mean", *_PERCENTILES, "Late"]
    note = (
        "Latencies are in ms, from each request's scheduled time. Late requests left over 1 ms after it. "
        "At an overloaded point, the answers did not keep up."
    )
    if any(point.nodes and (point.mean_batch or 1) > 1 for point in points):
        note += f" The mean batch size at each point was {', '.join(cell(point.mean_batch) for point in points)}."
    return ReportTable("Points", ["Verdict", "Limited by"], numbers, rows, note)


def _scale_tables(summary: Summary) -> Iterator[ReportTable]:
    scaling: Sequence[ScalingRow] = summary.answer.get("scaling", ())
    limits = {len(result.nodes): _limit(result) for result in summary.results}
    rows = [
        [
            "measured",
            limits.get(row["nodes"], "-"),
            str(row["nodes"]),
            cell(row["throughput"]),
            cell(row["efficiency_percent"], "%"),
        ]
        for row in scaling
    ]
    if summary.answer.get("basis") == "extrapolated":
        rows.append(["extrapolated", "-", str(summary.answer["nodes_needed"]), cell(summary.answer["demand"]), "-"])
    yield ReportTable("Scaling", ["Basis", "Limited by"], ["Nodes", "Samples/s", "Efficiency"], rows)
    yield _nodes(summary.results[-1:])


def _tune_tables(summary: Summary) -> Iterator[ReportTable]:
    steps: Sequence[TuningStep] = summary.answer.get("steps", ())
    if steps:
        rows = [[*map(str, step["engine"].values()), cell(step["estimate"])] for step in steps]
        yield ReportTable("Steps", [], [*steps[0]["engine"], "Estimate/s"], rows, "Estimates come from short probes.")
    rows = [
        [
            ", ".join(f"{key} {value}" for key, value in result.settings["engine"].items()),
            verdict_of(result),
            cell(result.settings.get("qps") or result.throughput),
        ]
        for result in summary.results
    ]
    yield ReportTable("Confirmation", ["Engine", "Verdict"], ["Samples/s"], rows)


def _compare_tables(summary: Summary) -> Iterator[ReportTable]:
    answer = summary.answer
    if "runs" not in answer:
        return
    rows = [change_row(change) for change in answer["changes"]]
    note = f"The baseline is {answer['runs'][0]}. Noise is the reach of a 95% interval for the ratio."
    yield ReportTable("Changes", ["Run", "Figure", "Verdict"], ["Baseline", "Value", "Change", "Noise"], rows, note)
    rows = [
        [key, *("-" if value is None else str(value) for value in values)]
        for key, values in answer["differences"].items()
    ]
    yield ReportTable("What differs", ["Differs in", *answer["runs"]], [], rows)


def change_row(change: SavedChange) -> list[str]:
    def value_cell(value: float | None) -> str:
        # Accuracy needs more digits than speed.
        return f"{value:.5g}" if value and change["unit"] == "%" else cell(value)

    percent, noise = change["change_percent"], change["noise_percent"]
    return [
        change["run"],
        f"{change['name']}, {change['unit']}",
        change["verdict"],
        value_cell(change["baseline"]),
        value_cell(change["value"]),
        "-" if percent is None else f"{percent:+.1f}%",
        "-" if noise is None else f"{noise:.1f}%",
    ]


def _limit(result: Result) -> str:
    return result.limit.by if result.limit else "-"


_BY_COMMAND: dict[str, Callable[[Summary], Iterator[ReportTable]]] = {
    "search": _search_tables,
    "sweep": _sweep_tables,
    "scale": _scale_tables,
    "tune": _tune_tables,
    "profile": profile_tables,
    "compare": _compare_tables,
    "matrix": matrix_tables,
    "trend": trend_tables,
}
