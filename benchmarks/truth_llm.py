"""Runs the measuring commands on simulated LLM servers, and sets each answer beside the truth."""

import json
import math
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import loadstone
from chat_server import serving
from comparison import Setup, report_targets
from llm_timed_server import Timing
from loadstone.machine.resources import core_count
from loadstone.sdk.units import figure
from truth import GOODPUT_LOADS, LIGHT, OVERLOAD, QUERIES, Row, ratio, standard
from truth_llm_server import Simulated
from truth_llm_systems import LLM_SYSTEMS, LlmSystem, broken_bounds, poisson, simulate, true_bottleneck, true_peak

_CACHE_WARNING = "prefix cache"
_COLUMNS = ["System", "TTFT, TPOT", "True peak", "`search`", "Interval to", "Goodput", "Offline", "At 1.05", "Broke"]
_COLUMNS += ["Named", "TTFT error", "TPOT error"]


@dataclass
class LlmRow(Row):
    system: LlmSystem
    ttft_error_ms: float = math.nan
    tpot_error: float = math.nan
    counts_right: bool = False
    # The bounds that were said to break at the heaviest load of the goodput sweep, and those that do.
    broke: set[str] = field(default_factory=set)
    really_broke: set[str] = field(default_factory=set)
    # For a system with a prefix cache: whether a workload that repeats its prompts was warned of.
    repeats_warned: bool | None = None


@dataclass(frozen=True)
class _Outcome:
    summary: loadstone.Summary
    # The server's own, for each request, in the order in which they finished.
    timings: list[Timing]
    # When the last result's requests were due, in seconds. In a short trial, the bottleneck depends on that draw.
    schedule: np.ndarray


