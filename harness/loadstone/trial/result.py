"""Defines the content of `result.json` and `summary.json`, format 1."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

FORMAT_VERSION = 1

TrialStatus = Literal["complete", "interrupted", "crashed"]


class Reason(BaseModel, frozen=True):
    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


class Score(BaseModel, frozen=True):
    name: str
    value: float
    unit: str


class Counts(BaseModel, frozen=True):
    issued: int
    ok: int
    failed: int


class NodeResult(BaseModel, frozen=True):
    name: str
    url: str
    ok: int
    failed: int
    retries: int
    errors: dict[str, int]
    latency_ms: dict[str, float] | None
    breakdown_ms: dict[str, float | None] | None


class SizeBand(BaseModel, frozen=True):
    least: int
    most: int
    samples: int
    latency_ms: dict[str, float] | None


class Items(BaseModel, frozen=True):
    """Counts the items in the answered samples, when they hold several."""

    total: int
    per_second: float
    offloaded_samples: int | None
    by_size: list[SizeBand]


class Tokens(BaseModel, frozen=True):
    """Counts the tokens of the answered samples. A total is None unless it is known for every one of them."""

    input: int | None
    output: int | None
    # The part of `input` that the server found in its prefix cache.
    cached: int | None
    output_per_second: float | None
    # What one reader sees after the first token: one over the mean TPOT.
    output_per_second_per_user: float | None
    per_chunk: float | None
    # Who counted the output.
    source: Literal["server", "tokenizer", "mixed"] | None


class Limit(BaseModel, frozen=True):
    """Names what set the result's limit: `harness`, `network`, `queue`, `model`, `prefill`, `decode` or `unknown`."""

    by: str
    message: str
    # Of the mean latency or, in Offline, of the instances' time.
    shares: dict[str, float] = Field(default_factory=dict)
    harness_cores: float | None = None
    # The config key of ours that held requests back, if one did.
    key: str | None = None


class GpuTelemetry(BaseModel, frozen=True):
    uuid: str
    name: str | None
    utilisation_percent: float | None
    peak_memory_bytes: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    peak_temperature_c: float | None
    throttling: list[str] | None
    power_w: float | None
    energy_j: float | None
    energy_source: Literal["counter", "power"] | None


class Telemetry(BaseModel, frozen=True):
    """Says what one process that runs the model used over the timed window."""

    host: str
    node: str | None = None
    seconds: float
    cpu_cores: float | None
    machine_cpu_cores: float | None
    # How many it has.
    machine_cores: int | None = None
    peak_memory_bytes: float | None
    # The median in each of some equal slices of the window, if that is long enough to have several.
    memory_bytes: list[float] = Field(default_factory=list)
    gpus: list[GpuTelemetry]


class ManagedServer(BaseModel, frozen=True):
    """Describes the server that `nodes.command` started."""

    # From its start until it was ready for requests.
    ready_s: float | None
    # Of all its processes together, from its start to this trial's end.
    peak_memory_bytes: float | None


class ServerMetrics(BaseModel, frozen=True):
    """Holds what one node's Prometheus metrics said during a trial. A list has a value for each of `times_s`."""

    node: str
    # From the trial's start.
    times_s: list[float]
    waiting: list[float] | None
    running: list[float] | None
    kv_cache_percent: list[float] | None
    preemptions: int | None
    prefix_hit_percent: float | None


class WorkerClock(BaseModel, frozen=True):
    name: str
    clock_offset_ms: float
    uncertainty_ms: float


class CostPerMillion(BaseModel, frozen=True):
    samples: float
    output_tokens: float | None


class StageResult(BaseModel, frozen=True):
    """Holds the figures of the requests that were due in one stage."""

    start_s: float
    duration_s: float
    qps: float
    # Where a ramp ends.
    to_qps: float | None
    counts: Counts
    # Of the answers that came during the stage, whenever they were due.
    throughput: float
    latency_ms: dict[str, float] | None
    ttft_ms: dict[str, float] | None
    tpot_ms: dict[str, float] | None
    within_bounds: bool | None


class Drift(BaseModel, frozen=True):
    """Holds a figure for each fifth of the longest stretch at one load."""

    start_s: float
    duration_s: float
    p50_ms: list[float]
    p99_ms: list[float]
    # Of all the processes that run the model.
    memory_bytes: list[float] | None


class Origin(BaseModel, frozen=True):
    """Says when and on which code something was measured."""

    date: str | None = None
    commit: str | None = None
    uncommitted_changes: bool | None = None
    label: str | None = None


class Result(Origin, frozen=True):
    """Holds one trial's figures and verdict. Whatever is unknown is None."""

    format_version: int = FORMAT_VERSION
    scenario: str
    mode: str
    purpose: str | None = None
    status: TrialStatus
    valid: bool
    reasons: list[Reason]
    warnings: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    fingerprints: dict[str, str | None] = Field(default_factory=dict)
    score: Score | None = None
    counts: Counts | None = None
    errors: dict[str, int] = Field(default_factory=dict)
    duration_s: float | None = None
    throughput: float | None = None
    audio_seconds_per_second: float | None = None
    requested_qps: float | None = None
    sent_qps: float | None = None
    late_percent: float | None = None
    latency_ms: dict[str, float] | None = None
    latency_source: Literal["loadgen", "records"] | None = None
    ttft_ms: dict[str, float] | None = None
    tpot_ms: dict[str, float] | None = None
    chunk_gap_ms: dict[str, float] | None = None
    tokens: Tokens | None = None
    # Samples a second that met every bound.
    goodput: float | None = None
    cost_per_million: CostPerMillion | None = None
    stages: list[StageResult] = Field(default_factory=list)
    recovery_s: float | None = None
    drift: Drift | None = None
    breakdown_ms: dict[str, float | None] | None = None
    limit: Limit | None = None
    items: Items | None = None
    # The items in a batch that the model ran, on average over the batches.
    mean_batch: float | None = None
    accuracy: dict[str, float] | None = None
    # Which way each of those metrics is better, where the data set says.
    accuracy_better: dict[str, Literal["higher", "lower"]] = Field(default_factory=dict)
    telemetry: list[Telemetry] = Field(default_factory=list)
    gpu_joules_per_sample: float | None = None
    gpu_joules_per_token: float | None = None
    managed_server: ManagedServer | None = None
    server_metrics: list[ServerMetrics] = Field(default_factory=list)
    workers: list[WorkerClock] = Field(default_factory=list)
    audit: dict[str, Any] | None = None
    nodes: list[NodeResult] = Field(default_factory=list)


class Summary(Origin, frozen=True, extra="allow"):
    """Holds one command's outcome. In `summary.json`, `results` holds the relative path of each `result.json`."""

    command: str
    valid: bool
    folder: Path
    results: list[Result]
    conclusion: str | None = None

    @property
    def answer(self) -> dict[str, Any]:
        """The command's own figures, such as `peak_qps`. Each is an attribute too."""
        return self.model_extra or {}
