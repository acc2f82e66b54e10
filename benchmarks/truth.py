"""Runs the measuring commands on simulated systems, and sets each answer beside the truth."""

import math
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import loadstone
from comparison import Setup, report_targets
from loadstone.machine.resources import core_count
from loadstone.sdk.units import figure
from truth_server import served
from truth_systems import SYSTEMS, System, true_bottleneck, true_peak

QUERIES = 5000
# Where service times are random, this many samples keep the mean of those drawn within 2% of the law's.
_RANDOM_OFFLINE_SAMPLES = 20_000
# What a system with no peak is searched up to.
_CAP = 1000
# Shares of the true peak for `--goodput-p99`, and of the capacity for a plain sweep.
GOODPUT_LOADS, LIGHT, OVERLOAD = (0.6, 0.9, 1.03, 1.1), 0.2, 1.05
_SIGNS = {"limiter": "rate limiter", "cache": "response cache", "stalls": "stalled"}
_UNCALIBRATED = ("one fixed, loose bound", "eight exponential, no times")


@dataclass
class Row:
    system: System
    truth: float
    peak: float | None = None
    high: float = math.inf
    goodput: float | None = None
    tuned: float | None = None
    offline: float | None = None
    # The verdict on a plain sweep's point that is over the capacity.
    overload: str = "-"
    # Each bottleneck that was named, with the real one.
    named: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def highest_ratio(self) -> float:
        rates = [rate / self.truth for rate in (self.peak, self.goodput, self.tuned) if rate]
        overload = OVERLOAD if self.overload == "valid" else 0
        return max(*rates, (self.offline or 0) / self.system.capacity, overload)

    @property
    def named_text(self) -> str:
        return ", ".join(said if said == real else f"{said} (*{real}*)" for said, real in self.named)

    @property
    def signs(self) -> dict[str, bool]:
        """Say whether each special trait of the system was warned of."""
        text = " ".join(self.warnings)
        return {trait: words in text for trait, words in _SIGNS.items() if getattr(self.system, trait)}


def run(setup: Setup) -> list[bool]:
    systems, context = list(SYSTEMS.values()), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(core_count(), context) as pool:
        truths = [_CAP if peak == math.inf else peak for peak in pool.map(true_peak, systems)]
    # The systems mostly sleep, so several can share a core.
    with ProcessPoolExecutor(2 * core_count(), context) as pool:
        rows = list(pool.map(examine, systems, truths))
    print("| System | Bound | True peak | `search` | Interval to | Goodput | Offline | At 1.05 | Named | Warned of |")
    print("|---|---|---|---|---|---|---|---|---|---|")
    for row in rows:
        print(_line(row))
    signs = [seen for row in rows for seen in row.signs.values()]
    warned = f"{sum(signs)} of {len(signs)} limiters, caches and stalls are warned of; target all"
    return report_targets(standard(rows) | {warned: all(signs)})


