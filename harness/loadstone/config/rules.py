"""MLPerf Inference's rounds and benchmarks, and the `rules` section that picks one."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator, model_validator

from loadstone.config.submission import AuditTest
from loadstone.errors import suggest
from loadstone.plugins.options import Options

MIN_DURATION = 600.0
SAMPLES_PER_QUERY = 8
PERCENTILES = {"SingleStream": 90, "MultiStream": 99, "Server": 99}


@dataclass(frozen=True)
class Seeds:
    qsl_rng_seed: int
    sample_index_rng_seed: int
    schedule_rng_seed: int


SEEDS = {
    "v6.1": Seeds(2085463073848966840, 2747215439041700203, 16159082839903944936),
    "v6.0": Seeds(2465351861681999779, 14276810075590677512, 3936089224930324775),
}
LATEST_ROUND = "v6.1"
# The qsl_rng_seed of rounds that are recognised, but not supported.
PAST_ROUNDS = {"v5.1": 1780908523862526354, "v5.0": 6023615788873153749}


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


def _round_name(value: Any) -> str:
    return f"v{str(value).lower().removeprefix('v')}"


class Rules(Options):
    round: Annotated[Literal["v6.1", "v6.0"], BeforeValidator(_round_name)]
    """The MLPerf Inference round whose durations, seeds, counts and bounds apply. `rules: v6.1` sets just this."""
    benchmark: str | None = None
    """`bert-99`, `bert-99.9` or `resnet`. Without it, the data set's usual one."""
    division: Literal["open", "closed"] = "open"
    """Closed also enforces the benchmark's accuracy floor and scenarios."""

    @model_validator(mode="before")
    @classmethod
    def _round_alone(cls, value: Any) -> Any:
        return {"round": value} if isinstance(value, str | float) else value

    @field_validator("benchmark")
    @classmethod
    def _known_benchmark(cls, name: str | None) -> str | None:
        if name is not None and name not in BENCHMARKS:
            raise ValueError(f"unknown benchmark '{name}'. {suggest(name, BENCHMARKS)}")
        return name
