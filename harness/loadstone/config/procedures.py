"""Defines the sections of the commands that run many trials: `search`, `sweep`, `tune` and `profile`."""

import math
import re
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from loadstone.sdk.options import InputFile, Options, key_error
from loadstone.sdk.tracing import Level
from loadstone.sdk.units import Auto, Count, Duration, Percent, PositiveDuration, Rate, RateOrZero, duration_text

MOST_POINTS = 1000
_RANGE_FORM = "Write 100, or 10,20 (in steps of 1), or 100,500,50, or [10,50,200]."


def _expand_range(value: Any) -> Any:
    """Turns a number, `start,stop`, `start,stop,step` or `[a,b,c]` into a list."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    text = value.strip()
    try:
        numbers = [float(word) for word in re.split(r"[\s,]+", text.strip("[], "))]
    except ValueError:
        raise ValueError(f"'{text}' is not a number or a range. {_RANGE_FORM}") from None
    if text.startswith("[") or len(numbers) == 1:
        return numbers
    start, stop, step = (*numbers, 1)[:3]
    if len(numbers) > 3 or not step or not 0 < (count := round((stop - start) / step, 9)) <= MOST_POINTS:
        raise ValueError(f"'{text}' is not a range of 1 to {MOST_POINTS} points. {_RANGE_FORM}")
    if len(numbers) == 3 and count < 1:
        raise ValueError(f"'{text}' means start,stop,step, and its step passes its stop. For a list, write [{text}].")
    return [round(start + number * step, 9) for number in range(math.ceil(count))]


def _split_names(value: Any) -> Any:
    return re.findall(r"[^\s,]+", value) if isinstance(value, str) else value


_Points = Field(min_length=1, max_length=MOST_POINTS)
_Rates: TypeAlias = Annotated[list[Rate], _Points, BeforeValidator(_expand_range)]
Counts: TypeAlias = Annotated[list[Annotated[Count, Field(le=16384)]], _Points, BeforeValidator(_expand_range)]
_NonNegative: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]
Repeats: TypeAlias = Annotated[Count, Field(le=1000)]


class Search(Options):
    max_qps: Rate | None = None
    """Never ask for more than this rate. Calibration, which would, is then left out."""
    precision: Annotated[Percent, Field(ge=1)] = 5
    """Narrow the gap between the passing and the failing rates to this many percent."""
    max_trials: Annotated[Count, Field(ge=2, le=200)] = 16
    """The most trials, the confirmation included."""
    probe_duration: Auto[PositiveDuration] = None
    """The length of the trials before the confirmation. `auto` is Server's, up to the longer of 10s and a tenth."""
    repeats: Repeats = 1
    """How many searches to make. The lowest of their peaks is quoted."""


class LoadStage(Options):
    qps: RateOrZero
    # With this, the rate moves evenly from `qps` to it.
    to_qps: RateOrZero | None = None
    duration: PositiveDuration

    @property
    def last_qps(self) -> float:
        return self.qps if self.to_qps is None else self.to_qps

    @property
    def mean_qps(self) -> float:
        return (self.qps + self.last_qps) / 2

    @property
    def highest_qps(self) -> float:
        return max(self.qps, self.last_qps)

    @property
    def requests(self) -> int:
        return round(self.mean_qps * self.duration)

    def __str__(self) -> str:
        rates = f"{self.qps:g}" if self.to_qps is None else f"{self.qps:g} to {self.to_qps:g}"
        return f"{rates}/s for {duration_text(self.duration)}"


