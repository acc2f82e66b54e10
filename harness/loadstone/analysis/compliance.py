"""Judges MLPerf's compliance tests by comparing their runs with the plain ones."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loadstone.rules.audits import refused_speedup, tolerated_change
from loadstone.rules.scenarios import scenario_named
from loadstone.sdk.units import figure
from loadstone.trial.loadgen_logs import accuracy_entries
from loadstone.trial.result import Reason


@dataclass
class ReplyComparison:
    sampled: int = 0
    mismatched: int = 0
    # This holds one sampled reply for each index, and it is one that differs if any does.
    replies: dict[int, bytes] = field(default_factory=dict)


def compare_replies(accuracy_run: Path, audit_run: Path) -> ReplyComparison:
    """Compare the whole of every sampled reply with the accuracy run's."""
    expected: dict[int, bytes] = {}
    for index, reply in accuracy_entries(accuracy_run):
        expected.setdefault(index, hashlib.sha256(reply).digest())
    comparison = ReplyComparison()
    for index, reply in accuracy_entries(audit_run):
        differs = hashlib.sha256(reply).digest() != expected.get(index)
        comparison.sampled += 1
        if differs:
            comparison.mismatched += 1
        if differs or index not in comparison.replies:
            comparison.replies[index] = reply
    return comparison


def speed_reasons(test: str, scenario_name: str, reference: float, audited: float) -> Iterator[Reason]:
    """Say why a test's score is too far from the performance run's. Scores are in ms, or are rates."""
    scenario = scenario_named(scenario_name)
    unit = "ms" if scenario.closed_loop else "a second"
    scores = f"It scored {figure(audited)} {unit}, against {figure(reference)} in the performance run"
    if test == "TEST01":
        tolerance = tolerated_change(scenario, reference)
        if abs(audited / reference - 1) > tolerance:
            yield Reason(
                code="test01_speed",
                message=f"{scores}, and must be within {tolerance:.0%}.",
                fix="Run again on a quiet machine. If it persists, the system's speed depends on being logged.",
            )
        return
    speed_ratio = reference / audited if scenario.closed_loop else audited / reference
    if speed_ratio - 1 >= refused_speedup(scenario):
        yield Reason(
            code="test04_faster",
            message=f"{scores}: one sample, repeated, runs too much faster.",
            fix="Turn off any cache of inputs or answers; if there is none, run again on a quiet machine. "
            "If samples differ widely in cost, TEST04 does not apply.",
        )
