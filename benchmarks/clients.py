"""Times our client beside perf_analyzer and wrk, against servers that cost nothing, and against real Triton."""

import csv
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
import urllib3

import canned
import peer_servers
from comparison import Setup, alternate, measure, report, sweep_point
from peer_servers import Ports, TritonModel

CONNECTIONS, IMAGE_CONNECTIONS, SECONDS = 64, 16, 3
CORES = range(os.cpu_count())
SMALL_REQUEST = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": canned.SMALL, "data": [1.5, 2]}]})
IMAGES = {"kind": "synthetic", "count": 16, "inputs": {"x": {"shape": canned.IMAGE}}}


def missing() -> list[str]:
    programs = [name for name in ("nginx", "wrk", "perf_analyzer") if not shutil.which(name)]
    if not peer_servers.installed("triton"):
        programs.append("Triton (run scripts/peers)")
    return programs


def run(setup: Setup) -> list[bool]:
    with tempfile.TemporaryDirectory() as scratch:
        return [met for part in (small_requests, large_requests, triton) for met in part(setup, Path(scratch))]


def small_requests(setup: Setup, folder: Path) -> list[bool]:
    with canned.nginx(folder) as address:
        contenders = {
            "perf_analyzer": lambda: _perf_analyzer(folder, address, "m", CONNECTIONS)[0],
            "loadstone": lambda: offline(address, "kserve-http", "m", 120_000),
            "wrk": lambda: _wrk(folder, address, CONNECTIONS, f"'{SMALL_REQUEST}'"),
        }
        rate = alternate(setup.rounds, contenders)
    return [
        report(f"Small requests, against {client}", "samples/s", rate["loadstone"], rate[client], least=least)
        for client, least in (("perf_analyzer", 2), ("wrk", 0.65))
    ]


def large_requests(setup: Setup, folder: Path) -> list[bool]:
    def ours(address: str) -> float:
        nodes = {"urls": address, "protocol": "kserve-http", "model": "m", "max_in_flight": IMAGE_CONNECTIONS}
        scenarios = {"Offline": {"min_duration": "0s", "min_queries": 25_000}}
        return measure({"dataset": IMAGES, "nodes": nodes, "scenarios": scenarios}).score.value

    image = f"string.rep('x', {4 * math.prod(canned.IMAGE)})"
    with _apart(canned.body_reader(folder), _free_node(folder)) as (reader, node):
        contenders = {
            "perf_analyzer": lambda: _perf_analyzer_on_images(reader),
            "wrk": lambda: _wrk(folder, reader, IMAGE_CONNECTIONS, image),
            "loadstone": lambda: ours(reader),
            "our node": lambda: ours(node),
        }
        rate = alternate(setup.rounds, contenders)
    return [
        report("602 kB requests, against wrk", "samples/s", rate["loadstone"], rate["wrk"], least=0.7),
        report(
            "602 kB requests, against perf_analyzer", "samples/s", rate["loadstone"], rate["perf_analyzer"], least=1
        ),
        report("Into our node, against only reading them", "samples/s", rate["our node"], rate["loadstone"], least=0.5),
    ]


@contextmanager
def _apart(*servers: AbstractContextManager[str]) -> Iterator[list[str]]:
    """Starts servers on one core, and leaves the others to the clients. Linux may otherwise put both ends on one."""
    first, *others = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, [first, *others])
        os.sched_setaffinity(0, [first])
        addresses = [stack.enter_context(server) for server in servers]
        os.sched_setaffinity(0, others)
        yield addresses


@contextmanager
def _free_node(folder: Path) -> Iterator[str]:
    model = {"kind": "synthetic", "latency": "0ms", "outputs": {"y": {"shape": canned.SMALL}}}
    (port,) = peer_servers.free_ports(1)
    (folder / "node.yaml").write_text(json.dumps({"model": model, "serve": {"model": "m", "port": port}}))
    command = [sys.executable, "-m", "loadstone", "serve", "node.yaml"]
    with peer_servers.running(command, folder, f"http://127.0.0.1:{port}/v2/health/ready"):
        yield f"127.0.0.1:{port}"


def triton(setup: Setup, folder: Path) -> list[bool]:
    tensors = {"x": "FP32 [2]"}, {"y": "FP32 [2]"}, "dict(y=x)"
    models = {"identity": TritonModel(*tensors), "slow": TritonModel(*tensors, seconds=0.01)}
    with peer_servers.triton(folder, models) as ports:
        return _over_grpc(setup, folder, ports) + _slow_model(folder, ports)


