"""Measures time and memory at one size and at ten times it, and watches a node under a long mixed load."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import psutil
import urllib3
import yaml

from comparison import Setup, peak_memory, report

LOADSTONE = str(Path(sys.executable).with_name("loadstone"))
NULL = {"model": {"kind": "synthetic", "latency": "0ms"}, "engine": {"max_batch": 64}}
SOAK_SECONDS = 1200


def run(setup: Setup) -> list[bool]:
    def offline(size: int, folder: Path) -> dict[str, object]:
        return NULL | {"scenarios": {"Offline": {"min_duration": "0s", "min_queries": 500_000 * size}}}

    def server(size: int, folder: Path) -> dict[str, object]:
        return NULL | {"scenarios": {"Server": {"min_duration": f"{60 * size}s", "qps": 5000, "latency_bound": "1s"}}}

    def accuracy_log(size: int, folder: Path) -> dict[str, object]:
        dataset = {"kind": "synthetic", "count": 1000 * size, "inputs": {"x": {"shape": [12_500]}}}
        return NULL | {"dataset": dataset, "mode": "accuracy", "scenarios": {"Offline": {"min_duration": "0s"}}}

    def squad(size: int, folder: Path) -> dict[str, object]:
        text = json.dumps(json.loads(setup.squad.read_bytes())["data"])
        copies = [article for copy in range(size) for article in json.loads(text.replace('"id": "', f'"id": "{copy}-'))]
        (folder / "squad.json").write_text(json.dumps({"data": copies}))
        dataset = {
            "kind": "squad",
            "path": "squad.json",
            "tokenizer": "distilbert/distilbert-base-uncased-distilled-squad",
        }
        model = NULL["model"] | {"outputs": {"logits": {"shape": [384, 2]}}}
        return NULL | {
            "dataset": dataset,
            "model": model,
            "mode": "accuracy",
            "scenarios": {"Offline": {"min_duration": "0s"}},
        }

    jobs = [
        ("Offline", 500_000, offline),
        ("Accuracy log of 100 MB", 1000, accuracy_log),
        ("SQuAD", 10_833, squad),
        ("Server", 300_000, server),
    ]
    return [met for title, samples, job in jobs for met in _growth(title, samples, job)]


def _growth(title: str, samples: int, job: Callable[[int, Path], dict[str, object]]) -> list[bool]:
    seconds, memory = [], []
    for size in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "c.yaml").write_text(yaml.safe_dump(job(size, Path(scratch))))
            began = time.monotonic()
            with peak_memory() as peak:
                subprocess.run([LOADSTONE, "run", "c.yaml"], cwd=scratch, check=True, capture_output=True)
        seconds.append(time.monotonic() - began)
        memory.append(peak[0] / 1e6)
    print(f"{title}: {(memory[1] - memory[0]) * 1e6 / (9 * samples):,.0f} bytes for each further sample")
    return [
        report(f"{title}, ten times the size", unit, [large], [small], most=10)
        for unit, (small, large) in (("s", seconds), ("MB", memory))
    ]


def soak(setup: Setup) -> list[bool]:
    command = [LOADSTONE, "serve", "synthetic", "--port=0", "--set=model.latency=0ms"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            url = next(found[1] for line in node.stderr if (found := re.match(r"Ready at (\S+)", line)))
            costs, sizes = zip(
                *(_mixed_load(url, psutil.Process(node.pid), SOAK_SECONDS / 10) for _ in range(10)), strict=True
            )
        finally:
            node.terminate()
    return [
        report(
            "A node's CPU for each request, last third against first",
            "us",
            [median(costs[-3:])],
            [median(costs[:3])],
            most=1.2,
        ),
        report("A node's memory, at the end against after two minutes", "MB", [sizes[-1]], [sizes[0]], most=1.1),
    ]


def _mixed_load(url: str, node: psutil.Process, seconds: float) -> tuple[float, float]:
    """Load the node. Return its CPU time for each request, in microseconds, and its memory afterwards, in MB."""
    pool, infer, count = urllib3.connection_from_url(url, retries=False), "/v2/models/synthetic/infer", 0
    deadline, before = time.monotonic() + seconds, sum(node.cpu_times()[:2])
    while time.monotonic() < deadline:
        # Ever new names and sizes, which would fill any cache that has no bound.
        tensor = {
            "name": f"x{time.monotonic_ns()}",
            "datatype": "FP32",
            "shape": [1, count % 97 + 1],
            "data": [1] * (count % 97 + 1),
        }
        good, wrong = (json.dumps({"inputs": [tensor | changes]}) for changes in ({}, {"shape": [7, 1000]}))
        for path, body, headers, status in [
            (infer, good, {}, 200),
            (infer, wrong, {}, 400),
            (infer, good[:-3], {}, 400),
            (f"/{count}", good, {}, 404),
            (infer, good, {"Connection": "close"}, 200),
        ]:
            if (reply := pool.request("POST", path, body=body, headers=headers)).status != status:
                raise SystemExit(f"the node answered {reply.status}, not {status}")
            count += 1
        time.sleep(0.02)
    return (sum(node.cpu_times()[:2]) - before) * 1e6 / count, node.memory_info().rss / 1e6