class Sweep(Options):
    qps: Auto[_Rates] = None
    """Total rates: `q`, `start,stop`, `start,stop,step` (without `stop`) or `[a,b,c]`. `auto` brackets the knee."""
    concurrency: Counts | None = None
    """In place of rates, how many requests to keep outstanding, in the same forms."""
    stages: Annotated[list[LoadStage], _Points] | None = None
    """In place of points, one unbroken trial: `[{qps: 50, duration: 10s}, ...]`. With `to_qps`, a stage is a ramp."""
    arrivals: Literal["poisson", "uniform", "pareto", "replay"] = "poisson"
    """`poisson`, `uniform`, `pareto`, or `replay` of `timestamps`."""
    timestamps: InputFile | None = None
    """A time on each line, in seconds or ISO 8601. With `qps`, the replay is sped up or slowed to each rate."""
    time_column: str | None = None
    """The name or position, from 1, of the times in `timestamps`. Without it, the header says, or it is the first."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of its numbers: `s`, `ms`, `us` or `ns`. Without it, the header says, or they are seconds or epochs."""
    intervals: bool | None = None
    """Whether they are the gaps between requests, as in perf_analyzer's file. Without it, the header says."""
    duration: Auto[PositiveDuration] = None
    """Each point's length. `auto` is 10s, or up to 120s for long generated replies, or all of a replay."""
    requests: Count | None = None
    """Each point's length in requests, in place of `duration`."""
    warmup: Auto[_NonNegative] = None
    """Untimed requests before the first point. `auto` reaches every instance twice, within the lightest load."""
    warmup_pause: Duration = 0.0
    """The pause after them."""
    busy_wait: bool = False
    """Spin between requests. It is more punctual, and takes a whole core."""
    stop_on_error: bool = False
    """End the sweep at the first failed request."""
    goodput_p99: PositiveDuration | None = None
    """Go from the highest load down, and stop at the first with no errors and a p99 under this."""
    workers: Annotated[Count, Field(le=256)] = 1
    """Processes that share one schedule. More than one needs nodes."""
    repeats: Repeats = 1
    """How often to go through the points. With several, it gives their spread."""
    seed: _NonNegative = 0
    """The same seed gives the same schedule."""
    title: str | None = None
    """For the CSV, the plot and the report."""

    @property
    def keeps_own_times(self) -> bool:
        """Whether a data set that has times of its own is replayed at them."""
        return self.arrivals == "poisson" and not self.concurrency and not self.stages

    @model_validator(mode="before")
    @classmethod
    def _timestamps_are_replayed(cls, value: Any) -> Any:
        return {"arrivals": "replay", **value} if isinstance(value, dict) and value.get("timestamps") else value

    @model_validator(mode="after")
    def _check_pacing(self) -> Self:
        if (self.arrivals == "replay") != bool(self.timestamps):
            raise key_error("timestamps", "goes with `arrivals: replay`. Set both, or neither.")
        if self.concurrency and (self.qps or self.arrivals != "poisson"):
            raise key_error("concurrency", "sets its own pace. Remove it, or remove `qps` and `arrivals`.")
        if self.stages:
            for key in ("qps", "concurrency", "timestamps", "duration", "requests", "goodput_p99"):
                if getattr(self, key):
                    raise key_error(key, "cannot be used with sweep.stages, which sets the whole load. Remove one.")
            if not any(stage.requests for stage in self.stages):
                raise key_error("stages", "would send no request. Raise a `qps` or a `duration`.")
        return self


class Tune(Options):
    scenario: Auto[Literal["Server", "Offline"]] = None
    """What to make highest: Server's rate within its bound, or Offline's. `auto` is Server if the config has it."""
    budget: PositiveDuration = 300.0
    """The time for the climb and the confirmation together."""
    instances: Auto[Annotated[list[Annotated[Count, Field(le=512)]], _Points]] = None
    """The values to try. `auto` suits the cores and GPUs."""
    max_batch: Auto[Annotated[list[Count], _Points]] = None
    """The batch sizes to try, which are also the sub-batch sizes of larger samples. `auto` is powers of two."""
    max_wait: Auto[Annotated[list[Duration], _Points]] = None
    """The waits to try. `auto` is up to a fifth of the bound."""
    offload_above: Auto[Annotated[list[_NonNegative], _Points]] = None
    """The thresholds to try, if there is an `engine.offload`. `auto` is around the mean sample's size."""


class Profile(Options):
    level: Level | None = None
    """`application`, `model`, `framework`, `library`, `hardware` or `full`. The usual is `framework`."""
    batch: Annotated[Count, Field(le=1024)] = 1
    """The samples in each traced batch."""
    batches: Annotated[Count, Field(le=10_000)] = 20
    """The batches at each level, or in each epoch."""
    gpu_metrics: Annotated[list[str], BeforeValidator(_split_names)] = Field(default_factory=list)
    """CUPTI counters for the hardware level, such as `dram__bytes_read.sum`."""
    batch_sizes: Counts | None = None
    """Time these sizes, in items, with no load generator. They take the forms of `sweep.qps`."""
    epochs: Count = 1
    """How often to go through the batches at each of those sizes."""
