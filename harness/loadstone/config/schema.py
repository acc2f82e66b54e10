"""Defines the whole config, and the sections that have no file of their own."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    JsonValue,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from loadstone.config.choice import DatasetChoice, ModelChoice
from loadstone.config.cluster import Cluster, Cost, Scale
from loadstone.config.network import Nodes
from loadstone.config.procedures import Profile, Repeats, Search, Sweep, Tune
from loadstone.config.rules import Rules
from loadstone.config.scalars import resolve_scalars
from loadstone.config.scenarios import Scenarios
from loadstone.config.serve import Serve
from loadstone.config.submission import Audit, Submission
from loadstone.sdk.binding import Bind
from loadstone.sdk.options import InputFile, Options, any_path, key_error
from loadstone.sdk.tracing import Level
from loadstone.sdk.units import Auto, Count, Duration, LatencyTable, Percent, PositiveDuration

Mode = Literal["performance", "accuracy"]
WHOLE_SAMPLE = "sample"
_PLUGIN_SECTIONS = ("dataset", "model")


def _count_or_sample(value: Any, as_count: ValidatorFunctionWrapHandler) -> Any:
    # `max_batch: sample` is held as 0.
    return 0 if value == WHOLE_SAMPLE else as_count(value)


class Offload(Options):
    above: Annotated[int, Field(ge=0)]
    """Samples of more items than this go whole to an accelerator pool, and the model runs the rest on the CPU."""
    device: str = "cuda"
    """The pool: `cuda` (every visible GPU) or `cuda:N`."""
    latency_table: LatencyTable = Field(default_factory=dict)
    """In place of a device, a stand-in with these times by batch size, such as `{1: 1ms, 1024: 4ms}`."""


class EngineOptions(Options):
    instances: Auto[Annotated[Count, Field(le=512)]] = None
    """Threads that run the model and share its weights. `auto` suits the scenario, cores and GPUs."""
    max_batch: Annotated[Auto[Count], WrapValidator(_count_or_sample)] = None
    """The most items in a batch, or `sample` to run each sample whole and alone. `auto` is the model's choice."""
    max_wait: Auto[Duration] = None
    """How long a sample may wait for batch mates. `auto` is 0s: a batch is whatever has queued up."""
    pad: FiniteFloat | dict[str, FiniteFloat] | None = None
    """The value that pads samples of different lengths into one batch: one for all inputs, or one for each by name."""
    pad_mask: str | None = None
    """The input that is 1 over a sample and 0 over its padding. It is made if the data has none. `pad` is then 0."""
    offload: Offload | None = None


class Watchdog(Options):
    no_progress: PositiveDuration = 60.0
    """Stop when samples are outstanding and none has ended for this long. With nodes, never before `nodes.timeout`."""
    setup: PositiveDuration = 3600.0
    """Stop when one untimed step, such as loading the model or scoring, takes this long."""


class Config(Options):
    dataset: DatasetChoice | None = None
    """The samples: `kind`, and that data set's options. Without it, inputs are generated."""
    model: ModelChoice | None = None
    """The system under test: `kind`, and that model's options."""
    bind: Bind = Bind()
    engine: EngineOptions = EngineOptions()
    nodes: Nodes = Nodes()
    serve: Serve = Serve()
    cluster: Cluster | None = None
    mode: Literal["performance", "accuracy", "both"] = "performance"
    """Which LoadGen modes to run in each scenario."""
    scenarios: Scenarios = Scenarios()
    repeats: Repeats = 1
    """How often `run` and `matrix` run each performance test. With several, it gives their spread."""
    trace: Level = "none"
    """Trace each scenario at this level of `profile`. Its results then cannot be submitted."""
    telemetry: bool = True
    """Read CPU, memory, GPUs and an LLM server's own metrics during each timed window."""
    accuracy: dict[str, Percent] = Field(default_factory=dict)
    """Floors in percent, such as `{f1: 80}`. Missing one fails the verdict."""
    cost: Cost = Cost()
    label: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Names the results in reports, comparisons and trends."""
    rules: Rules | None = None
    user_conf: InputFile | None = None
    """An MLPerf user.conf. It beats this file, and flags beat it."""
    search: Search = Search()
    sweep: Sweep = Sweep()
    tune: Tune = Tune()
    scale: Scale = Scale()
    profile: Profile = Profile()
    audit: Audit = Audit()
    submission: Submission = Submission()
    watchdog: Watchdog = Watchdog()
    out: Annotated[Path, BeforeValidator(any_path)] | None = None
    """The result folder. Without it, a new one under `results/`."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_scalars(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        # A plugin's options are resolved by its own schema, once it is chosen. Those of a protocol are under `nodes`.
        plugins = {section: value[section] for section in (*_PLUGIN_SECTIONS, "nodes") if section in value}
        return resolve_scalars(value, cls) | plugins

    @model_validator(mode="after")
    def _one_place_for_nodes(self) -> Self:
        if self.cluster and self.nodes.command:
            raise key_error("cluster", "cannot be used with nodes.command, which starts a server here. Remove one.")
        return self

    @property
    def modes(self) -> list[Mode]:
        return ["accuracy", "performance"] if self.mode == "both" else [self.mode]

    @property
    def over_network(self) -> bool:
        return bool(self.nodes.urls or self.nodes.local or self.nodes.command or self.cluster)

    @property
    def generates(self) -> bool:
        """Whether the system under test is a language model."""
        if self.over_network:
            return self.nodes.protocol in ("openai-chat", "openai-completions")
        return self.model is not None and self.model.generates

    def with_nodes(self, **changes: Any) -> "Config":
        return self.model_copy(update={"nodes": self.nodes.model_copy(update=changes)})

    def document(self) -> dict[str, Any]:
        """Returns plain data that loads back as this config from any folder, less the results' place and label."""
        unused = {"out", "user_conf", "label"}
        unused |= {"search", "sweep", "tune", "scale", "profile", "audit", "submission", "cost"} - self.model_fields_set
        if not self.over_network:
            unused.add("nodes")
        if not self.nodes.local and not self.cluster:
            unused.add("serve")
        document = self.model_dump(mode="json", exclude=unused)
        if self.engine.max_batch == 0:
            document["engine"]["max_batch"] = WHOLE_SAMPLE
        # In a plugin's options a null may be meant.
        plugins = {section: document[section] for section in _PLUGIN_SECTIONS if document[section]}
        return _without_nulls(document) | plugins


def _without_nulls(section: dict[str, JsonValue]) -> dict[str, JsonValue]:
    tidy = {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in section.items()}
    return {key: value for key, value in tidy.items() if value is not None}
