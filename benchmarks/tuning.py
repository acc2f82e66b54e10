"""Measures what `tune` gains on a recommender over DeepRecSys's static batch of 25."""

import tempfile

import loadstone
from comparison import Setup, report
from loadstone.machine.resources import core_count


def run(setup: Setup) -> list[bool]:
    # DeepRecSys gives each core an engine of its own.
    static = {"model.device": "cpu", "engine.max_batch": 25, "engine.instances": core_count()}
    with tempfile.TemporaryDirectory() as folder:
        summary = loadstone.tune("ncf", budget="120s", latency_bound="25ms", overrides=static, out=folder)
    print(summary.conclusion)
    return [
        report(
            "NCF within p95 25 ms, tuned against static", "samples/s", [summary.best_qps], [summary.start_qps], least=2
        )
    ]
