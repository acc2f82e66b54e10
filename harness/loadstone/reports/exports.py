"""Writes a sweep's points, a matrix's cells and a result's records as CSV files."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from loadstone.analysis.token_readings import cached_percent
from loadstone.reports.matrix_tables import standing
from loadstone.toolkit.files import write_whole
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Result, Summary
from loadstone.trial.summary_rows import Cell
from loadstone.trial.token_rows import TOKEN_TIMES

_CHUNK = 65536
_TIMES = ("scheduled", "issued", "sent", "done", "queue", "feed", "compute", *TOKEN_TIMES)
_COSTS = ("samples", "output_tokens")
_LATENCIES = ("mean", "p50", "p90", "p95", "p99", "p99.9", "max")


def write_sweep_csv(summary: Summary) -> None:
    rows = [_sweep_row(point) for point in summary.results]
    if any(point.tokens for point in summary.results):
        rows = [row | _token_columns(point) for row, point in zip(rows, summary.results, strict=True)]
    if any(point.server_metrics or point.managed_server for point in summary.results):
        rows = [row | _server_columns(point) for row, point in zip(rows, summary.results, strict=True)]
    if any(point.cost_per_million for point in summary.results):
        for row, point in zip(rows, summary.results, strict=True):
            row |= {f"cost_per_million_{each}": getattr(point.cost_per_million, each, None) for each in _COSTS}
    if title := summary.answer.get("title"):
        rows = [{"title": _as_text(title), **row} for row in rows]
    _write_rows(summary.folder / "sweep.csv", rows)


def write_matrix_csv(summary: Summary) -> None:
    cells: list[Cell] = summary.answer["cells"]
    metrics = dict.fromkeys(metric for cell in cells for metric in cell["accuracy"] or () if metric != "coverage")
    rows = [
        {
            **{_as_text(key): _as_text(text) for key, text in cell["values"].items()},
            "valid": cell["valid"],
            "verdict": standing(summary, cell),
            "score": cell["score"],
            "unit": summary.answer["unit"],
            "repeats": len(cell["scores"]),
            "least_score": min(cell["scores"], default=None),
            "most_score": max(cell["scores"], default=None),
            **{_as_text(metric): (cell["accuracy"] or {}).get(metric) for metric in metrics},
            "on_frontier": cell["on_frontier"],
            "peak_memory_bytes": cell["peak_memory_bytes"],
            **{f"cost_per_million_{each}": (cell["cost_per_million"] or {}).get(each) for each in _COSTS},
            "folder": cell["folder"],
            "reason": _as_text(cell["reason"] or ""),
        }
        for cell in cells
    ]
    _write_rows(summary.folder / "matrix.csv", rows)


def _write_rows(file: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    write_whole(file, text.getvalue().encode(errors="replace"))


def _sweep_row(point: Result) -> dict[str, float | str | None]:
    return {
        "requested_qps": point.requested_qps,
        "concurrency": point.settings.get("concurrency"),
        "sent_qps": point.sent_qps,
        "answered_qps": point.throughput,
        "ok": point.counts.ok if point.counts else None,
        "failed": point.counts.failed if point.counts else None,
        "duration_s": point.duration_s,
        **{f"{name}_ms": (point.latency_ms or {}).get(name) for name in _LATENCIES},
        "late_percent": point.late_percent,
        "limit": point.limit.by if point.limit else None,
        **{status.cause: point.errors.get(status.cause, 0) for status in Status if status != Status.OK},
        "verdict": "valid" if point.valid else " ".join(reason.code for reason in point.reasons),
    }


def _token_columns(point: Result) -> dict[str, float | str | None]:
    times = {"ttft": point.ttft_ms, "tpot": point.tpot_ms, "chunk_gap": point.chunk_gap_ms}
    tokens = point.tokens
    return {
        **{f"{figure}_{name}_ms": (times[figure] or {}).get(name) for figure in times for name in _LATENCIES},
        "input_tokens": tokens.input if tokens else None,
        "output_tokens": tokens.output if tokens else None,
        "cached_percent": cached_percent(point),
        "output_tokens_per_second": tokens.output_per_second if tokens else None,
        "output_tokens_per_second_per_user": tokens.output_per_second_per_user if tokens else None,
        "tokens_per_chunk": tokens.per_chunk if tokens else None,
        "tokens_source": tokens.source if tokens else None,
        "goodput_qps": point.goodput,
        "gpu_joules_per_token": point.gpu_joules_per_token,
    }


def _server_columns(point: Result) -> dict[str, float | str | None]:
    nodes, server = point.server_metrics, point.managed_server
    preemptions = [node.preemptions for node in nodes if node.preemptions is not None]
    return {
        "most_waiting": max((count for node in nodes for count in node.waiting or ()), default=None),
        "most_running": max((count for node in nodes for count in node.running or ()), default=None),
        "most_kv_cache_percent": max((share for node in nodes for share in node.kv_cache_percent or ()), default=None),
        "preemptions": sum(preemptions) if preemptions else None,
        "server_ready_s": server.ready_s if server else None,
        "server_peak_memory_bytes": server.peak_memory_bytes if server else None,
    }


def write_records_csv(folder: Path, records: Columns) -> None:
    causes = np.array([status.cause for status in Status])

    def lines() -> Iterator[str]:
        yield ",".join(f"{name}_ns" if name in _TIMES else name for name in records) + "\n"
        for start in range(0, len(records["status"]), _CHUNK):
            parts = {name: column[start : start + _CHUNK] for name, column in records.items()}
            texts = [
                causes[part] if name == "status" else np.where(part == UNKNOWN, "", part.astype(str))
                for name, part in parts.items()
            ]
            yield "".join(",".join(row) + "\n" for row in zip(*(text.tolist() for text in texts), strict=True))

    def fill(file: BinaryIO) -> None:
        file.writelines(chunk.encode() for chunk in lines())

    write_whole(folder / "queries.csv", fill)


def _as_text(text: str) -> str:
    """Quote a text that starts like a formula, which a spreadsheet would run."""
    is_number = re.fullmatch(r"[-+]\d+(\.\d+)?", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text
