"""Defines the `scenarios` section of a config."""

import re
from typing import Any, ClassVar

from pydantic import model_validator

from loadstone.config.bounds import BoundKeys
from loadstone.rules.scenarios import LOADGEN_SCENARIOS, MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM, Scenario
from loadstone.sdk.options import Options, key_error
from loadstone.sdk.units import Auto, Count, Duration, Percentile, PositiveDuration, Rate


class ScenarioOptions(Options):
    scenario: ClassVar[Scenario]

    min_duration: Duration = 10.0
    """The shortest performance run."""
    min_queries: Auto[Count] = None
    """The fewest queries (in Offline, samples). `auto` suits the percentile, or fills the instances four times."""
    max_duration: PositiveDuration | None = None
    """A run predicted to take longer is refused, and one that does take longer is stopped."""
    performance_samples: Auto[Count] = None
    """How many of the data set's samples a performance run draws from. `auto` is all that it keeps in memory."""

    @property
    def name(self) -> str:
        return self.scenario.name


class Offline(ScenarioOptions):
    scenario = OFFLINE

    expected_qps: Auto[Rate] = None
    """The throughput that sizes the query. `auto` is calibrated."""


class Stream(ScenarioOptions):
    percentile: Percentile
    expected_latency: Auto[PositiveDuration] = None
    """The latency that sizes the schedule. `auto` is calibrated."""


class SingleStream(Stream):
    scenario = SINGLE_STREAM

    percentile: Percentile = 90
    """The latency percentile that is the score."""


class MultiStream(Stream):
    scenario = MULTI_STREAM

    percentile: Percentile = 99
    """The percentile of whole-query latency that is the score."""
    samples_per_query: Count = 8
    """The samples in each query."""


class Server(BoundKeys, ScenarioOptions):
    scenario = SERVER

    qps: Auto[Rate] = None
    """The Poisson arrival rate. `auto` starts at half the calibrated capacity and halves until a probe passes."""
    percentile: Percentile = 99
    """The share of queries that must meet the bound."""


NAMES = tuple(scenario.name for scenario in LOADGEN_SCENARIOS)


def scenario_name(text: object) -> str:
    """Give LoadGen's spelling of `offline`, `single-stream` and the like. Any other text is returned as it is."""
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

    def chosen(self) -> list[ScenarioOptions]:
        return [scenario for name in NAMES if (scenario := getattr(self, name))]
