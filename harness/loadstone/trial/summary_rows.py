"""Describes the rows that commands save in `summary.json`, and that reports read."""

from typing import NotRequired, TypedDict


class SearchStep(TypedDict):
    qps: float
    passed: bool
    full_length: bool
    # At the bounded percentile. None if nothing was answered.
    latency_ms: float | None
    # The same, for a language model's streams.
    ttft_ms: NotRequired[float | None]
    tpot_ms: NotRequired[float | None]


class ScalingRow(TypedDict):
    nodes: int
    throughput: float
    efficiency_percent: float


class TuningStep(TypedDict):
    # As in a config.
    engine: dict[str, float | str]
    estimate: float


class LevelRow(TypedDict):
    level: str
    ms: float
    overhead_percent: float


class StepRow(TypedDict):
    name: str
    level: str
    ms: float


class ProfileRow(TypedDict):
    """Holds one batch's share of a layer, an operator, a CUDA call or a kernel."""

    name: str
    type: str | None
    shapes: list[list[int]] | None
    operator: str | None
    calls: float | None
    ms: float | None
    percent: float
    gpu_ms: float | None
    bytes: float | None
    flops: float | None
