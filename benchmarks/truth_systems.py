"""Simulates systems whose capacity, latency and bottleneck are known by construction."""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

# A lognormal with this spread has a p99 of over six times its mean.
HEAVY_SPREAD = 1.0
CACHE_HIT_SHARE = 0.25


@dataclass(frozen=True)
class System:
    name: str
    # The mean service time and the latency bound, in seconds.
    service: float
    bound: float
    law: str = "fixed"
    # 0 is any number at once.
    servers: int = 1
    batch: int = 1
    percentile: float = 99
    over_http: bool = True
    reports_times: bool = True
    # The round trip that the link adds.
    link: float = 0
    # A token bucket's rate and size. Further requests get 429.
    limiter: tuple[float, int] | None = None
    cache: bool = False
    # The period, and how long no work is done in each.
    stalls: tuple[float, float] | None = None
    # Service takes three times as long at first, and comes down to its usual time over this many requests.
    cold_requests: int = 0
    # Under round robin, further nodes that are this many times as fast.
    faster_nodes: tuple[float, ...] = ()

    @property
    def plain(self) -> bool:
        """Say whether it is nothing but a queue, servers and a link."""
        traits = (self.limiter, self.cache, self.stalls, self.cold_requests, self.faster_nodes)
        return self.batch == 1 and not any(traits)

    @property
    def capacity(self) -> float:
        """Give the answers a second that it can sustain once warm."""
        if not self.servers:
            return math.inf
        rate = self.servers * self.batch / self.service * (1 + len(self.faster_nodes))
        if self.cache:
            rate /= CACHE_HIT_SHARE
        if self.stalls:
            rate *= 1 - self.stalls[1] / self.stalls[0]
        return min(rate, self.limiter[0]) if self.limiter else rate


SYSTEMS = {
    system.name: system
    for system in [
        System("one fixed", 0.002, 0.05, over_http=False),
        System("one exponential", 0.002, 0.06, "exponential", over_http=False),
        System("one heavy-tailed", 0.002, 0.12, "heavy", over_http=False),
        System("eight fixed", 0.01, 0.05, servers=8, over_http=False),
        System("eight exponential", 0.01, 0.1, "exponential", 8, over_http=False),
        System("eight heavy-tailed", 0.01, 0.15, "heavy", 8, over_http=False),
        System("batches of 16", 0.016, 0.08, batch=16, over_http=False),
        System("four with a cache", 0.02, 0.1, servers=4, cache=True, over_http=False),
        System("one fixed, tight bound", 0.004, 0.03, percentile=90),
        System("one fixed, loose bound", 0.002, 5),
        System("one exponential, loose bound", 0.002, 0.5, "exponential"),
        System("one heavy-tailed, p90", 0.002, 0.06, "heavy", percentile=90),
        System("32 fixed, no times", 0.04, 0.1, servers=32, reports_times=False),
        System("eight exponential, no times", 0.01, 0.12, "exponential", 8, reports_times=False),
        System("32 heavy-tailed", 0.04, 0.5, "heavy", 32),
        System("batches of 32", 0.032, 0.15, batch=32),
        System("2 s, unlimited", 2, 3, servers=0),
        System("2 s, 1,000 at once", 2, 3, servers=1000),
        System("a link of 100 ms", 0.005, 0.16, servers=4, link=0.1),
        System("a rate limiter", 0.01, 0.1, servers=32, limiter=(600, 60)),
        System("a response cache", 0.008, 0.1, cache=True),
        System("a 250 ms stall every 3 s", 0.005, 0.5, servers=4, stalls=(3, 0.25)),
        System("a slow warm-up", 0.005, 0.1, servers=4, cold_requests=3000),
        System("one slow node of four", 0.005, 0.1, faster_nodes=(4, 4, 4)),
    ]
}


@dataclass(frozen=True)
class Served:
    start: float
    end: float


