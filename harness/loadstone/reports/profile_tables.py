"""Makes the tables of a profile."""

from collections.abc import Iterator, Sequence

from loadstone.profiling.totals import CounterMean
from loadstone.reports.table import ReportTable, cell, shortened
from loadstone.trial.result import Summary
from loadstone.trial.summary_rows import LevelRow, ProfileRow, StepRow
from loadstone.trial.timings import StandaloneTimes

_LONGEST_NAME, _LONGEST_SHAPES = 60, 36
_TIME_HEADINGS = ("Calls", "ms", "Share")
_WORK_HEADINGS = ("GPU ms", "MB", "GFLOP")


def profile_tables(summary: Summary) -> Iterator[ReportTable]:
    answer = summary.answer
    yield _levels(answer.get("levels", ()))
    yield _steps(answer.get("steps", ()))
    yield _layers(answer.get("layers", ()))
    yield _operators(answer.get("operators", ()), answer.get("operators_percent_of_predict"))
    yield _kernels(answer.get("kernels", ()))
    yield _calls(answer.get("calls", ()))
    yield _counters(answer.get("counters", ()))
    yield _standalone(answer.get("standalone", ()))


def _levels(levels: Sequence[LevelRow]) -> ReportTable:
    rows = [[level["level"], cell(level["ms"]), f"{level['overhead_percent']:+.1f}%"] for level in levels]
    note = "Each level is a run of its own, so its overhead includes noise."
    return ReportTable("Levels", ["Level"], ["Median ms", "Overhead"], rows, note)


def _steps(steps: Sequence[StepRow]) -> ReportTable:
    rows = [[step["name"], step["level"], cell(step["ms"])] for step in steps]
    note = (
        "Means for each batch, but `load` happens once. Loading, reading and preprocessing are untimed in other runs."
    )
    return ReportTable("Steps", ["Step", "Level"], ["ms"], rows, note)


def _layers(layers: Sequence[ProfileRow]) -> ReportTable:
    rows = [
        [_shortened(layer["name"]), layer["type"] or "", _shapes(layer), *_time_cells(layer), *_work_cells(layer)]
        for layer in layers
    ]
    note = "For each batch, less inner layers. MB is the size of the outputs, and FLOPs are estimates from shapes."
    return ReportTable("Top layers", ["Layer", "Type", "Inputs"], _TIME_HEADINGS + _WORK_HEADINGS, rows, note)


def _operators(operators: Sequence[ProfileRow], percent_of_predict: float | None) -> ReportTable:
    rows = [[_shortened(operator["name"]), *_time_cells(operator), *_work_cells(operator)] for operator in operators]
    note = f"They cover {cell(percent_of_predict, '%')} of the predict span."
    return ReportTable("Operator types", ["Operator"], _TIME_HEADINGS + _WORK_HEADINGS, rows, note)


def _kernels(kernels: Sequence[ProfileRow]) -> ReportTable:
    rows = [[_shortened(kernel["name"]), kernel["operator"] or "", *_time_cells(kernel)] for kernel in kernels]
    return ReportTable("Kernels and copies", ["Kernel", "Operator"], _TIME_HEADINGS, rows)


def _calls(calls: Sequence[ProfileRow]) -> ReportTable:
    return ReportTable("CUDA calls", ["Call"], _TIME_HEADINGS, [[call["name"], *_time_cells(call)] for call in calls])


def _counters(counters: Sequence[CounterMean]) -> ReportTable:
    rows = [[_shortened(counter["kernel"]), counter["metric"], cell(counter["mean"])] for counter in counters]
    return ReportTable("GPU counters", ["Kernel", "Counter"], ["Mean"], rows)


def _standalone(sizes: Sequence[StandaloneTimes]) -> ReportTable:
    rows = [
        [
            cell(times["batch_size"]),
            cell(times["loading_ms"]),
            cell(times["compute_ms"]),
            cell(times["total_ms"]),
            cell(times["loading_ms_per_iteration"]),
            cell(times["compute_ms_per_iteration"]),
            cell(times["total_ms_per_iteration"]),
            cell(times["items_per_s"]),
        ]
        for times in sizes
    ]
    headings = ["Batch", "Loading", "Compute", "Total", "Loading/it", "Compute/it", "Total/it", "Items/s"]
    return ReportTable("Standalone", [], headings, rows, "Times are in ms. Items a second leave out loading.")


def _time_cells(row: ProfileRow) -> list[str]:
    return [cell(row["calls"]), cell(row["ms"]), cell(row["percent"], "%")]


def _work_cells(row: ProfileRow) -> list[str]:
    return [cell(row["gpu_ms"]), cell(row["bytes"], divisor=1e6), cell(row["flops"], divisor=1e9)]


def _shapes(row: ProfileRow) -> str:
    shapes = ["x".join(map(str, shape)) for shape in row["shapes"] or ()]
    return _shortened(" ".join(shapes), _LONGEST_SHAPES)


def _shortened(text: str, most: int = _LONGEST_NAME) -> str:
    return shortened(text, most)
