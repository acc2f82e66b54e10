"""Runs contenders in alternating rounds, and takes ratios within each round so that the machine's drift cancels."""

import math
import multiprocessing
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import loadstone
from loadstone.sdk.units import figure


@dataclass(frozen=True)
class Setup:
    rounds: int
    squad: Path
    images: Path
    calibration: list[Path]
    data: Path = Path()


def alternate(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in reversed(list(contenders)) if number % 2 else contenders:
            values[name].append(contenders[name]())
        latest = ", ".join(f"{name} {figure(values[name][-1])}" for name in contenders)
        print(f"  round {number + 1}: {latest}", file=sys.stderr)
    return values


def report(
    title: str, unit: str, ours: list[float], baseline: list[float], *, least: float = 0, most: float = 0
) -> bool:
    ratios = [mine / theirs for mine, theirs in zip(ours, baseline, strict=True)]
    met = least <= median(ratios) <= (most or math.inf)
    target = " and ".join(f"{word} {limit:g}" for word, limit in (("at least", least), ("at most", most)) if limit)
    verdict = f"; target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(
        f"{title}: {figure(median(ours))} against {figure(median(baseline))} {unit}; "
        f"ratio {median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g}){verdict}",
        flush=True,
    )
    return met


def report_targets(targets: Mapping[str, bool]) -> list[bool]:
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}", flush=True)
    return list(targets.values())


def measure(config: Mapping[str, object], *, may_fail: bool = False) -> loadstone.Result:
    """Run one scenario through Loadstone's public API, as a user would."""
    with tempfile.TemporaryDirectory() as folder:
        (result,) = loadstone.run(config, out=folder).results
    if not result.valid and not may_fail:
        raise SystemExit(f"a benchmark run was invalid: {result.reasons[0].message}")
    return result


def sweep_point(config: Mapping[str, object], **arguments: Any) -> loadstone.Result:
    with tempfile.TemporaryDirectory() as folder:
        return loadstone.sweep(config, out=folder, **arguments).results[0]


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """Keep the most memory that this process's descendants hold together as the list's one entry."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(child.memory_info().rss for child in psutil.Process().children(True)))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a baseline in a process of its own, as Loadstone runs its worker."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
