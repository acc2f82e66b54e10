"""Defines the fields of a benchmark's row, which say what MLCommons requires of its results."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from loadstone.rules.audits import AuditTest
from loadstone.rules.rounds import round_number
from loadstone.rules.scenarios import MULTI_STREAM, OFFLINE, SERVER, SINGLE_STREAM, Scenario

# A combined system is submitted as both of the other types.
SystemType = Literal["edge", "datacenter", "combined"]

# LoadGen runs this as Server. It differs only in its stricter rules.
INTERACTIVE = Scenario("Interactive")
ONLINE_SCENARIOS = (SERVER, INTERACTIVE)
DATACENTER_SCENARIOS = (OFFLINE, SERVER)
# On an edge system, a scenario's result may be a copy of one of these.
DERIVED_FROM = {MULTI_STREAM: (SINGLE_STREAM,), OFFLINE: (SINGLE_STREAM, MULTI_STREAM)}
USUAL_PERCENTILES: Mapping[Scenario, float] = {SINGLE_STREAM: 90, MULTI_STREAM: 99, SERVER: 99}


@dataclass(frozen=True)
class ScoreRule:
    """Finds a score in accuracy.txt, and gives the range that the closed division allows it."""

    name: str
    # It is matched from the start of a line, and has the score as its one group.
    pattern: str
    least: float
    most: float = math.inf
    # If set, it replaces the benchmark's tolerance for this score.
    audit_tolerance: float | None = None
    required: bool = True

    def values_in(self, text: str) -> list[float]:
        return [float(score) for score in re.findall(f"(?m)^{self.pattern}", text)]


@dataclass(frozen=True, kw_only=True)
class TokenBounds:
    """Bounds a language model's times at p99, in seconds."""

    first_token: float
    per_token: float


@dataclass(frozen=True, kw_only=True)
class InteractiveRules:
    """Replaces a benchmark's fields of the same names in the Interactive scenario."""

    samples: int
    scores: tuple[ScoreRule, ...]
    server_bound: float


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Says what a benchmark's results must meet. `check` needs no more than this."""

    # The name of its folder in a closed tree.
    name: str
    # Other names of that folder.
    aliases: tuple[str, ...] = ()
    # A model whose name holds one of these needs no entry in model_mapping.json.
    implied_by: tuple[str, ...] = ()
    # Without them, it is in every round.
    first_round: str | None = None
    last_round: str | None = None

    # How many samples an accuracy run covers.
    samples: int
    # The fewest samples that a timed run draws from, and the fewest in Offline's query.
    performance_samples: int
    offline_samples: int
    samples_per_query: int = 8
    min_duration: float = 600.0
    percentiles: Mapping[Scenario, float] = field(default_factory=lambda: USUAL_PERCENTILES)

    # The scenarios that a closed result needs. It cannot be closed on a type of system that is left out.
    closed_scenarios: Mapping[SystemType, tuple[Scenario, ...]]
    # These types of system also need Server or Interactive, and may have both.
    needs_online: tuple[SystemType, ...] = ()

    server_bound: float = math.inf
    # The open division lifts the bound, yet MLCommons' checker still applies it to most benchmarks.
    bound_checked_in_open: bool = True
    # Only language models have these. They must time their tokens, even where there is no bound.
    token_bounds: Mapping[Scenario, TokenBounds] | None = None
    interactive: InteractiveRules | None = None

    scores: tuple[ScoreRule, ...]
    # The name of a folder of generated images or videos, which goes beside the accuracy log.
    media_folder: str | None = None

    audits: tuple[str, ...] = ()
    # How far TEST01's sampled replies may score from the accuracy run's, if their bytes differ.
    audit_tolerance: float = 0.01
    # The least and the most tokens that TEST09 allows in the mean reply.
    reply_tokens: tuple[float, float] = (0, math.inf)

    # Whether `check` refuses the lapses that MLCommons has let pass in other benchmarks' published results.
    strict: bool = False

    # Whether MLCommons' endpoints client may stand in for LoadGen, in the rounds that allow it.
    allows_endpoints: bool = False
    # Whether MLCommons' checker then refuses a score under the floor.
    endpoints_floor_checked: bool = False

    @property
    def floors(self) -> dict[str, float]:
        return {score.name: score.least for score in self.scores if score.most == math.inf}

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {score.name: (score.least, score.most) for score in self.scores if score.most < math.inf}

    def is_in_round(self, name: str) -> bool:
        return round_number(self.first_round or name) <= round_number(name) <= round_number(self.last_round or name)

    def in_scenario(self, scenario: Scenario) -> "Benchmark":
        """Give the rules as they apply to one scenario."""
        if scenario == INTERACTIVE and (stricter := self.interactive):
            return replace(self, samples=stricter.samples, scores=stricter.scores, server_bound=stricter.server_bound)
        return self


@dataclass(frozen=True, kw_only=True)
class RunnableBenchmark(Benchmark):
    """Adds what `rules` and `submit` need to run a benchmark. Its scores are named as the data set's metrics are."""

    # The model's name in a user.conf.
    conf_name: str
    # A format for the line in accuracy.txt. It is given each metric, the `total` of samples, and how many were `good`.
    # Without one, the line is a Python dict of the scores, as a language benchmark's is.
    accuracy_line: str | None = None
    audits: tuple[AuditTest, ...] = ()
    # Whether LoadGen draws samples in whole shuffled passes. For a language benchmark it always does.
    whole_passes: bool = False
    # Whether each reply counts the tokens that were generated for it, so that the score is in tokens a second.
    counts_tokens: bool = False

    def name_in_conf(self, interactive: bool) -> str:
        return f"{self.conf_name}-interactive" if interactive else self.conf_name

    def scores_line(self, scores: Mapping[str, float], total: int) -> str:
        if self.accuracy_line is None:
            # MLCommons' patterns take no exponent.
            return "{" + ", ".join(f"'{rule.name}': {scores[rule.name]:.4f}" for rule in self.scores) + "}"
        good = round(scores[self.scores[0].name] * total / 100)
        return self.accuracy_line.format_map({**scores, "good": good, "total": total})
