"""What the supervisor and the worker say to each other. A request gets one Done or Refused."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from loadstone.config.schema import Config
from loadstone.sdk.errors import LoadstoneError
from loadstone.sdk.metric import Direction
from loadstone.sdk.model import Resources
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.result import Telemetry
from loadstone.trial.spec import Trial


@dataclass(frozen=True)
class Prepare:
    """Check all that can be checked without loading weights. Gives a Workload."""

    config: Config
    # A sweep measures a failing server too, so a first sample that fails there is only a warning.
    sweeping: bool = False


@dataclass(frozen=True)
class SizeWindows:
    """Load each node until its rate stops growing. Gives a Sized."""


@dataclass(frozen=True)
class Sized:
    dispatch: DispatchSettings
    requests: int


@dataclass(frozen=True)
class Load:
    """Load the weights. Gives the fingerprints."""


@dataclass(frozen=True)
class RunTrial:
    trial: Trial
    folder: Path


@dataclass(frozen=True)
class Arm:
    """Get ready for a paced trial."""

    trial: Trial


@dataclass(frozen=True)
class Go:
    """Run it, from this time on the worker's own clock."""

    start: int
    folder: Path


class ServerTotals(NamedTuple):
    """By the servers' own statistics. Times are in nanoseconds."""

    requests: int
    queue: int
    compute: int
    cache_hits: int = 0


@dataclass(frozen=True)
class Ran:
    """The answer to RunTrial and Go."""

    # The timed window, on the worker's clock.
    began: int
    ended: int
    server_totals: ServerTotals | None
    node_telemetry: list[Telemetry]


@dataclass(frozen=True)
class Survey:
    """Time the untimed steps on this many samples and, with `peak`, a matrix product."""

    samples: int
    peak: bool


@dataclass(frozen=True)
class Standalone:
    size: int
    batches: int
    epochs: int


@dataclass(frozen=True)
class ScoreAccuracy:
    """Score the accuracy log in the folder. Gives the metrics and the coverage."""

    folder: Path


WorkerRequest = Prepare | SizeWindows | Load | RunTrial | Arm | Go | Survey | Standalone | ScoreAccuracy


@dataclass(frozen=True)
class Workload:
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
    # How many different layouts the loaded samples have.
    shapes: int = 1
    # The rest is for runs over nodes.
    dispatch: DispatchSettings | None = None
    node_systems: tuple[dict[str, Any] | None, ...] = ()
    warnings: tuple[str, ...] = ()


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
