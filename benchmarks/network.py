"""Our QDL and node beside the reference-style pair, with BERT-sized payloads and no model."""

import subprocess
import sys
from collections.abc import Callable
from typing import Any

import reference_pair
from comparison import Setup, alternate, in_fresh_process, measure, report
from plain_loadgen import offline_rate, single_stream_p90_us
from reference_pair import INPUTS, TOKENS

LIBRARY = 256


def run(setup: Setup) -> list[bool]:
    rate = alternate(
        setup.rounds,
        {
            "reference": lambda: _reference(offline_rate, 1500),
            "loadstone": lambda: _loadstone("Offline", 50_000).score.value,
        },
    )
    latency = alternate(
        setup.rounds,
        {
            "reference": lambda: _reference(single_stream_p90_us, 800),
            "loadstone": lambda: 1000 * _loadstone("SingleStream", 10_000).latency_ms["p90"],
        },
    )
    return [
        report("Client and node, Offline", "samples/s", rate["loadstone"], rate["reference"], least=20),
        report("Client and node, SingleStream p90", "us", latency["loadstone"], latency["reference"], most=0.1),
    ]


def _reference(scenario: Callable[..., float], count: int) -> float:
    command = [sys.executable, reference_pair.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        return in_fresh_process(reference_pair.timed, scenario, server.stdout.readline().strip(), LIBRARY, count)


def _loadstone(scenario: str, count: int) -> Any:
    inputs = {name: {"shape": [TOKENS], "dtype": "int64"} for name in INPUTS}
    return measure(
        {
            "dataset": {"kind": "synthetic", "count": LIBRARY, "inputs": inputs},
            "model": {"kind": "synthetic", "latency": "0ms", "outputs": {"logits": {"shape": [TOKENS, 2]}}},
            "engine": {"max_batch": 64},
            "nodes": {"local": 1},
            "scenarios": {scenario: {"min_duration": "0s", "min_queries": count}},
        }
    )
