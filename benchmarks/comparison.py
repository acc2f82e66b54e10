"""Alternating rounds, and ratios taken within each round so that the machine's drift cancels."""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import loadstone
from loadstone.config.units import figure


@dataclass(frozen=True)
class Setup:
    rounds: int
    squad: Path
    images: Path
    calibration: list[Path]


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
    met = median(ratios) <= most if most else median(ratios) >= least
    print(
        f"{title}: {figure(median(ours))} against {figure(median(baseline))} {unit}; "
        f"ratio {median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g}); "
        f"target {'at most' if most else 'at least'} {most or least:g}: {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def measure(config: Mapping[str, Any]) -> loadstone.Result:
    """One scenario through Loadstone's public API, as a user would run it."""
    with tempfile.TemporaryDirectory() as folder:
        (result,) = loadstone.run(config, out=folder).results
    if not result.valid:
        raise SystemExit(f"a benchmark run was invalid: {result.reasons[0].message}")
    return result


def in_fresh_process(function: Callable[..., float], *arguments: Any) -> float:
    """Baselines get a process of their own, as Loadstone's worker does."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
