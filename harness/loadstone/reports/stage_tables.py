"""Makes the tables of a trial in stages, and of the drift in a long one."""

from collections.abc import Sequence

from loadstone.reports.table import ReportTable, cell, cells, title_of
from loadstone.trial.result import Result, StageResult

_BOUNDS = {True: "held", False: "broken", None: "-"}
# Over less, a drift is of little interest.
_SOAK_SECONDS = 30


def stages_table(results: Sequence[Result]) -> ReportTable:
    stages = [(number, stage) for result in results for number, stage in enumerate(result.stages, 1)]
    streamed = any(stage.ttft_ms for _, stage in stages)
    rows = []
    for number, stage in stages:
        row = [str(number), _BOUNDS[stage.within_bounds], cell(stage.duration_s), _rates(stage), cell(stage.throughput)]
        row += [f"{stage.counts.failed:,}", *cells(stage.latency_ms, ["p50", "p99", "max"])]
        rows.append([*row, *cells(stage.ttft_ms, ["p99"]), *cells(stage.tpot_ms, ["p99"])] if streamed else row)
    numbers = ["Seconds", "Asked/s", "Done/s", "Errors", "p50", "p99", "max"]
    if streamed:
        numbers += ["TTFT p99", "TPOT p99"]
    note = "Times are in ms, of the requests that were due in the stage. Done/s counts the answers that came in it."
    return ReportTable("Stages", ["Stage", "Bounds"], numbers, rows, note)


def drift_table(results: Sequence[Result]) -> ReportTable:
    rows, longest = [], 0.0
    for result in results:
        if drift := result.drift:
            longest = max(longest, drift.duration_s)
            series = {"p50 ms": drift.p50_ms, "p99 ms": drift.p99_ms}
            if drift.memory_bytes:
                series["memory MB"] = [count / 1e6 for count in drift.memory_bytes]
            rows += [[title_of(result), name, *map(cell, values)] for name, values in series.items()]
    note = "Each column is a fifth of the longest stretch at one load."
    fifths = ["First", "Second", "Third", "Fourth", "Last"]
    return ReportTable("Drift", ["Run", "Figure"], fifths, rows, note, page_only=longest < _SOAK_SECONDS)


def _rates(stage: StageResult) -> str:
    return cell(stage.qps) if stage.to_qps is None else f"{cell(stage.qps)} to {cell(stage.to_qps)}"
