"""The `scenarios` section."""

import re
from typing import Any, ClassVar

from pydantic import model_validator

from loadstone.sdk.options import Options, key_error
from loadstone.sdk.units import Auto, Count, Duration, Percentile, PositiveDuration, Rate


class Scenario(Options):
    name: ClassVar[str]

    min_duration: Duration = 10.0
    """The shortest performance run."""
    min_queries: Auto[Count] = None
    """The fewest queries (in Offline, samples). `auto` suits the percentile, or fills the instances four times."""
    max_duration: PositiveDuration | None = None
    """A run predicted to take longer is refused, and one that does take longer is stopped."""
    performance_samples: Auto[Count] = None
    """How many of the data set's samples a performance run draws from. `auto` is all that it keeps in memory."""


class Offline(Scenario):
    name = "Offline"

    expected_qps: Auto[Rate] = None
    """The throughput that sizes the query. `auto` is calibrated."""


class Stream(Scenario):
    percentile: Percentile
    expected_latency: Auto[PositiveDuration] = None
    """The latency that sizes the schedule. `auto` is calibrated."""


class SingleStream(Stream):
    name = "SingleStream"

    percentile: Percentile = 90
    """The latency percentile that is the score."""


class MultiStream(Stream):
    name = "MultiStream"

    percentile: Percentile = 99
    """The percentile of whole-query latency that is the score."""
    samples_per_query: Count = 8
    """The samples in each query."""


class Server(Scenario):
    name = "Server"

    qps: Auto[Rate] = None
    """The Poisson arrival rate. `auto` starts at half the calibrated capacity and halves until a probe passes."""
    latency_bound: PositiveDuration = 0.1
    """The latency that the percentile must stay within."""
    percentile: Percentile = 99
    """The share of queries that must meet the bound."""


NAMES = (Offline.name, SingleStream.name, MultiStream.name, Server.name)


def scenario_name(text: object) -> str:
    """LoadGen's spelling of `offline`, `single-stream` and the like. Any other text is returned as it is."""
    folded = re.sub(r"[-_ ]", "", str(text)).lower()
    return next((name for name in NAMES if name.lower() == folded), str(text))


# Inside the class below, the field names hide these types.
_Offline = Offline
_SingleStream = SingleStream
_MultiStream = MultiStream
_Server = Server


class Scenarios(Options):
    Offline: _Offline | None = None
    SingleStream: _SingleStream | None = None
    MultiStream: _MultiStream | None = None
    Server: _Server | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_bare_name_selects(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for name, settings in value.items():
            if settings is False:
                raise key_error(name, "cannot be false. To leave a scenario out, remove it or use --scenario.")
        return {name: {} if settings is None else settings for name, settings in value.items()}

    def chosen(self) -> list[Scenario]:
        return [scenario for name in NAMES if (scenario := getattr(self, name))]