def run(setup: Setup, queries: int = QUERIES) -> list[bool]:
    systems, context = list(LLM_SYSTEMS.values()), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(core_count(), context) as pool:
        truths = list(pool.map(true_peak, systems))
    # Each takes about a tenth of a core.
    with ProcessPoolExecutor(4 * core_count(), context) as pool:
        rows = list(pool.map(examine, systems, truths, [queries] * len(systems)))
    # Errors of a millisecond are timed with nothing else running.
    for row in rows:
        sweep_lightly(row, queries // 10)
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for row in rows:
        print(_line(row))
    return report_targets(standard(rows) | _token_targets(rows))


def examine(system: LlmSystem, truth: float, queries: int) -> LlmRow:
    row = LlmRow(system, truth)
    _search(row, queries)
    _sweep_within_bounds(row, queries)
    _overload(row, queries)
    _offline(row, queries)
    if system.prefix_cache:
        _repeat_prompts(row)
    print(_line(row), file=sys.stderr, flush=True)
    return row


def _search(row: LlmRow, queries: int) -> None:
    sections = {
        "scenarios": {"Server": {"min_duration": "0s", "min_queries": queries, "percentile": 99}},
        "search": {"probe_duration": f"{queries / row.truth:.1f}s"},
    }
    found = _command(row.system, loadstone.search, sections, **_bounds(row.system)).summary
    if found.peak_qps:
        row.peak, row.high = found.peak_qps, found.peak_interval_qps[1] or math.inf
        row.warnings += found.results[-1].warnings


def _sweep_within_bounds(row: LlmRow, queries: int) -> None:
    system, loads = row.system, [share * row.truth for share in GOODPUT_LOADS]
    outcome = _command(system, loadstone.sweep, qps=loads, requests=queries, **_bounds(system))
    row.goodput, heaviest = outcome.summary.goodput_qps, outcome.summary.results[-1]
    codes = {reason.code for reason in heaviest.reasons}
    row.broke = {name for name in ("ttft", "tpot") if f"{name}_bound" in codes}
    row.really_broke = broken_bounds(system, simulate(system, poisson(loads[-1], 100_000)))
    # Where no bound was seen to break, `limit` says where the time went.
    (cause,) = row.really_broke if row.broke else (None,)
    row.named.append((heaviest.limit.by, true_bottleneck(system, outcome.schedule, cause)))


def sweep_lightly(row: LlmRow, requests: int) -> None:
    """Compare the figures of a point with no queue with the server's own."""
    system, qps = row.system, LIGHT * row.system.capacity
    outcome = _command(system, loadstone.sweep, qps=qps, requests=requests)
    (point,), timed = outcome.summary.results, outcome.timings[-requests:]
    row.ttft_error_ms = point.ttft_ms["p50"] - median(timing.ttft_ms for timing in timed)
    row.tpot_error = point.tpot_ms["p50"] / median(timing.tpot_ms for timing in timed) - 1
    tokens = point.tokens
    # A trial's first request finds no shared prefix in the cache.
    row.counts_right = (tokens.input, tokens.output, tokens.cached) == (
        requests * system.input_tokens,
        requests * system.output_tokens,
        (requests - 1) * system.cached_tokens,
    )
    row.warnings += point.warnings
    row.named.append((point.limit.by, true_bottleneck(system, outcome.schedule)))


def _overload(row: LlmRow, queries: int) -> None:
    qps = OVERLOAD * row.system.capacity
    outcome = _command(row.system, loadstone.sweep, qps=qps, requests=queries)
    (point,) = outcome.summary.results
    row.overload = point.reasons[0].code if point.reasons else "valid"
    row.named.append((point.limit.by, true_bottleneck(row.system, outcome.schedule)))


def _offline(row: LlmRow, queries: int) -> None:
    sections = {"scenarios": {"Offline": {"min_duration": "3s", "min_queries": queries}}}
    (result,) = _command(row.system, loadstone.run, sections).summary.results
    row.offline = result.score.value if result.valid else None
    turn = row.system.full_turn
    # `model` says that it is the server, and leaves open which phase.
    row.named.append(("unknown" if result.limit.by == "model" else result.limit.by, max(turn, key=turn.get)))


def _repeat_prompts(row: LlmRow) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prompts.txt")
        path.write_text("".join(f"{word} " * row.system.input_tokens + "\n" for word in ("one", "two", "three")))
        dataset = {"kind": "prompts", "path": str(path), "output_tokens": row.system.output_tokens}
        (point,) = _command(row.system, loadstone.sweep, {"dataset": dataset}, qps=20, requests=30).summary.results
    row.repeats_warned = any(_CACHE_WARNING in warning for warning in point.warnings)


def _bounds(system: LlmSystem) -> dict[str, str]:
    return {"ttft_bound": f"{system.ttft_bound}s", "tpot_bound": f"{system.tpot_bound}s"}


def _command(
    system: LlmSystem,
    command: Callable[..., loadstone.Summary],
    sections: dict[str, object] | None = None,
    **arguments: Any,
) -> _Outcome:
    """Run a command on a fresh server, with a cold cache and nothing queued."""
    dataset = {"kind": "synthetic-prompts", "input_tokens": system.input_tokens, "output_tokens": system.output_tokens}
    if system.shared_prefix:
        dataset["prefix"] = {"tokens": system.shared_prefix}
    with tempfile.TemporaryDirectory() as folder, serving(Simulated(system)) as server:
        config = {"dataset": dataset, "nodes": {"urls": [server.url], "protocol": "openai-chat"}, **(sections or {})}
        summary = command(config, out=folder, **arguments)
        last = json.loads(Path(folder, "summary.json").read_text())["results"][-1]
        with np.load(Path(folder, last).with_name("queries.npz")) as records:
            return _Outcome(summary, server.ask("timings"), records["scheduled"] / 1e9)


def _line(row: LlmRow) -> str:
    system = row.system
    said, real = (" and ".join(sorted(names)) or "-" for names in (row.broke, row.really_broke))
    cells = [
        system.name,
        f"{1000 * system.ttft_bound:,.0f}, {1000 * system.tpot_bound:,.0f} ms",
        f"{figure(row.truth)}/s",
        *(ratio(rate, row.truth) for rate in (row.peak, row.high, row.goodput)),
        ratio(row.offline, system.capacity),
        row.overload,
        said if said == real else f"{said} (*{real}*)",
        row.named_text,
        f"{row.ttft_error_ms:+.2f} ms",
        f"{row.tpot_error:+.2%}",
    ]
    return f"| {' | '.join(cells)} |"


def _token_targets(rows: list[LlmRow]) -> dict[str, bool]:
    ttft, tpot = max(abs(row.ttft_error_ms) for row in rows), max(abs(row.tpot_error) for row in rows)
    offline = min((row.offline or 0) / row.system.capacity for row in rows)
    counted = sum(row.counts_right for row in rows)
    blamed = sum(bool(row.broke - row.really_broke) for row in rows)
    warned = [row.repeats_warned for row in rows if row.system.prefix_cache]
    needless = sum(_CACHE_WARNING in warning for row in rows for warning in row.warnings)
    return {
        f"The largest TTFT error is {ttft:.2f} ms; target under 3 ms": ttft < 3,
        f"The largest TPOT error is {tpot:.2%}; target under 1%": tpot < 0.01,
        f"The lowest Offline score is {offline:.3f} of the capacity; target within 5%": offline >= 0.95,
        f"Input, output and cached tokens are exact for {counted} of {len(rows)}; target all": counted == len(rows),
        f"A bound that holds is said to break {blamed} times; target never": not blamed,
        f"{sum(warned)} of {len(warned)} workloads that repeat prompts are warned of; target all": all(warned),
        f"{needless} warnings of cache hits were needless; target none": not needless,
    }
