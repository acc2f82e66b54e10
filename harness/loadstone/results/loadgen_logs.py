"""Reads LoadGen's detail and accuracy logs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadstone.errors import RunError

_PREFIX = ":::MLLOG "


@dataclass
class DetailLog:
    values: dict[str, Any] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def read_detail_log(folder: Path) -> DetailLog:
    log = DetailLog()
    with (folder / "mlperf_log_detail.txt").open(encoding="utf-8", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                entry = json.loads(line.removeprefix(_PREFIX), strict=False)
            except ValueError:
                log.errors.append(f"line {number} of the detail log cannot be read")
                continue
            log.values[entry["key"]] = entry["value"]
            if entry["metadata"]["is_error"]:
                log.errors.append(str(entry["value"]))
    return log


def accuracy_replies(folder: Path, seen: set[int]) -> Iterator[tuple[int, bytes]]:
    """Streams each sample's first reply, since MultiStream repeats some. Adds its index to `seen`."""
    path = folder / "mlperf_log_accuracy.json"
    with path.open("rb") as lines:
        for line in lines:
            text = line.strip(b", \r\n")
            if text == b"]":
                return
            if text.startswith(b"{") and text.endswith(b"}"):
                entry = json.loads(text)
                if entry["qsl_idx"] not in seen:
                    seen.add(entry["qsl_idx"])
                    yield entry["qsl_idx"], bytes.fromhex(entry["data"])
    raise RunError(f"{path} is cut short")
