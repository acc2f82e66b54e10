"""Times our QDL and node beside the reference-style pair, with BERT-sized payloads and no model."""

import subprocess
import sys
from collections.abc import Callable
from statistics import median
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
    qps = 15 * median(rate["reference"])
    servers = [_loadstone("Server", round(4 * qps), qps=qps, latency_bound="10ms") for _ in range(setup.rounds)]
    print(
        f"Server at {qps:,.0f} a second was valid in {sum(result.valid for result in servers)} of {len(servers)} rounds"
    )
    tails = [result.latency_ms["p99"] for result in servers]
    return [
        report("Client and node, Server p99 at 15 times the pair's rate", "ms", tails, [10] * len(tails), most=1),
        report("Client and node, Offline", "samples/s", rate["loadstone"], rate["reference"], least=40),
        report("Client and node, SingleStream p90", "us", latency["loadstone"], latency["reference"], most=0.085),
    ]


def _reference(scenario: Callable[..., float], count: int) -> float:
    command = [sys.executable, reference_pair.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        return in_fresh_process(reference_pair.timed, scenario, server.stdout.readline().strip(), LIBRARY, count)


def _loadstone(scenario: str, count: int, **settings: Any) -> Any:
    inputs = {name: {"shape": [TOKENS], "dtype": "int64"} for name in INPUTS}
    return measure(
        {
            "dataset": {"kind": "synthetic", "count": LIBRARY, "inputs": inputs},
            "model": {"kind": "synthetic", "latency": "0ms", "outputs": {"logits": {"shape": [TOKENS, 2]}}},
            "engine": {"max_batch": 64},
            "nodes": {"local": 1},
            "scenarios": {scenario: {"min_duration": "0s", "min_queries": count, **settings}},
        },
        may_fail=scenario == "Server",
    )
