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
    # In Server: the lowest rate that the trials show to be too high, if any does.
    too_high_qps: NotRequired[float | None]


class Cell(TypedDict):
    """Holds one combination of a matrix."""

    # Each varied key's value, as it was typed.
    values: dict[str, str]
    valid: bool
    # Why it is not valid.
    reason: str | None
    # `scores` has one for each repeat. This is their geometric mean or, of searches, the lowest.
    score: float | None
    scores: list[float]
    accuracy: dict[str, float] | None
    peak_memory_bytes: float | None
    cost_per_million: dict[str, float | None] | None
    # No other cell is both faster and more accurate.
    on_frontier: bool
    # Relative to the matrix's folder.
    folder: str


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


class TrendPoint(TypedDict):
    folder: str
    date: str
    commit: str | None
    label: str | None
    value: float


class TrendStep(TypedDict):
    """Says where a figure moved to a new level. The first result at that level is `first`."""

    name: str
    unit: str
    first: TrendPoint
    # Among the figure's points.
    position: int
    before: float
    after: float
    # None for a step up from zero.
    change_percent: float | None
    # `better`, `worse` or `changed`.
    verdict: str
    # The names of what differs from the result before.
    differences: list[str]


class TrendSeries(TypedDict):
    name: str
    unit: str
    points: list[TrendPoint]
