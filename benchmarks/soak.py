"""Watches two nodes for 20 minutes, one of tensors and one of streams, under good, bad and abandoned requests."""

import json
import re
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import psutil
import urllib3

from comparison import Setup, report

SECONDS, PARTS = 1200, 10
INFER, CHAT = "/v2/models/synthetic/infer", "/v1/chat/completions"

# Sends a few requests, which differ with the number that it is given, and says how many.
Requests = Callable[[urllib3.HTTPConnectionPool, int], int]


def run(setup: Setup) -> list[bool]:
    tensors = partial(_soak, "A tensor node", _tensors, "synthetic", "--set=model.latency=0ms")
    streams = partial(_soak, "A language model's node", _streams, "synthetic-llm", "--set=model.ttft=1ms")
    with ThreadPoolExecutor() as pool:
        return [met for soak in [pool.submit(tensors), pool.submit(streams)] for met in soak.result()]


def _soak(title: str, send: Requests, *arguments: str) -> list[bool]:
    costs, sizes, count = [], [], 0
    with _node(*arguments) as (pool, node):
        for _ in range(PARTS):
            deadline, cpu_before, count_before = time.monotonic() + SECONDS / PARTS, sum(node.cpu_times()[:2]), count
            while time.monotonic() < deadline:
                count += send(pool, count)
                time.sleep(0.02)
            costs.append((sum(node.cpu_times()[:2]) - cpu_before) * 1e6 / (count - count_before))
            sizes.append(node.memory_info().rss / 1e6)
        print(f"{title}: {count:,} requests; {node.num_fds()} files and {node.num_threads()} threads at the end")
    first, last = [median(costs[:3])], [median(costs[-3:])]
    return [
        report(f"{title}, CPU for each request, last third against first", "us", last, first, most=1.2),
        report(f"{title}, memory at the end against after two minutes", "MB", sizes[-1:], sizes[:1], most=1.1),
    ]


@contextmanager
def _node(*arguments: str) -> Iterator[tuple[urllib3.HTTPConnectionPool, psutil.Process]]:
    command = [sys.executable, "-m", "loadstone", "serve", "--port=0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
        try:
            url = next(found[1] for line in node.stderr if (found := re.match(r"Ready at (\S+\d)", line)))
            yield urllib3.connection_from_url(url, retries=False, timeout=30), psutil.Process(node.pid)
        finally:
            node.terminate()


def _post(pool: urllib3.HTTPConnectionPool, path: str, body: str, status: int, **headers: str) -> bytes:
    if (reply := pool.request("POST", path, body=body, headers=headers)).status != status:
        raise SystemExit(f"the node answered {reply.status}, not {status}: {reply.data[:200]!r}")
    return reply.data


def _tensors(pool: urllib3.HTTPConnectionPool, number: int) -> int:
    # Ever new names and sizes, which would fill any cache that has no bound.
    size = number % 97 + 1
    tensor = {"name": f"x{number}", "datatype": "FP32", "shape": [1, size], "data": [1] * size}
    good, wrong = (json.dumps({"inputs": [tensor | changes]}) for changes in ({}, {"shape": [7, 1000]}))
    _post(pool, INFER, good, 200)
    _post(pool, INFER, wrong, 400)
    _post(pool, INFER, good[:-3], 400)
    _post(pool, f"/{number}", good, 404)
    _post(pool, INFER, good, 200, Connection="close")
    return 5


def _streams(pool: urllib3.HTTPConnectionPool, number: int) -> int:
    def body(**changes: object) -> str:
        messages = [{"role": "user", "content": f"prompt {number} " * (number % 97 + 1)}]
        return json.dumps({"messages": messages, "stream": True, "max_tokens": 8, "ignore_eos": True} | changes)

    if not _post(pool, CHAT, body(), 200).endswith(b"[DONE]\n\n"):
        raise SystemExit("a stream was cut short")
    _post(pool, CHAT, body(n=2), 400)
    _post(pool, CHAT, body()[:-3], 400)
    # These would hold their slots for minutes, so the good streams would soon time out if they were not freed.
    endless = body(max_tokens=100_000).encode()
    request = b"POST %b HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (CHAT.encode(), len(endless), endless)
    for sent, reads, resets in [(request, 2, False), (request, 2, True), (request, 0, False), (request[:-9], 0, False)]:
        with socket.create_connection((pool.host, pool.port), timeout=30) as client:
            client.sendall(sent)
            for _ in range(reads):
                client.recv(200)
            if resets:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return 7
