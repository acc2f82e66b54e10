"""Reads LoadGen's detail and accuracy logs."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadstone.sdk.errors import RunError

DETAIL_LOG = "mlperf_log_detail.txt"
SUMMARY_LOG = "mlperf_log_summary.txt"
ACCURACY_LOG = "mlperf_log_accuracy.json"
_PREFIX = ":::MLLOG "
_LOGGED_ONCE = ("effective_", "result_")


@dataclass
class DetailLog:
    values: dict[str, Any] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    # The time of its latest line.
    last_ms: float = 0

    def number(self, key: str) -> float:
        """Return the finite number under this key, or 0 if there is none."""
        return finite_number(self.values.get(key))


def finite_number(value: object) -> float:
    """Return the value if it is a finite number, and otherwise 0."""
    return value if isinstance(value, int | float) and abs(value) <= sys.float_info.max else 0


def read_detail_log(folder: Path) -> DetailLog:
    log = DetailLog()
    with (folder / DETAIL_LOG).open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line.removeprefix(_PREFIX), strict=False)
                key, value = entry["key"], entry["value"]
                if key in log.values and log.values[key] != value and str(key).startswith(_LOGGED_ONCE):
                    log.errors.append(f"it has two values of {key}, so it is not the log of one run")
                # The first value of a repeated key counts, as in MLCommons' checker.
                log.values.setdefault(key, value)
                log.last_ms = max(log.last_ms, entry["time_ms"])
                if entry["metadata"]["is_error"]:
                    log.errors.append(str(value))
            except (ValueError, KeyError, TypeError, RecursionError):
                if line.strip():
                    log.errors.append(f"line {number} of the detail log cannot be read")
    return log


def accuracy_entries(folder: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each logged reply, with its sample's index."""
    return ((entry["qsl_idx"], bytes.fromhex(entry["data"])) for entry in accuracy_log_entries(folder))


def accuracy_log_entries(folder: Path) -> Iterator[dict[str, Any]]:
    with (folder / ACCURACY_LOG).open("rb") as lines:
        for line in lines:
            text = line.strip(b", \r\n")
            if text == b"]":
                return
            if text.startswith(b"{") and text.endswith(b"}"):
                yield json.loads(text)
    raise RunError(f"{folder / ACCURACY_LOG} is cut short")


def accuracy_replies(folder: Path, seen: set[int]) -> Iterator[tuple[int, bytes]]:
    """Yield each sample's first reply, since MultiStream repeats some, and add its index to `seen`."""
    for index, reply in accuracy_entries(folder):
        if index not in seen:
            seen.add(index)
            yield index, reply


def write_accuracy_log(folder: Path, replies: Mapping[int, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    entries = (json.dumps({"qsl_idx": index, "data": reply.hex()}) for index, reply in replies.items())
    (folder / ACCURACY_LOG).write_text("[\n" + ",\n".join(entries) + "\n]\n")
