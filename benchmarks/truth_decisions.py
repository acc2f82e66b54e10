"""Sets `nodes_needed` and `recovery_s` beside a simulation that shares no code with Loadstone."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

import loadstone
from comparison import Setup, report_targets
from loadstone.machine.resources import core_count
from truth_server import served
from truth_systems import System, simulate

_AVAILABLE = 4
_SIMULATED_QUERIES, _SIMULATED_SPIKES = 200_000, 200
# A search stays this far under the true peak, at the most, so a demand that near it may get one node more.
_CAUTION = 1.15


@dataclass(frozen=True)
class Demand:
    system: System
    qps: float


@dataclass(frozen=True)
class Spike:
    system: System
    usual_qps: float
    seconds: float

    @property
    def stages(self) -> list[tuple[float, float]]:
        return [(self.usual_qps, 3), (10 * self.usual_qps, self.seconds), (self.usual_qps, 12)]


_FIXED = System("one fixed", 0.005, 0.08)
_EXPONENTIAL = System("four exponential", 0.02, 0.2, "exponential", 4)
_BATCHED = System("batches of 8", 0.04, 0.2, batch=8)
DEMANDS = [Demand(system, qps) for system in (_FIXED, _EXPONENTIAL, _BATCHED) for qps in (250, 450, 1080)]
SPIKES = [
    Spike(_FIXED, 50, 2),
    Spike(_FIXED, 100, 1),
    Spike(_FIXED, 15, 2),
    Spike(_EXPONENTIAL, 50, 2),
    Spike(_BATCHED, 60, 2),
    Spike(_FIXED, 150, 2),
]


def run(setup: Setup) -> list[bool]:
    # The systems mostly sleep, so several can share a core.
    with ProcessPoolExecutor(2 * core_count(), multiprocessing.get_context("spawn")) as pool:
        needs = list(pool.map(true_need, DEMANDS))
        recoveries = list(pool.map(true_recovery, SPIKES))
        answers = list(pool.map(measured_need, DEMANDS))
        times = list(pool.map(measured_recovery, SPIKES))
    print("| Node | Demand | Simulated | `nodes_needed` | Basis |\n|---|---|---|---|---|")
    for demand, (need, _), (nodes, basis) in zip(DEMANDS, needs, answers, strict=True):
        print(f"| {demand.system.name} | {demand.qps:g}/s | {need} | {nodes} | {basis} |")
    print("| Node | Spike | Simulated | `recovery_s` |\n|---|---|---|---|")
    for spike, truth, seconds in zip(SPIKES, recoveries, times, strict=True):
        simulated = "{:.2f} to {:.2f}".format(*truth) if truth else "never"
        measured = "null" if seconds is None else f"{seconds:.2f}"
        print(
            f"| {spike.system.name} | {10 * spike.usual_qps:g}/s for {spike.seconds:g} s | {simulated} | {measured} |"
        )
    exact = sum(nodes == need for (need, _), (nodes, _) in zip(needs, answers, strict=True))
    near = sum(need <= (nodes or 0) <= most for (need, most), (nodes, _) in zip(needs, answers, strict=True))
    agreeing = sum(map(recovery_agrees, recoveries, times))
    return report_targets(
        {
            f"`nodes_needed` is exact for {exact} of {len(needs)}, and within the search's caution for {near}; "
            "target all within": near == len(needs),
            f"`recovery_s` is in the simulated range for {agreeing} of {len(times)}; target all": agreeing
            == len(times),
        }
    )


def true_need(demand: Demand) -> tuple[int, int]:
    """Give the fewest nodes that hold the demand under round robin, and the fewest that hold a little more."""
    arrivals = np.cumsum(np.random.default_rng(1).standard_exponential(_SIMULATED_QUERIES))

    def fewest(qps: float) -> int:
        count = int(qps / demand.system.capacity) + 1
        while np.percentile(simulate(_with_nodes(demand.system, count), arrivals / qps, 2), 99) > demand.system.bound:
            count += 1
        return count

    return fewest(demand.qps), fewest(_CAUTION * demand.qps)


def true_recovery(spike: Spike) -> tuple[float, float] | None:
    """Give the range, over many draws, of when the first request after the spike is back within the bound."""
    starts = np.cumsum([0, *(seconds for _, seconds in spike.stages)])
    times = []
    for seed in range(_SIMULATED_SPIKES):
        generator = np.random.default_rng(seed)
        draws = [
            generator.uniform(start, start + seconds, round(qps * seconds))
            for start, (qps, seconds) in zip(starts, spike.stages, strict=False)
        ]
        arrivals = np.sort(np.concatenate(draws))
        back = (arrivals > starts[2]) & (simulate(spike.system, arrivals, seed) <= spike.system.bound)
        times += (arrivals[back][:1] - starts[2]).tolist()
    return (min(times), max(times)) if len(times) > _SIMULATED_SPIKES / 2 else None


def recovery_agrees(truth: tuple[float, float] | None, seconds: float | None) -> bool:
    if truth is None or seconds is None:
        return truth is None and seconds is None
    # With no late request the answer is 0, and the simulation's first request comes a moment after that.
    return truth[0] - 0.05 <= seconds <= truth[1]


def measured_need(demand: Demand) -> tuple[int | None, str | None]:
    with served(_with_nodes(demand.system, _AVAILABLE)) as urls, tempfile.TemporaryDirectory() as folder:
        summary = loadstone.scale(
            _config(demand.system, urls) | {"search": {"max_trials": 10}},
            scenario="Server",
            demand=demand.qps,
            duration="6s",
            out=folder,
        )
    return summary.nodes_needed, summary.answer.get("basis")


def measured_recovery(spike: Spike) -> float | None:
    stages = [{"qps": qps, "duration": f"{seconds}s"} for qps, seconds in spike.stages]
    with served(spike.system) as urls, tempfile.TemporaryDirectory() as folder:
        summary = loadstone.sweep(_config(spike.system, urls) | {"sweep": {"stages": stages}}, out=folder)
    return summary.results[0].recovery_s


def _with_nodes(system: System, count: int) -> System:
    return replace(system, faster_nodes=(1,) * (count - 1))


def _config(system: System, urls: list[str]) -> dict[str, object]:
    return {
        "dataset": {"kind": "synthetic", "count": 64},
        "nodes": {"urls": urls, "protocol": "mlperf-json"},
        "scenarios": {"Server": {"latency_bound": f"{system.bound}s"}},
    }