def _over_grpc(setup: Setup, folder: Path, ports: Ports) -> list[bool]:
    grpc = ["-i", "grpc", "--async"]
    rate = alternate(
        setup.rounds,
        {
            "perf_analyzer": lambda: _perf_analyzer(folder, ports.grpc, "identity", CONNECTIONS, *grpc)[0],
            "loadstone": lambda: offline(ports.grpc, "kserve-grpc", "identity", 12_000),
        },
    )
    (folder / "grpc.yaml").write_text(json.dumps(_offline_config(ports.grpc, "kserve-grpc", "identity", 100_000)))
    ours = [sys.executable, "-m", "loadstone", "run", "grpc.yaml"]
    theirs = [*_perf_analyzer_command(ports.grpc, "identity", CONNECTIONS), *grpc, "-p", "30000"]
    cost = alternate(
        setup.rounds,
        {
            "perf_analyzer": lambda: _requests_a_cpu_second(theirs, folder, ports),
            "loadstone": lambda: _requests_a_cpu_second(ours, folder, ports),
        },
    )
    return [
        report("Triton's identity model over gRPC", "samples/s", rate["loadstone"], rate["perf_analyzer"], least=0.9),
        report(
            "The same, for a second of the client's CPU", "samples", cost["loadstone"], cost["perf_analyzer"], least=1.2
        ),
    ]


def _requests_a_cpu_second(command: list[str], folder: Path, ports: Ports) -> float:
    """Sets Triton's own count against the CPU of all the client's processes, once the load is under way."""

    def served() -> int:
        statistics = urllib3.request("GET", f"http://{ports.http}/v2/models/identity/stats").json()
        return statistics["model_stats"][0]["inference_count"]

    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in [client, *client.children(recursive=True)])

    under_way = served() + 10_000
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
        try:
            while served() < under_way:
                if client.poll() is not None:
                    raise SystemExit(f"{command[0]} ended early")
                time.sleep(0.2)
            requests, seconds = served(), cpu_seconds()
            time.sleep(SECONDS)
            return (served() - requests) / (cpu_seconds() - seconds)
        finally:
            client.send_signal(signal.SIGTERM)


def _slow_model(folder: Path, ports: Ports) -> list[bool]:
    met = []
    for clients in (1, 4):
        rate, median = _perf_analyzer(folder, ports.http, "slow", clients)
        config = {"nodes": {"urls": ports.http, "model": "slow"}}
        point = sweep_point(config, concurrency=clients, duration=f"{SECONDS}s")
        title = f"A 10 ms Triton model at concurrency {clients}"
        met += [
            report(f"{title}, throughput", "a second", [point.throughput], [rate], least=0.9, most=1.1),
            report(f"{title}, p50", "ms", [point.latency_ms["p50"]], [median], least=0.9, most=1.1),
        ]
    return met


def offline(address: str, protocol: str, model: str, samples: int) -> float:
    return measure(_offline_config(address, protocol, model, samples)).score.value


def _offline_config(address: str, protocol: str, model: str, samples: int) -> dict[str, object]:
    nodes = {"urls": address, "protocol": protocol, "model": model, "max_in_flight": CONNECTIONS}
    return {"nodes": nodes, "scenarios": {"Offline": {"min_duration": "0s", "min_queries": samples}}}


def _perf_analyzer_command(address: str, model: str, clients: int) -> list[str]:
    return ["perf_analyzer", "-m", model, "-u", address, "--concurrency-range", str(clients)]


def _perf_analyzer(folder: Path, address: str, model: str, clients: int, *options: str) -> tuple[float, float]:
    """Run it, and return its throughput and its median latency in ms."""
    command = [*_perf_analyzer_command(address, model, clients), *options, "-p", "1000", "-s", "50", "-f", "out.csv"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    with (folder / "out.csv").open() as file:
        (row,) = csv.DictReader(file)
    return float(row["Inferences/Second"]), float(row["p50 latency"]) / 1000


def _perf_analyzer_on_images(address: str) -> float:
    """It keeps every request's input, so it gets few. Its own rate would then count the wait for its last window."""
    command = [*_perf_analyzer_command(address, "m", IMAGE_CONNECTIONS), "--request-count", "3000"]
    # It has several threads, and so gets every core.
    output = subprocess.check_output(
        command, text=True, timeout=120, preexec_fn=partial(os.sched_setaffinity, 0, CORES)
    )
    mean_latency_us = re.search(r"latency (\d+) usec", output)[1]
    return IMAGE_CONNECTIONS * 1e6 / int(mean_latency_us)


def _wrk(folder: Path, address: str, connections: int, body_in_lua: str) -> float:
    (folder / "post.lua").write_text(f"wrk.method = 'POST'\nwrk.body = {body_in_lua}\n")
    url = f"http://{address}/v2/models/m/infer"
    command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", "post.lua", url]
    return float(re.search(r"Requests/sec:\s*([\d.]+)", subprocess.check_output(command, cwd=folder, text=True))[1])