def examine(system: System, truth: float) -> Row:
    row, capacity = Row(system, truth), min(system.capacity, 2 * truth)
    if not system.servers:
        cap = _CAP
    elif system.name in _UNCALIBRATED:
        cap = 1.3 * capacity
    else:
        cap = None
    found = _command(row, loadstone.search, {"search": {"probe_duration": f"{QUERIES / truth:.1f}s"}}, max_qps=cap)
    if found.peak_qps:
        row.peak, row.high = found.peak_qps, found.peak_interval_qps[1] or math.inf
        row.warnings += found.results[-1].warnings
    if system.percentile == 99:
        loads = [share * truth for share in GOODPUT_LOADS if system.servers or share <= 1]
        bound = f"{system.bound}s"
        row.goodput = _command(row, loadstone.sweep, qps=loads, requests=QUERIES, goodput_p99=bound).goodput_qps
    points = [(LIGHT * capacity, QUERIES // 10)]
    if system.servers:
        points.append((OVERLOAD * capacity, QUERIES))
    for qps, requests in points:
        (point,) = _command(row, loadstone.sweep, qps=qps, requests=requests).results
        if qps > system.capacity:
            row.overload = point.reasons[0].code if point.reasons else "valid"
        row.named.append((point.limit.by, true_bottleneck(system, qps, requests)))
    if not system.limiter:
        (result,) = _command(row, loadstone.run, scenarios=["Offline"]).results
        row.offline = result.score.value if result.valid else None
        row.named.append((result.limit.by, "model" if system.servers else "harness"))
    if system.batch > 1 and not system.over_http:
        choices = {"max_batch": [system.batch], "max_wait": ["0s"]}
        row.tuned = _command(
            row, loadstone.tune, {"tune": choices}, budget="120s", overrides={"engine.max_batch": 2}
        ).best_qps
    print(_line(row), file=sys.stderr, flush=True)
    return row


def _command(
    row: Row, command: Callable[..., loadstone.Summary], sections: dict[str, object] | None = None, **arguments: Any
) -> loadstone.Summary:
    """Run a command on a fresh system, with a cold cache and nothing queued."""
    system, seed = row.system, list(SYSTEMS).index(row.system.name)
    server = {
        "min_duration": "0s",
        "min_queries": QUERIES,
        "latency_bound": f"{system.bound}s",
        "percentile": system.percentile,
    }
    offline = {"min_duration": "3s"}
    if system.law != "fixed":
        offline["min_queries"] = _RANDOM_OFFLINE_SAMPLES
    config = {
        "dataset": {"kind": "synthetic", "count": 64},
        "scenarios": {"Server": server, "Offline": offline},
        **(sections or {}),
    }
    with tempfile.TemporaryDirectory() as folder, served(system, seed) if system.over_http else nullcontext() as urls:
        if urls:
            config["nodes"] = {"urls": urls, "protocol": "mlperf-json"}
        else:
            kind = f"{Path(__file__).with_name('truth_model.py')}:Simulated"
            config["model"] = {"kind": kind, "system": system.name, "seed": seed}
            config["engine"] = {"instances": system.servers, "max_batch": system.batch}
        return command(config, out=folder, **arguments)


def ratio(rate: float | None, truth: float) -> str:
    if not rate or rate == math.inf:
        return "-"
    return f"{figure(rate)}/s" if truth == math.inf else f"{rate / truth:.3f}"


def _line(row: Row) -> str:
    system = row.system
    cells = [
        system.name if system.over_http else f"{system.name}, in process",
        f"p{system.percentile:g} {1000 * system.bound:,.0f} ms",
        f"{figure(row.truth)}/s" if system.servers else f"capped at {_CAP:,}/s",
        ratio(row.peak, row.truth) + (f"; `tune` {ratio(row.tuned, row.truth)}" if row.tuned else ""),
        ratio(row.high, row.truth),
        ratio(row.goodput, row.truth),
        ratio(row.offline, system.capacity),
        row.overload,
        row.named_text,
        ", ".join(trait if seen else f"not {trait}" for trait, seen in row.signs.items()),
    ]
    return f"| {' | '.join(cells)} |"


def standard(rows: Sequence[Row]) -> dict[str, bool]:
    """Say whether each target for quoted rates and named bottlenecks is met."""
    highest = max(row.highest_ratio for row in rows)
    covered = sum(bool(row.peak) and row.peak <= row.truth <= row.high for row in rows)
    middle = median((row.peak or 0) / row.truth for row in rows)
    named = [pair for row in rows for pair in row.named]
    right, wrong = (
        sum(said == real for said, real in named),
        sum(said not in (real, "unknown") for said, real in named),
    )
    return {
        f"The highest quoted rate is {highest:.3f} of the truth; target at most 1.02": highest <= 1.02,
        f"The interval holds the truth for {covered} of {len(rows)}; target 9 in 10": covered >= 0.9 * len(rows),
        f"The median peak is {middle:.3f} of the truth; target within 5%": abs(middle - 1) <= 0.05,
        f"A wrong bottleneck is named {wrong} times of {len(named)}; target never": not wrong,
        f"The real one is named {right} times; target 8 in 10": right >= 0.8 * len(named),
    }
