"""Describes one timed window under one driver, as plain data."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from loadstone.config.procedures import LoadStage
from loadstone.config.schema import Mode
from loadstone.rules.rounds import Seeds
from loadstone.rules.scenarios import Scenario
from loadstone.sdk.bound import Bound
from loadstone.sdk.tracing import Level
from loadstone.trial.dispatch_settings import DispatchSettings
from loadstone.trial.engine_settings import EngineSettings
from loadstone.trial.generation_settings import GenerationSettings

# LoadGen sizes an Offline query this much above the expected rate.
OFFLINE_SLACK = 1.1
# How many times over Offline fills every instance, so that its start and its end count for little.
_FILLS = 4
# The output in which a model that does not stream counts the tokens that it generated.
TOKEN_COUNT = "tokens"


@dataclass(frozen=True, eq=False)
class Pacing:
    """Tells the paced driver when to issue: at `offsets`, in nanoseconds, or else when under `concurrency` are out."""

    arrivals: str = "concurrency"
    offsets: NDArray[np.int64] | None = None
    concurrency: int = 0
    requests: int = 0
    seconds: float = math.inf
    seed: int = 0
    busy_wait: bool = False
    stop_on_error: bool = False
    # The samples to send, in this order. Without them, samples are drawn.
    indices: tuple[int, ...] = ()
    # What the offsets were drawn from, if the rate changes along the way.
    stages: tuple[LoadStage, ...] = ()

    def shown(self) -> dict[str, object]:
        length = {"requests": self.requests} if self.seconds == math.inf else {"seconds": self.seconds}
        settings = {"concurrency": self.concurrency or None, "seed": self.seed, "busy_wait": self.busy_wait}
        stages = {"stages": ", ".join(map(str, self.stages))} if self.stages else {}
        return {"arrivals": self.arrivals, **length, **settings, **stages}


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    mode: Mode
    target: EngineSettings | DispatchSettings
    seeds: Seeds
    total_samples: int
    performance_samples: int
    min_duration: float = 0.0
    min_queries: int = 1
    # Server's arrival rate, or Offline's expected throughput.
    qps: float | None = None
    expected_latency: float | None = None
    bounds: tuple[Bound, ...] = ()
    # The percentile that is the score, or that the bounds are on.
    percentile: float | None = None
    samples_per_query: int = 1
    # Server stops issuing when more queries than this are outstanding.
    max_outstanding: int = 0
    audit: str | None = None
    trace: Level = "none"
    # Without it, LoadGen sets the pace.
    pacing: Pacing | None = None
    # Drawn anew each time that the trial runs, so that its prompts are not those that a server has cached.
    salt: int = 0
    # A benchmark's rules may ask for whole passes over the samples, and for each reply's TOKEN_COUNT.
    in_passes: bool = False
    counts_tokens: bool = False

    @property
    def filling_samples(self) -> int:
        """The fewest samples from which Offline's throughput can be told."""
        return _FILLS * self.target.width

    @property
    def stages(self) -> tuple[LoadStage, ...]:
        return self.pacing.stages if self.pacing else ()

    @property
    def highest_qps(self) -> float | None:
        return max((stage.highest_qps for stage in self.stages), default=self.qps)

    @property
    def generation(self) -> GenerationSettings | None:
        return self.target.generation

    @property
    def known_slots(self) -> bool:
        """Whether the target is a language model of ours, whose width is then exactly its slots."""
        target = self.target
        return bool(self.generation) and (
            isinstance(target, EngineSettings) or all(node.engine for node in target.nodes)
        )

    @property
    def whole_passes(self) -> bool:
        """Whether LoadGen sends every sample equally often, as some benchmarks' rules want. A probe does not."""
        under_rules = self.in_passes or (self.generation is not None and self.generation.under_rules)
        return under_rules and self.mode == "performance" and self.min_duration > 0 and not self.pacing

    @property
    def concurrency(self) -> int | None:
        """The most samples outstanding, if the trial is a closed loop."""
        if self.pacing:
            return self.pacing.concurrency or None
        return self.samples_per_query if self.scenario.closed_loop else None

    def share(self, number: int, workers: int) -> "Trial":
        """Give one worker its part of the trial. The workers take the requests of one schedule in turn."""
        pacing, target = self.pacing, self.target
        if workers == 1 or pacing is None or not isinstance(target, DispatchSettings):
            return self
        # With fewer clients than workers, the requests are shared among the workers that have one.
        active = min(workers, pacing.concurrency or workers)
        own = replace(
            pacing,
            offsets=None if pacing.offsets is None else pacing.offsets[number::workers],
            concurrency=len(range(number, pacing.concurrency, workers)),
            requests=len(range(number, pacing.requests, active)) if number < active else 0,
            seed=pacing.seed + number,
            indices=pacing.indices[number::active],
        )
        return replace(self, pacing=own, target=target.with_nodes(lambda node: node.share(number, workers)))

    def scheduled_samples(self) -> int:
        """Give an upper limit on the samples that LoadGen generates before it starts."""
        if self.pacing:
            return self.pacing.requests
        if self.mode == "accuracy":
            chunks = math.ceil(self.total_samples / self.performance_samples)
            return self.total_samples + chunks * self.samples_per_query
        # LoadGen rounds up to whole passes as it takes its settings, and again as it draws.
        return self._timed_samples() + (2 * self.performance_samples if self.whole_passes else 0)

    def _timed_samples(self) -> int:
        if self.scenario.all_at_once:
            return max(self.min_queries, math.ceil(OFFLINE_SLACK * (self.min_duration + 0.001) * (self.qps or 1)))
        if self.scenario.chosen_load:
            mean = self.min_duration * (self.qps or 0)
            return max(self.min_queries, math.ceil(mean * 1.001 + 10 * math.sqrt(mean))) + 50
        queries = 2.01 * (self.min_duration + 0.001) / (self.expected_latency or 1)
        return (max(self.min_queries, math.ceil(queries)) + 2) * self.samples_per_query
