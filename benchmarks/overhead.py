"""Measures what the harness costs, with a model that takes no time, beside LoadGen with an empty callback."""

from typing import Any

import mlperf_loadgen as loadgen

from comparison import Setup, alternate, in_fresh_process, measure, report
from plain_loadgen import offline_rate, single_stream_p90_us

LIBRARY, QUERIES, SAMPLES = 1024, 50_000, 500_000


def run(setup: Setup) -> list[bool]:
    latency = alternate(
        setup.rounds,
        {
            "bare": lambda: in_fresh_process(single_stream_p90_us, _complete_at_once, LIBRARY, QUERIES),
            "loadstone": lambda: 1000 * _loadstone("SingleStream", QUERIES).latency_ms["p90"],
        },
    )
    rate = alternate(
        setup.rounds,
        {
            "bare": lambda: in_fresh_process(offline_rate, _complete_at_once, LIBRARY, SAMPLES),
            "loadstone": lambda: _loadstone("Offline", SAMPLES).score.value,
            "no telemetry": lambda: _loadstone("Offline", SAMPLES, telemetry=False).score.value,
        },
    )
    return [
        report("No model, SingleStream p90", "us", latency["loadstone"], latency["bare"], most=5),
        report("No model, Offline at batch 64", "samples/s", rate["loadstone"], rate["bare"], least=0.45),
        report(
            "The same, with telemetry against without", "samples/s", rate["loadstone"], rate["no telemetry"], least=0.98
        ),
    ]


def _complete_at_once(query: list[Any]) -> None:
    loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, 0, 0) for sample in query])


def _loadstone(scenario: str, count: int, *, telemetry: bool = True) -> Any:
    return measure(
        {
            "dataset": {"kind": "synthetic", "count": LIBRARY},
            "model": {"kind": "synthetic", "latency": "0ms"},
            "telemetry": telemetry,
            "engine": {"max_batch": 64},
            "scenarios": {scenario: {"min_duration": "0s", "min_queries": count}},
        }
    )
