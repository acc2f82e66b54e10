"""CSV files."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from loadstone.toolkit.files import write_whole
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.records import Columns
from loadstone.trial.result import Summary

_CHUNK = 65536
_TIMES = ("scheduled", "issued", "sent", "done", "queue", "feed", "compute")
_LATENCIES = ("mean", "p50", "p90", "p95", "p99", "p99.9", "max")


def write_sweep_csv(summary: Summary) -> None:
    title, causes = summary.answer.get("title"), [status.cause for status in Status if status]
    rows = [
        {
            **({"title": _as_text(title)} if title else {}),
            "requested_qps": point.requested_qps,
            "concurrency": point.settings.get("concurrency"),
            "sent_qps": point.sent_qps,
            "answered_qps": point.throughput,
            "ok": point.counts and point.counts.ok,
            "failed": point.counts and point.counts.failed,
            "duration_s": point.duration_s,
            **{f"{name}_ms": (point.latency_ms or {}).get(name) for name in _LATENCIES},
            "late_percent": point.late_percent,
            "limit": point.limit and point.limit.by,
            **{cause: point.errors.get(cause, 0) for cause in causes},
            "verdict": "valid" if point.valid else " ".join(reason.code for reason in point.reasons),
        }
        for point in summary.results
    ]
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    write_whole(summary.folder / "sweep.csv", text.getvalue().encode(errors="replace"))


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
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
