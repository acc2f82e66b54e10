"""MLPerf's compliance tests, as comparisons between logs."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from loadstone.sdk.units import figure
from loadstone.trial.loadgen_logs import ACCURACY_LOG, accuracy_entries
from loadstone.trial.result import Reason

_TOLERANCE, _WIDE_TOLERANCE = 0.1, 0.2
# Latencies up to these, in ms, get the wider tolerance in TEST01.
_TINY_MS = {"SingleStream": 0.2, "MultiStream": 1.6}


@dataclass
class ReplyComparison:
    sampled: int = 0
    mismatched: int = 0
    # A sampled reply for each index: one that differs, if any does.
    replies: dict[int, bytes] = field(default_factory=dict)


def compare_replies(accuracy_run: Path, audit_run: Path) -> ReplyComparison:
    """Whole replies, and every one that was sampled."""
    expected: dict[int, bytes] = {}
    for index, reply in accuracy_entries(accuracy_run):
        expected.setdefault(index, hashlib.sha256(reply).digest())
    comparison = ReplyComparison()
    for index, reply in accuracy_entries(audit_run):
        differs = hashlib.sha256(reply).digest() != expected.get(index)
        comparison.sampled += 1
        comparison.mismatched += differs
        if differs or index not in comparison.replies:
            comparison.replies[index] = reply
    return comparison


def write_accuracy_log(folder: Path, replies: Mapping[int, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    entries = (json.dumps({"qsl_idx": index, "data": reply.hex()}) for index, reply in replies.items())
    (folder / ACCURACY_LOG).write_text("[\n" + ",\n".join(entries) + "\n]\n")


def speed_reasons(test: str, scenario: str, reference: float, audited: float) -> Iterator[Reason]:
    """The scores are in ms for the streams, and otherwise in samples a second."""
    unit = "ms" if scenario in _TINY_MS else "samples/s"
    scores = f"It scored {figure(audited)} {unit}, against {figure(reference)} in the performance run"
    if test == "TEST01":
        tolerance = _WIDE_TOLERANCE if reference <= _TINY_MS.get(scenario, 0) else _TOLERANCE
        if abs(audited / reference - 1) > tolerance:
            yield Reason(
                code="test01_speed",
                message=f"{scores}, and must be within {tolerance:.0%}.",
                fix="Run again on a quiet machine. If it persists, the system's speed depends on being logged.",
            )
    # MLCommons' script gives both streams the wider tolerance, whatever their latency.
    elif (reference / audited - 1 >= _WIDE_TOLERANCE) if unit == "ms" else (audited / reference - 1 >= _TOLERANCE):
        yield Reason(
            code="test04_faster",
            message=f"{scores}: one sample, repeated, runs too much faster.",
            fix="Turn off any cache of inputs or answers; if there is none, run again on a quiet machine. "
            "If samples differ widely in cost, TEST04 does not apply.",
        )
