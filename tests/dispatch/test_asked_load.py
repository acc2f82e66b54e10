"""The load sent is the load asked for, untimed requests included."""

import re
import threading
import time

import numpy as np
import psutil
import pytest

from loadstone.dispatch.windows import fitted_to_rate
from loadstone.trial.dispatch_settings import NodeSettings, Window, WindowOrigin
from support.nodes import GOOD, response, scripted
from support.runs import cli
from support.servers import also_timed


class Witness:
    """Answers in 50 ms, and notes when each request came and the most at once."""

    def __init__(self):
        self.times, self.most, self._now, self._lock = [], 0, 0, threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.times.append(time.monotonic())
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(0.05)
        with self._lock:
            self._now -= 1
        return GOOD


def command(name, answer, *arguments):
    with scripted(answer) as server:
        return cli(name, "--node", server.url, "--protocol=mlperf-json", "--out=out", *arguments)


@also_timed
@pytest.mark.parametrize("options", [[], ["--warmup=0"], ["--workers=2"]], ids=str)
def test_a_stated_rate_holds_from_the_first_request_and_the_plan_counts_them(options, timed):
    done = command("sweep", witness := Witness(), "--qps=5", "--requests=5", "--arrivals=uniform", *options)
    untimed = int(re.search(r"Untimed requests.*: (\d+)", done.stderr)[1])
    assert len(witness.times) == 5 + untimed and untimed <= (1 if "--warmup=0" in options else 6)
    if timed:
        times = np.array(witness.times)
        assert witness.most == 1 and (times[6:] - times[:-6] > 0.9).all()


def test_a_light_rate_plans_few_connections():
    window, ceiling = Window(1, WindowOrigin.LOAD), Window(1000, WindowOrigin.MOST)
    node = fitted_to_rate(NodeSettings("n", "", window, ceiling, width=1, round_trip=0.05, payload=0, engine=None), 10)
    assert node.connections == 4 < node.max_in_flight


@pytest.mark.full
@pytest.mark.alone
def test_a_light_rate_opens_few_connections():
    def count_open(request):
        port = request.server.server_address[1]
        counts.append(sum(socket.laddr.port == port for socket in psutil.Process().net_connections()))
        return GOOD

    counts = []
    command("sweep", count_open, "--qps=10", "--requests=3", "--warmup=0")
    assert len(counts) == 4 and max(counts) < 20


@also_timed
@pytest.mark.parametrize("workers", [1, 3])
def test_a_stated_concurrency_holds_from_the_first_request(workers, timed):
    command("sweep", witness := Witness(), "--concurrency=2", "--requests=6", f"--workers={workers}")
    assert 0 < witness.most <= 2 and len(witness.times) <= 16
    if timed:
        assert witness.most == 2


@also_timed
@pytest.mark.parametrize(
    ("name", "flag", "scenario"), [("run", "--qps", ["--scenario=Server"]), ("search", "--max-qps", [])]
)
def test_a_server_rate_or_cap_leaves_out_every_burst(name, flag, scenario, timed):
    server = "{min_duration: 0s, min_queries: 16, percentile: 50, latency_bound: 5s}"
    command(name, witness := Witness(), f"{flag}=20", f"--set=scenarios.Server={server}", *scenario)
    assert 16 <= len(witness.times) < 100
    if timed:
        assert witness.most <= 6


@also_timed
def test_workers_share_the_window_or_are_refused(timed):
    load = ["--qps=200", "--requests=20", "--workers=2"]
    command("sweep", witness := Witness(), *load, "--set=nodes.max_in_flight=3")
    assert 0 < witness.most <= 3
    if timed:
        assert witness.most == 3
    done = command("sweep", witness := Witness(), *load, "--set=nodes.max_in_flight=1", "--overwrite")
    assert (done.returncode, witness.times) == (2, []) and "nodes.max_in_flight" in done.stderr


def test_a_429_is_overload_whatever_its_words():
    replies = [response(b"request exceeds the rate limit; HTTP 413", 429)]
    done = command("sweep", lambda request: replies.pop() if replies else GOOD, "--qps=20", "--requests=3")
    assert done.returncode == 0 and "payload" not in done.stderr


@pytest.mark.parametrize("rates", ["[20]", pytest.param("[20,30]", marks=pytest.mark.full)])
def test_a_stalled_server_is_awaited_only_between_points_and_in_plain_sight(rates):
    with scripted(lambda request: b"") as server:
        options = [f"--qps={rates}", "--requests=2", "--warmup=0", "--set=nodes.timeout=1s"]
        done = cli("sweep", "--node", server.url, "--protocol=mlperf-json", *options)
    waits = rates.count(",")
    assert done.returncode == 1 and done.stderr.count("Waiting up to 10 s") == waits
    assert waits or len(server.requests) == 3
