"""Lists MLPerf's compliance tests, and how far each lets a system's speed change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from loadstone.rules.scenarios import MULTI_STREAM, SINGLE_STREAM, Scenario

# The tests that Loadstone can run. It only checks the others.
AuditTest = Literal["TEST01", "TEST04", "TEST06"]

PASSED = "TEST PASS"
TEST06_SAMPLES = 100
_LOG_SEED = 720381539243781796

_TOLERANCE, _WIDE_TOLERANCE = 0.1, 0.2
_TINY_LATENCY_MS = {SINGLE_STREAM: 0.2, MULTI_STREAM: 1.6}


@dataclass(frozen=True, kw_only=True)
class ComplianceTest:
    verdict_file: str
    # The file must hold one text of each group.
    verdict_texts: tuple[tuple[str, ...], ...] = ((PASSED,),)
    # What its audit.config sets, beyond performance mode and the run's length.
    settings: Mapping[str, int] = field(default_factory=dict)
    # Whether a tree holds its run's logs. If not, it is judged by its verdict alone.
    timed: bool = False
    # What MLCommons' endpoints client calls it.
    endpoints_name: str | None = None


COMPLIANCE_TESTS = {
    "TEST01": ComplianceTest(
        verdict_file="verify_performance.txt",
        settings={"accuracy_log_rng_seed": _LOG_SEED, "accuracy_log_sampling_target": 4096},
        timed=True,
    ),
    "TEST04": ComplianceTest(
        verdict_file="verify_performance.txt",
        settings={"performance_issue_same": 1, "performance_issue_same_index": 3},
        timed=True,
        endpoints_name="output_caching_test",
    ),
    "TEST06": ComplianceTest(
        verdict_file="verify_accuracy.txt",
        verdict_texts=(
            ("First token check pass: True", "First token check pass: Skipped"),
            ("EOS check pass: True",),
            ("Sample length check pass: True",),
        ),
        settings={"accuracy_log_rng_seed": _LOG_SEED, "accuracy_log_sampling_target": TEST06_SAMPLES},
        endpoints_name="consistency_output_test",
    ),
    "TEST07": ComplianceTest(verdict_file="verify_accuracy.txt", endpoints_name="accuracy_in_performance_full_test"),
    "TEST08": ComplianceTest(verdict_file="verify_accuracy.txt"),
    "TEST09": ComplianceTest(verdict_file="verify_output_len.txt"),
}
AUDIT_SETTINGS = {name: test.settings for name, test in COMPLIANCE_TESTS.items() if test.settings}


def tolerated_change(scenario: Scenario, reference_score: float) -> float:
    """Give the share by which TEST01's score may differ from the performance run's. A latency is in ms."""
    return _WIDE_TOLERANCE if reference_score <= _TINY_LATENCY_MS.get(scenario, 0) else _TOLERANCE


def refused_speedup(scenario: Scenario) -> float:
    """Give the gain in speed, as a share, from which TEST04 fails."""
    # MLCommons' script gives both streams the wider tolerance, whatever their latency.
    return _WIDE_TOLERANCE if scenario.closed_loop else _TOLERANCE
