"""Lists MLPerf Inference's benchmarks."""

from dataclasses import dataclass
from typing import Literal

AuditTest = Literal["TEST01", "TEST04"]


@dataclass(frozen=True)
class Benchmark:
    # The model's name in a user.conf, which is not the checker's name for it.
    conf_name: str
    samples: int
    performance_samples: int
    offline_samples: int
    server_bound: float
    floors: dict[str, float]
    closed_scenarios: tuple[str, ...]
    # The open division lifts the bound, yet MLCommons' checker still applies it to some benchmarks.
    bound_checked_in_open: bool
    audits: tuple[AuditTest, ...] = ("TEST01",)
    # How far TEST01's sampled replies may score from the accuracy run's, if their bytes differ.
    audit_tolerance: float = 0.01


def _bert(f1: float, tolerance: float) -> Benchmark:
    return Benchmark(
        "bert", 10833, 10833, 10833, 0.130, {"f1": f1}, ("SingleStream", "Offline"), False, audit_tolerance=tolerance
    )


BENCHMARKS = {
    "bert-99": _bert(89.96526, 0.01),
    "bert-99.9": _bert(90.783126, 0.001),
    "resnet": Benchmark(
        "resnet50",
        50000,
        1024,
        24576,
        0.015,
        {"top1": 75.6954},
        ("SingleStream", "MultiStream", "Offline"),
        True,
        ("TEST01", "TEST04"),
    ),
}
