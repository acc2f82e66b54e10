"""The tables of a profile, and of telemetry."""

from collections.abc import Iterator, Sequence
from typing import Any

from loadstone.reports.table import ReportTable, cell, title_of
from loadstone.trial.result import Result, Summary

_LONGEST_NAME = 60


def profile_tables(summary: Summary) -> Iterator[ReportTable]:
    answer = summary.answer
    rows = [[row["level"], cell(row["ms"]), f"{row['overhead_percent']:+.1f}%"] for row in answer.get("levels", ())]
    yield ReportTable(
        "Levels",
        ["Level"],
        ["Median ms", "Overhead"],
        rows,
        "Each level is a run of its own, so its overhead includes noise.",
    )
    rows = [[row["name"], row["level"], cell(row["ms"])] for row in answer.get("steps", ())]
    yield ReportTable(
        "Steps",
        ["Step", "Level"],
        ["ms"],
        rows,
        "Means for each batch, but `load` happens once. Loading, reading and preprocessing are untimed in other runs.",
    )
    numbers = ["Calls", "ms", "Share", "GPU ms", "MB", "GFLOP"]
    rows = [
        [_short(row["name"]), row["type"] or "", _short(" ".join(map(_shape, row["shapes"] or ())), 36), *_numbers(row)]
        for row in answer.get("layers", ())
    ]
    yield ReportTable(
        "Top layers",
        ["Layer", "Type", "Inputs"],
        numbers,
        rows,
        "For each batch, less inner layers. MB is the size of the outputs, and FLOPs are estimates from shapes.",
    )
    rows = [[_short(row["name"]), *_numbers(row)] for row in answer.get("operators", ())]
    yield ReportTable(
        "Operator types",
        ["Operator"],
        numbers,
        rows,
        f"They cover {cell(answer.get('operators_percent_of_predict'), '%')} of the predict span.",
    )
    rows = [[_short(row["name"]), row["operator"], *_numbers(row)[:3]] for row in answer.get("kernels", ())]
    yield ReportTable("Kernels and copies", ["Kernel", "Operator"], numbers[:3], rows)
    yield ReportTable(
        "CUDA calls", ["Call"], numbers[:3], [[row["name"], *_numbers(row)[:3]] for row in answer.get("calls", ())]
    )
    yield ReportTable(
        "GPU counters",
        ["Kernel", "Counter"],
        ["Mean"],
        [[_short(row["kernel"]), row["metric"], cell(row["mean"])] for row in answer.get("counters", ())],
    )
    keys = [
        "batch_size",
        *(f"{part}_ms{per}" for per in ("", "_per_iteration") for part in ("loading", "compute", "total")),
        "items_per_s",
    ]
    headings = ["Batch", "Loading", "Compute", "Total", "Loading/it", "Compute/it", "Total/it", "Items/s"]
    yield ReportTable(
        "Standalone",
        [],
        headings,
        [[cell(row[key]) for key in keys] for row in answer.get("standalone", ())],
        "Times are in ms. Items a second leave out loading.",
    )


def telemetry_tables(results: Sequence[Result]) -> Iterator[ReportTable]:
    hosts = [(result, host) for result in results for host in result.telemetry]
    rows = [
        [
            title_of(result),
            host.node or host.host,
            *map(cell, (host.cpu_cores, host.machine_cpu_cores, _in(host.peak_memory_bytes, 1e6))),
        ]
        for result, host in hosts
    ]
    yield ReportTable(
        "CPU and memory",
        ["Run", "Where"],
        ["Cores", "Machine's cores", "Peak MB"],
        rows,
        "Of the model's process. A dash is unavailable.",
        page_only=True,
    )
    rows = [
        [
            title_of(result),
            f"{gpu.name} {gpu.uuid[:12]}",
            "-" if gpu.throttling is None else ", ".join(gpu.throttling) or "no",
            cell(gpu.utilisation_percent, "%"),
            *map(
                cell,
                (
                    _in(gpu.peak_memory_bytes, 1e9),
                    gpu.sm_clock_mhz,
                    gpu.peak_temperature_c,
                    gpu.power_w,
                    result.gpu_joules_per_sample,
                ),
            ),
        ]
        for result, host in hosts
        for gpu in host.gpus
    ]
    note = "Energy is the run's, on its GPUs only, and is not an MLPerf power result. A dash is unavailable."
    yield ReportTable("GPUs", ["Run", "GPU", "Throttled"], ["Busy", "GB", "MHz", "°C", "W", "J/sample"], rows, note)


def _numbers(row: dict[str, Any]) -> list[str]:
    return [
        cell(row["calls"]),
        cell(row["ms"]),
        cell(row["percent"], "%"),
        *map(cell, (row["gpu_ms"], _in(row["bytes"], 1e6), _in(row["flops"], 1e9))),
    ]


def _in(value: float | None, unit: float) -> float | None:
    return value and value / unit


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _short(text: str, most: int = _LONGEST_NAME) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