class Queue:
    """Simulates one node, first come first served. It has no clock: each arrival is told its times at once."""

    def __init__(self, system: System, seed: int, speed: float = 1) -> None:
        self._system, self._speed, self._random = system, speed, random.Random(seed)
        self._free = [-math.inf] * system.servers
        self._batch, self._batch_size = Served(-math.inf, -math.inf), 0
        self._tokens, self._refilled = system.limiter[1] if system.limiter else 0, -math.inf
        self._seen: set[object] = set()
        self._served = 0

    def service_time(self, key: object = None) -> float:
        system = self._system
        seconds = system.service / self._speed
        if system.law == "exponential":
            seconds *= self._random.expovariate(1)
        elif system.law == "heavy":
            seconds *= self._random.lognormvariate(-(HEAVY_SPREAD**2) / 2, HEAVY_SPREAD)
        if system.cache:
            if key in self._seen:
                seconds *= CACHE_HIT_SHARE
            self._seen.add(key)
        if self._served < system.cold_requests:
            seconds *= 3 - 2 * self._served / system.cold_requests
        self._served += 1
        return seconds

    def finish(self, start: float, seconds: float) -> float:
        """Say when work that starts at `start` ends, given the stalls."""
        if not self._system.stalls:
            return start + seconds
        period, length = self._system.stalls
        cycles, phase = divmod(start, period)
        more_cycles, worked = divmod(max(0, phase - length) + seconds, period - length)
        return (cycles + more_cycles) * period + length + worked

    def serve(self, arrival: float, key: object = None) -> Served | None:
        """Give an arrival its times, or None if the limiter refuses it."""
        system = self._system
        if system.limiter:
            rate, size = system.limiter
            self._tokens, self._refilled = min(size, self._tokens + (arrival - self._refilled) * rate), arrival
            if self._tokens < 1:
                return None
            self._tokens -= 1
        if arrival < self._batch.start and self._batch_size < system.batch:
            self._batch_size += 1
            return self._batch
        start = max(arrival, heapq.heappop(self._free)) if system.servers else arrival
        self._batch, self._batch_size = Served(start, self.finish(start, self.service_time(key))), 1
        if system.servers:
            heapq.heappush(self._free, self._batch.end)
        return self._batch


def queues(system: System, seed: int) -> list[Queue]:
    return [Queue(system, seed + number, speed) for number, speed in enumerate((1, *system.faster_nodes))]


def simulate(system: System, arrivals: np.ndarray, seed: int) -> np.ndarray:
    """Give each arrival's latency, or infinity if it was refused."""
    if system.plain and system.servers == 1:
        return _one_server(system, arrivals, seed) + system.link
    nodes = queues(system, seed)
    served = (nodes[number % len(nodes)].serve(arrival) for number, arrival in enumerate(arrivals.tolist()))
    return np.array([times.end if times else math.inf for times in served]) - arrivals + system.link


def _one_server(system: System, arrivals: np.ndarray, seed: int) -> np.ndarray:
    """Simulate one server by Lindley's recursion, which is a hundred times as fast."""
    generator, count = np.random.default_rng(seed), len(arrivals)
    services = np.full(count, system.service, float)
    if system.law == "exponential":
        services *= generator.standard_exponential(count)
    elif system.law == "heavy":
        services *= generator.lognormal(-(HEAVY_SPREAD**2) / 2, HEAVY_SPREAD, count)
    work = np.cumsum(services)
    return work + np.maximum.accumulate(arrivals - work + services) - arrivals


@cache
def true_peak(system: System) -> float:
    """Find the highest Poisson rate at which the percentile stays within the bound for good."""
    if not system.servers:
        return math.inf
    if system.limiter:
        # Past this, refusals never end. Under it they come ever more rarely, and the bound is far off.
        return system.capacity
    system = replace(system, cold_requests=0)
    if system.law == "exponential" and system.plain:
        return _bisect(system, lambda qps: _erlang_misses(system, qps), 30)
    return simulated_peak(system, 4_000_000 if system.plain and system.servers == 1 else 500_000)


def true_bottleneck(system: System, qps: float, requests: int) -> str:
    """Say where most of the mean latency goes, in a trial of this length."""
    nodes, arrivals = queues(system, 1), np.cumsum(np.random.default_rng(1).standard_exponential(requests))
    arrivals *= requests / qps / arrivals[-1]
    parts = {"queue": 0.0, "model": 0.0, "network": 0.0}
    for number, arrival in enumerate(arrivals.tolist()):
        if times := nodes[number % len(nodes)].serve(arrival, number % 64):
            parts["queue"] += times.start - arrival
            parts["model"] += times.end - times.start
            parts["network"] += system.link
    return max(parts, key=parts.get)


def simulated_peak(system: System, queries: int) -> float:
    times = np.cumsum(np.random.default_rng(1).standard_exponential(queries))
    # On the arrivals' seed, each service time would equal the gap before it.
    return _bisect(system, lambda qps: np.mean(simulate(system, times / qps, 2) > system.bound), 9)


def _bisect(system: System, misses: Callable[[float], float], steps: int) -> float:
    low, high = 0.0, system.capacity
    for _ in range(steps):
        rate = (low + high) / 2
        low, high = (rate, high) if misses(rate) <= 1 - system.percentile / 100 else (low, rate)
    return (low + high) / 2


def _erlang_misses(system: System, qps: float) -> float:
    """Give the share of an M/M/c queue's latencies that is over the bound."""
    servers, offered, time = system.servers, qps * system.service, (system.bound - system.link) / system.service
    blocked = 1.0
    for number in range(1, servers + 1):
        blocked = offered * blocked / (number + offered * blocked)
    waits, spare = blocked / (1 - offered / servers * (1 - blocked)), servers - offered
    if math.isclose(spare, 1):
        return math.exp(-time) * (1 + waits * time)
    return (1 - waits) * math.exp(-time) + waits * (spare * math.exp(-time) - math.exp(-spare * time)) / (spare - 1)
