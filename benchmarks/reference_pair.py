"""Provides a client and a server in the manner of MLPerf's BERT network reference, with no model.

The client uses a thread and a connection for each sample, `requests` and JSON. The server is Flask's own.
"""

import logging
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import requests
from flask import Flask, request
from werkzeug.serving import make_server

TOKENS = 384
INPUTS = ("input_ids", "input_mask", "segment_ids")
# The reference caps its threads at the core count, and can hang there. This is kinder to it.
THREADS = 64


def make_app(predict: Callable[[dict[str, list[int]]], Any], name: str = "Demo SUT (Network SUT) node 1") -> Flask:
    app = Flask(__name__)
    app.add_url_rule("/predict/", "predict", lambda: {"result": predict(request.get_json()["query"])}, methods=["POST"])
    app.add_url_rule("/getname/", "name", lambda: {"name": name}, methods=["GET", "POST"])
    return app


def ask(url: str, sample: dict[str, np.ndarray]) -> Any:
    query = {name: array.tolist() for name, array in sample.items()}
    reply = requests.post(f"{url}/predict/", json={"query": query}, timeout=60, proxies={"http": ""})
    return np.array(reply.json()["result"], np.float32)


def timed(measure: Callable[..., float], url: str, library: int, count: int) -> float:
    import mlperf_loadgen as loadgen

    generator = np.random.default_rng(0)
    samples = [{name: generator.integers(0, 2, TOKENS) for name in INPUTS} for _ in range(library)]
    slots = threading.Semaphore(THREADS)

    def send(sample: Any) -> None:
        reply = ask(url, samples[sample.index])
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(sample.id, reply.ctypes.data, reply.nbytes)])
        slots.release()

    def issue(query: list[Any]) -> None:
        for sample in query:
            slots.acquire()
            threading.Thread(target=send, args=(sample,)).start()

    return measure(issue, library, count)


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    zeros = np.zeros((TOKENS, 2), np.float32)
    server = make_server("127.0.0.1", 0, make_app(lambda query: zeros.tolist()), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.port}", flush=True)
    sys.stdin.read()
