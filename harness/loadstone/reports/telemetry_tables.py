"""Makes the tables of what the CPUs and GPUs did during the timed runs."""

from collections.abc import Sequence

from loadstone.reports.table import ReportTable, cell, title_of
from loadstone.trial.result import GpuTelemetry, Result


def telemetry_tables(results: Sequence[Result]) -> list[ReportTable]:
    return [_processes(results), _gpus(results)]


def _processes(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result),
            process.node or process.host,
            cell(process.cpu_cores),
            cell(process.machine_cpu_cores),
            cell(process.peak_memory_bytes, divisor=1e6),
        ]
        for result in results
        for process in result.telemetry
    ]
    numbers = ["Cores", "Machine's cores", "Peak MB"]
    note = "Of the model's process. A dash is unavailable."
    return ReportTable("CPU and memory", ["Run", "Where"], numbers, rows, note, page_only=True)


def _gpus(results: Sequence[Result]) -> ReportTable:
    rows = [
        [
            title_of(result),
            f"{gpu.name} {gpu.uuid[:12]}",
            _throttling(gpu),
            cell(gpu.utilisation_percent, "%"),
            cell(gpu.peak_memory_bytes, divisor=1e9),
            cell(gpu.sm_clock_mhz),
            cell(gpu.peak_temperature_c),
            cell(gpu.power_w),
            cell(result.gpu_joules_per_sample),
        ]
        for result in results
        for process in result.telemetry
        for gpu in process.gpus
    ]
    note = "Energy is the run's, on its GPUs only, and is not an MLPerf power result. A dash is unavailable."
    return ReportTable("GPUs", ["Run", "GPU", "Throttled"], ["Busy", "GB", "MHz", "°C", "W", "J/sample"], rows, note)


def _throttling(gpu: GpuTelemetry) -> str:
    if gpu.throttling is None:
        return "-"
    return ", ".join(gpu.throttling) or "no"
