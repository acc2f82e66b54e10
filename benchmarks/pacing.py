"""Measures how closely the paced driver keeps to its schedule."""

import tempfile
from pathlib import Path

import numpy as np

import loadstone
from comparison import Setup, report
from loadstone.store.saved import read_records, read_saved

QPS = 5000


def run(setup: Setup) -> list[bool]:
    rates, lateness, cores = zip(*(_round(seed) for seed in range(setup.rounds)), strict=True)
    ones = [1.0] * setup.rounds
    return [
        report("Paced driver, rate", "a second", rates, [QPS] * setup.rounds, least=0.995, most=1.005),
        report("Paced driver, p99 lateness", "ms", lateness, ones, most=0.3),
        report("Paced driver, with the engine and a 0 ms model", "cores", cores, ones, most=0.5),
    ]


def _round(seed: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        loadstone.sweep(
            "synthetic", qps=QPS, duration="4s", overrides={"model.latency": "0ms", "sweep.seed": seed}, out=folder
        )
        ((point, place),) = read_saved(Path(folder)).each()
        records = read_records(place)
    return point.sent_qps, np.percentile(records["issued"] - records["scheduled"], 99) / 1e6, point.limit.harness_cores
