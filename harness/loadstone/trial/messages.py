"""Defines what the supervisor and a worker say to each other. A request gets one Done or Refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from loadstone.config.schema import Config
from loadstone.sdk.errors import LoadstoneError
from loadstone.sdk.metric import Direction
from loadstone.sdk.model import Resources
from loadstone.trial.chunk_gaps import ChunkGaps
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.generation_settings import GenerationSettings
from loadstone.trial.result import Telemetry
from loadstone.trial.spec import Trial
from loadstone.trial.timings import StandaloneTimes, SurveyTimes

_Value = TypeVar("_Value")


class WorkerRequest(Generic[_Value]):
    """Asks a worker to do something. The type argument is that of the value in its Done."""


@dataclass(frozen=True)
class Workload:
    """Describes the data set and the target, as the worker found them."""

    name: str
    model: str
    input_types: tuple[str, ...]
    samples: int
    resident: int
    # In a sample, on average.
    items: int
    generated: bool
    metrics: tuple[str, ...]
    # For the metrics that say which way they go.
    better: dict[str, Direction]
    resources: Resources
    # The UUIDs of those that a local model uses.
    gpus: tuple[str, ...] = ()
    # Whether the inputs were made up from the signature alone.
    guessed_inputs: bool = False
    # How many different layouts the loaded samples have.
    shapes: int = 1
    # For a language model in process, which leaves the engine nothing to choose.
    engine: EngineSettings | None = None
    # The ids that may end a language model's reply, if its tokenizer is known.
    special_tokens: frozenset[int] = frozenset()
    # For a recorded trace: when each sample is due, in seconds.
    times: tuple[float, ...] | None = None
    # What the benchmark whose rules apply asks of LoadGen.
    in_passes: bool = False
    counts_tokens: bool = False
    # For sound: each sample's length.
    audio_seconds: tuple[float, ...] = ()
    # The rest is for runs over nodes.
    dispatch: DispatchSettings | None = None
    node_systems: tuple[Mapping[str, Any] | None, ...] = ()
    warnings: tuple[str, ...] = ()
    # The requests with which one worker checked the nodes.
    checks_sent: int = 0
    # Why a server's replies cannot be logged as token ids, if they were to be.
    lacks_token_ids: str | None = None

    @property
    def generation(self) -> GenerationSettings | None:
        target = self.dispatch or self.engine
        return target.generation if target else None


@dataclass(frozen=True)
class Prepare(WorkerRequest[Workload]):
    """Check all that can be checked before timing. Only a model that tries its guesses out loads its weights."""

    config: Config
    # A sweep measures a failing server too, so a first sample that fails there is only a warning.
    sweeping: bool = False
    # Whether to ask a language model's server for its tokens' ids.
    wants_token_ids: bool = False


@dataclass(frozen=True)
class Sized:
    dispatch: DispatchSettings
    requests: int


@dataclass(frozen=True)
class SizeWindows(WorkerRequest[Sized]):
    """Load each node until its rate stops growing."""


@dataclass(frozen=True)
class Load(WorkerRequest[dict[str, str | None]]):
    """Load the weights, and give the fingerprints."""


class ServerTotals(NamedTuple):
    """Sums up the servers' own statistics. Times are in nanoseconds."""

    requests: int
    queue: int
    compute: int
    cache_hits: int = 0
    # What the model ran, and in how many batches. Both stay 0 if the server does not say.
    items: int = 0
    batches: int = 0


@dataclass(frozen=True)
class Ran:
    # The timed window, on the worker's clock.
    began: int
    ended: int
    server_totals: ServerTotals | None
    node_telemetry: list[Telemetry]
    chunk_gaps: ChunkGaps | None = None


@dataclass(frozen=True)
class RunTrial(WorkerRequest[Ran]):
    """Run a trial on LoadGen."""

    trial: Trial
    folder: Path


@dataclass(frozen=True)
class Arm(WorkerRequest[None]):
    """Get ready for a paced trial."""

    trial: Trial


@dataclass(frozen=True)
class Go(WorkerRequest[Ran]):
    """Run the paced trial, from this time on the worker's own clock."""

    start: int
    folder: Path


@dataclass(frozen=True)
class Survey(WorkerRequest[SurveyTimes]):
    """Time the untimed steps on this many samples and, with `peak`, a matrix product."""

    samples: int
    peak: bool


@dataclass(frozen=True)
class Standalone(WorkerRequest[StandaloneTimes]):
    """Time batches of one size, with no load generator."""

    size: int
    batches: int
    epochs: int


@dataclass(frozen=True)
class ScoreAccuracy(WorkerRequest[dict[str, float]]):
    """Score the accuracy log in the folder, and give the metrics and the coverage."""

    folder: Path
    # False leaves each sample's own score unsaved, as for a folder that is not this command's.
    keep_sample_scores: bool = False


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Refused:
    error: LoadstoneError


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool
