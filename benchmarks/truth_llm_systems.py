"""Defines simulated LLM servers, and works out their true figures on a fake clock."""

import heapq
import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

# A prefix cache holds whole blocks of this many tokens.
BLOCK = 16


@dataclass(frozen=True)
class LlmSystem:
    name: str
    # In seconds, as are the times below. Both are on p99.
    ttft_bound: float
    tpot_bound: float
    # The most requests that run at once.
    slots: int
    # For each prompt token that is not cached.
    prefill: float
    # One round of decoding.
    step: float
    # If set, the running requests share each step, which takes this much longer for each, and waits for any prefill.
    step_per_request: float = 0
    # While a batch is running, requests join it only at one step in this many.
    admits_every: int = 1
    input_tokens: int = 64
    output_tokens: int = 10
    # In each chunk but the first.
    tokens_per_chunk: int = 1
    prefix_cache: bool = False
    # The part of `input_tokens` that the workload's prompts share.
    shared_prefix: int = 0
    early_role: bool = False
    metrics: bool = True

    @property
    def cached_tokens(self) -> int:
        return self.shared_prefix // BLOCK * BLOCK if self.prefix_cache else 0

    @property
    def prefill_seconds(self) -> float:
        return self.prefill * (self.input_tokens - self.cached_tokens)

    @property
    def decode_steps(self) -> int:
        return math.ceil((self.output_tokens - 1) / self.tokens_per_chunk)

    @property
    def full_turn(self) -> dict[str, float]:
        """Give the seconds in each phase that it takes to serve a request in every slot."""
        if not self.step_per_request:
            return {"prefill": self.prefill_seconds, "decode": self.decode_steps * self.step}
        step = self.step + self.slots * self.step_per_request
        return {"prefill": self.slots * self.prefill_seconds, "decode": (1 + self.decode_steps) * step}

    @property
    def capacity(self) -> float:
        return self.slots / sum(self.full_turn.values())


_SLOTS = LlmSystem("64 slots", ttft_bound=0.2, tpot_bound=0.04, slots=64, prefill=0.0005, step=0.025)
_BATCHING = replace(_SLOTS, ttft_bound=0.6, tpot_bound=0.06, slots=384, step=0.015, step_per_request=0.00003)
_CACHING = replace(_SLOTS, prefill=0.0012, step=0.02, input_tokens=128, output_tokens=6, prefix_cache=True)
LLM_SYSTEMS = {
    system.name: system
    for system in [
        _SLOTS,
        replace(_BATCHING, name="continuous batching", prefill=0.000001, step_per_request=0.0003),
        replace(_BATCHING, name="prefill that stalls decoding", prefill=0.00004, output_tokens=12, admits_every=3),
        replace(_BATCHING, name="prefill in every step", prefill=0.00004),
        replace(_CACHING, name="a prefix cache, unique prompts", ttft_bound=0.35),
        replace(_CACHING, name="a prefix cache, a shared prefix", slots=36, shared_prefix=96),
        replace(_SLOTS, name="four tokens a chunk", tpot_bound=0.015, step=0.04, output_tokens=25, tokens_per_chunk=4),
        replace(
            _SLOTS,
            name="a role chunk before prefill, no metrics",
            ttft_bound=0.4,
            prefill=0.0025,
            output_tokens=5,
            early_role=True,
            metrics=False,
        ),
    ]
}


@dataclass(frozen=True)
class Phases:
    """Holds each request's time in each phase."""

    queue: np.ndarray
    prefill: np.ndarray
    decode: np.ndarray
    # The part of `decode` that went on other requests' prefill.
    stalled: np.ndarray


def simulate(system: LlmSystem, arrivals: np.ndarray) -> Phases:
    """Work out each request's times. This shares no code with the server's scheduler, and never looks at a token."""
    return (
        _shared_steps(system, arrivals.tolist()) if system.step_per_request else _own_slots(system, arrivals.tolist())
    )


def _own_slots(system: LlmSystem, arrivals: list[float]) -> Phases:
    free, starts = [-math.inf] * system.slots, []
    prefill, decode = system.prefill_seconds, system.decode_steps * system.step
    for arrival in arrivals:
        starts.append(max(arrival, free[0]))
        heapq.heapreplace(free, starts[-1] + prefill + decode)
    return Phases(np.subtract(starts, arrivals), *(np.full(len(starts), part) for part in (prefill, decode, 0)))


def _shared_steps(system: LlmSystem, arrivals: list[float]) -> Phases:
    # How many requests joined at each of the steps whose requests are still running.
    running: deque[int] = deque(maxlen=system.decode_steps)
    starts, ends, joined = [], [], []
    now, admitted, busy_steps, prefill = 0.0, 0, 0, system.prefill_seconds
    while admitted < len(arrivals) or any(running):
        batch, before = sum(running), admitted
        if not batch:
            now, busy_steps = max(now, arrivals[admitted]), 0
        most = min(len(arrivals), admitted + system.slots - batch)
        while busy_steps % system.admits_every == 0 and admitted < most and arrivals[admitted] <= now:
            admitted += 1
        new, busy_steps = admitted - before, busy_steps + 1
        running.append(new)
        joined.append(new)
        starts.append(now)
        now += system.step + (batch + new) * system.step_per_request + new * prefill
        ends.append(now)
    start, end, prefilled = np.array(starts), np.array(ends), prefill * np.cumsum(joined)
    first = np.repeat(np.arange(len(joined)), joined)
    last = first + system.decode_steps
    return Phases(
        start[first] - arrivals, end[first] - start[first], end[last] - end[first], prefilled[last] - prefilled[first]
    )


def poisson(qps: float, requests: int) -> np.ndarray:
    return np.cumsum(np.random.default_rng(1).standard_exponential(requests)) / qps


def broken_bounds(system: LlmSystem, phases: Phases) -> set[str]:
    figures = {
        "ttft": (phases.queue + phases.prefill, system.ttft_bound),
        "tpot": (phases.decode / (system.output_tokens - 1), system.tpot_bound),
    }
    return {name for name, (values, bound) in figures.items() if np.mean(values > bound) > 0.01}


def true_peak(system: LlmSystem, requests: int = 2_000_000) -> float:
    """Find the highest Poisson rate at which both bounds hold for good."""
    low, high = 0.0, system.capacity
    for _ in range(10):
        rate = (low + high) / 2
        low, high = (low, rate) if broken_bounds(system, simulate(system, poisson(rate, requests))) else (rate, high)
    return (low + high) / 2


def true_bottleneck(system: LlmSystem, arrivals: np.ndarray, broken: str | None = None) -> str:
    """Say what broke the bound on this figure or, with none, where most of the mean latency goes."""
    phases = simulate(system, arrivals)
    stalled, decode = phases.stalled.mean(), (phases.decode - phases.stalled).mean()
    if broken == "ttft":
        return "prefill" if phases.prefill.mean() > system.ttft_bound else "queue"
    if broken == "tpot":
        return "prefill" if stalled > decode else "decode"
    parts = {"queue": phases.queue.mean(), "prefill": phases.prefill.mean() + stalled, "decode": decode}
    return max(parts, key=parts.get)
