"""Times our client beside perf_analyzer and wrk, against a server that costs nothing, and against real Triton."""

import csv
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import peer_servers
from comparison import Setup, alternate, measure, report, sweep_point
from peer_servers import TritonModel

CONNECTIONS, SECONDS = 64, 3
TENSOR = {"datatype": "FP32", "shape": [2]}
REQUEST = json.dumps({"inputs": [{"name": "x", **TENSOR, "data": [1.5, 2]}]})


def missing() -> list[str]:
    programs = [name for name in ("nginx", "wrk", "perf_analyzer") if not shutil.which(name)]
    if not peer_servers.installed("triton"):
        programs.append("Triton (run scripts/peers)")
    return programs


def run(setup: Setup) -> list[bool]:
    with tempfile.TemporaryDirectory() as scratch:
        return _against_canned(setup, Path(scratch)) + _against_triton(setup, Path(scratch))


def _against_canned(setup: Setup, folder: Path) -> list[bool]:
    with canned(folder) as address:
        contenders = {
            "perf_analyzer": lambda: _perf_analyzer(folder, address, "m", CONNECTIONS)[0],
            "loadstone": lambda: offline(address, "kserve-http", "m", 120_000),
            "wrk": lambda: _wrk(folder, address),
        }
        rate = alternate(setup.rounds, contenders)
    return [
        report(f"Canned server, against {client}", "samples/s", rate["loadstone"], rate[client], least=least)
        for client, least in (("perf_analyzer", 2), ("wrk", 0.5))
    ]


def _against_triton(setup: Setup, folder: Path) -> list[bool]:
    tensors = {"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)"
    with peer_servers.triton(
        folder, {"identity": TritonModel(*tensors), "slow": TritonModel(*tensors, seconds=0.01)}
    ) as ports:
        contenders = {
            "perf_analyzer": lambda: _perf_analyzer(
                folder, ports.grpc, "identity", CONNECTIONS, "-i", "grpc", "--async"
            )[0],
            "loadstone": lambda: offline(ports.grpc, "kserve-grpc", "identity", 12_000),
        }
        rate = alternate(setup.rounds, contenders)
        met = [
            report(
                "Triton's identity model over gRPC", "samples/s", rate["loadstone"], rate["perf_analyzer"], least=0.9
            )
        ]
        for clients in (1, 4):
            theirs = _perf_analyzer(folder, ports.http, "slow", clients)
            point = sweep_point(
                {"nodes": {"urls": ports.http, "model": "slow"}}, concurrency=clients, duration=f"{SECONDS}s"
            )
            for name, unit, ours, other in (
                ("throughput", "a second", point.throughput, theirs[0]),
                ("p50", "ms", point.latency_ms["p50"], theirs[1]),
            ):
                met.append(
                    report(
                        f"A 10 ms Triton model at concurrency {clients}, {name}",
                        unit,
                        [ours],
                        [other],
                        least=0.9,
                        most=1.1,
                    )
                )
    return met


def offline(address: str, protocol: str, model: str, samples: int) -> float:
    nodes = {"urls": address, "protocol": protocol, "model": model, "max_in_flight": CONNECTIONS}
    return measure(
        {"nodes": nodes, "scenarios": {"Offline": {"min_duration": "0s", "min_queries": samples}}}
    ).score.value


def _perf_analyzer(folder: Path, address: str, model: str, clients: int, *options: str) -> tuple[float, float]:
    """Run it, and return its throughput and its median latency in ms."""
    command = ["perf_analyzer", "-m", model, "-u", address, "--concurrency-range", str(clients), *options]
    subprocess.run(
        [*command, "-p", "1000", "-s", "50", "-f", "out.csv"], cwd=folder, check=True, capture_output=True, timeout=120
    )
    with (folder / "out.csv").open() as file:
        (row,) = csv.DictReader(file)
    return float(row["Inferences/Second"]), float(row["p50 latency"]) / 1000


def _wrk(folder: Path, address: str) -> float:
    (folder / "post.lua").write_text(f"wrk.method = 'POST'\nwrk.body = '{REQUEST}'\n")
    command = [
        "wrk",
        "-t1",
        f"-c{CONNECTIONS}",
        f"-d{SECONDS}s",
        "-s",
        "post.lua",
        f"http://{address}/v2/models/m/infer",
    ]
    return float(re.search(r"Requests/sec:\s*([\d.]+)", subprocess.check_output(command, cwd=folder, text=True))[1])


@contextmanager
def canned(folder: Path) -> Iterator[str]:
    """Start nginx, with fixed answers in the shape of a Triton model `m`."""
    configured = {"data_type": "TYPE_FP32", "dims": [2]}
    phases = ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output", "cache_hit", "cache_miss")
    counted = {
        "inference_count": 0,
        "execution_count": 0,
        "inference_stats": {phase: {"count": 0, "ns": 0} for phase in phases},
    }
    answers = {
        "": {"name": "canned", "version": "1", "extensions": ["model_configuration", "binary_tensor_data"]},
        "/models/m": {
            "name": "m",
            "versions": ["1"],
            "inputs": [{"name": "x", **TENSOR}],
            "outputs": [{"name": "y", **TENSOR}],
        },
        "/models/m/ready": {},
        "/models/m/config": {
            "name": "m",
            "platform": "",
            "max_batch_size": 0,
            "input": [{"name": "x", **configured}],
            "output": [{"name": "y", **configured}],
        },
        "/models/m/infer": {
            "model_name": "m",
            "model_version": "1",
            "outputs": [{"name": "y", **TENSOR, "data": [1.5, 2.0]}],
        },
    }
    for path in ("/models/stats", "/models/m/stats"):
        answers[path] = {"model_stats": [{"name": "m", "version": "1", **counted}]}
    routes = "".join(
        f"location = /v2{path} {{ return 200 '{json.dumps(body, separators=(',', ':'))}'; }}\n"
        for path, body in answers.items()
    )
    address = f"127.0.0.1:{peer_servers.free_ports(1)[0]}"
    http = (
        f"access_log off; keepalive_requests 2000000000; default_type application/json; server "
        f"{{ listen {address}; {routes} }}"
    )
    (folder / "nginx.conf").write_text(f"daemon off; pid nginx.pid; error_log stderr; events {{}} http {{ {http} }}")
    with peer_servers.running(
        ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, f"http://{address}/v2"
    ):
        yield address
