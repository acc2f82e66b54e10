"""A cause is checked before it is named, and our own limits are never put down to the server."""

import itertools
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import loadstone
from loadstone.analysis.figures import breakdown_ms
from loadstone.analysis.limits import LimitFinder
from loadstone.protocols.server_timing import parse_server_timing
from loadstone.rules.rounds import LATEST_ROUND, SEEDS
from loadstone.rules.scenarios import scenario_named
from loadstone.store.saved import read_records, read_saved
from loadstone.trial.dispatch_settings import DispatchSettings, NodeSettings, RequestSettings, Window, WindowOrigin
from loadstone.trial.fault import UNKNOWN, Status
from loadstone.trial.records import ROW
from loadstone.trial.spec import Trial
from support.nodes import GOOD, response, scripted
from support.runs import cli, plugin, saved_result, synthetic
from truth_server import served
from truth_systems import System


def warned(result):
    return " ".join(result["warnings"] if isinstance(result, dict) else result.warnings)


def offline_on(system, *options, open_files=None):
    limit = open_files and (lambda: resource.setrlimit(resource.RLIMIT_NOFILE, open_files))
    with served(system) as (url,):
        arguments = ["--node", url, "--protocol=mlperf-json", "--scenario=Offline", "--duration=500ms", "--out=out"]
        assert cli("run", *arguments, *options, preexec_fn=limit).returncode == 0
    result = saved_result()
    return result, result["settings"]["dispatch"]["max_in_flight"][0]


def sweep_on(system, **arguments):
    with served(system) as urls:
        return loadstone.sweep(nodes=urls, protocol="mlperf-json", **arguments).results[0]


@pytest.mark.full
@pytest.mark.parametrize(("service", "servers", "timeout"), [(0.3, 16, "2s"), (1, 800, "30s")])
def test_the_window_grows_to_what_a_slow_server_can_use(service, servers, timeout):
    system = System("", service, 0, servers=servers, reports_times=False)
    result, window = offline_on(system, f"--set=nodes.timeout={timeout}")
    assert window >= servers and result["limit"]["by"] == "model" and "max_in_flight" not in warned(result)


@pytest.mark.full
def test_the_soft_limit_on_open_files_is_raised():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert offline_on(System("", 0.1, 0, servers=150), open_files=(128, hard))[1] >= 150


@pytest.mark.parametrize(
    ("options", "open_files", "origin"),
    [([], (128, 128), "ulimit -Hn"), (["--set=nodes.max_in_flight=8"], None, "nodes.max_in_flight gives it")],
)
def test_a_limit_of_ours_that_sets_the_rate_is_named(options, open_files, origin):
    result, _ = offline_on(System("", 0.1, 0, servers=0, reports_times=False), *options, open_files=open_files)
    assert result["limit"]["by"] == "harness" and "nodes.max_in_flight" in result["limit"]["message"]
    assert origin in warned(result)


# The first request alone can leave on time, and does so only on a quiet machine.
@pytest.mark.parametrize("late", [{95, 100}, pytest.param({95}, marks=[pytest.mark.full, pytest.mark.alone])])
def test_a_window_that_holds_back_a_rate_is_named_and_late_has_one_meaning(late):
    system = System("", 0.1, 0, servers=0, reports_times=False)
    point = sweep_on(system, qps=40, requests=20, arrivals="uniform", overrides={"nodes.max_in_flight": 1})
    assert point.limit.by == "harness" and point.late_percent in late
    assert "nodes.max_in_flight" in warned(point) and " late" not in warned(point)


def test_a_window_that_shrank_for_a_full_server_does_not_blame_the_harness():
    load = {"qps": 80, "requests": 80, "arrivals": "uniform", "overrides": {"nodes.timeout": "600ms"}}
    point = sweep_on(System("", 0.025, 0), **load)
    assert point.breakdown_ms["send_wait"] > point.breakdown_ms["queue"]
    assert point.limit.by == "queue" and "spent in the harness" not in warned(point)


@pytest.mark.parametrize("fault", [response(b"no", 500), b""], ids=["error", "drop"])
def test_a_search_gives_up_on_faults_that_no_lower_rate_would_mend(fault):
    replies = itertools.cycle([GOOD, GOOD, fault])

    def answer(request):
        request.close = not (reply := next(replies))
        return reply

    with scripted(answer) as server:
        options = {"max_qps": 100, "max_trials": 5, "latency_bound": "1s", "percentile": 50, "duration": "100ms"}
        summary = loadstone.search(nodes=[server.url], protocol="mlperf-json", **options)
    assert summary.peak_qps is None and len(summary.answer["path"]) <= 3


def limit_of(scenario, window, sent_ms, done_ms):
    """For a node that sizing took to be full at this window, and requests that were all issued at once."""
    sized = Window(window, WindowOrigin.SATURATES)
    node = NodeSettings("n", "", sized, sized, width=1, round_trip=0.05, payload=100, engine=None)
    target = DispatchSettings("", "", 30, (node,), RequestSettings())
    trial = Trial(scenario_named(scenario), "performance", target, SEEDS[LATEST_ROUND], 1, 1)
    fixed = dict.fromkeys((*ROW.names, "scheduled"), UNKNOWN) | {"status": Status.OK, "node": 0, "issued": 0}
    records = {name: np.full(len(sent_ms), value) for name, value in fixed.items()}
    records |= {"sent": np.array(sent_ms) * 10**6, "done": np.array(done_ms) * 10**6}
    finder = LimitFinder(trial, records, breakdown_ms(records, None), cores=None)
    return finder.limit.by, " ".join(finder.warnings())


@pytest.mark.parametrize("scenario", ["Offline", "Server"])
def test_a_wait_to_connect_is_put_down_to_neither_the_model_nor_the_harness(scenario):
    # A full listen backlog drops a connection's first packet, which is sent again a second later.
    by, warnings = limit_of(scenario, 64, [0, 0, 1000, 1000], [50, 50, 1050, 1050])
    assert by == "unknown" and "listen backlog" in warnings


@pytest.mark.parametrize(
    ("window", "sent", "done", "expected"),
    [
        (2, [0, 0, 50, 50, 100, 100], [50, 50, 100, 100, 150, 150], "harness"),
        (2, [0, 0, 50, 100, 150, 200], [50, 100, 150, 200, 250, 300], "model"),
        (1, [0, 50, 100], [50, 100, 150], "model"),
    ],
    ids=["side by side", "in turn", "one at a time"],
)
def test_sizing_is_not_believed_if_a_full_window_slowed_nothing(window, sent, done, expected):
    by, warnings = limit_of("Offline", window, sent, done)
    assert (by, "nodes.max_in_flight" in warnings) == (expected, expected == "harness")


def test_a_failed_request_keeps_its_send_time():
    replies = itertools.cycle([GOOD, response(b"no", 500)])
    with scripted(lambda request: time.sleep(0.05) or next(replies)) as server:
        load = {"qps": 100, "requests": 10, "arrivals": "uniform", "overrides": {"nodes.max_in_flight": 1}}
        summary = loadstone.sweep(nodes=[server.url], protocol="mlperf-json", **load)
    assert (read_records(read_saved(summary.folder).folders[0])["sent"] >= 0).all()
    assert summary.results[0].late_percent >= 90


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('queue;dur=1, compute;desc="4 layers";dur=8', (1e6, 8e6)),
        ('compute;desc="a, queue;dur=5"; DUR="2.5"', (-1, 2.5e6)),
        ("precompute;dur=3, queue;desc=7, compute;dur=-4", (-1, -1)),
    ],
)
def test_server_timing_comes_from_dur_alone(header, expected):
    assert parse_server_timing(header.encode())[:2] == expected


def timed_as(*timings):
    reply = response({"result": [1.5]}, 200, *(f"Server-Timing: {timing}" for timing in timings))
    with scripted(lambda request: time.sleep(0.01) or reply) as server:
        return loadstone.sweep(nodes=[server.url], protocol="mlperf-json", concurrency=1, requests=10).results[0]


def test_repeated_server_timing_headers_are_joined():
    point = timed_as("queue;dur=1", "compute;dur=8")
    assert (point.breakdown_ms["queue"], point.breakdown_ms["compute"]) == (1, 8)


def test_times_longer_than_the_round_trip_are_dropped_with_a_warning():
    point = timed_as("queue;dur=4000, compute;dur=9000")
    assert (point.breakdown_ms["compute"], point.limit.by) == (None, "unknown")
    assert "Server-Timing was ignored" in warned(point)


def test_what_a_server_does_not_report_is_unknown():
    point = timed_as()
    assert point.limit.by == "unknown" and not {"network", "model"} & point.limit.shares.keys()


@pytest.mark.full
def test_other_work_on_the_machine_is_warned_of():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(psutil.cpu_count())]
    try:
        done = cli("run", "synthetic", "--scenario=Offline", "--duration=1s", "--set=model.latency=5ms", "--out=out")
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
    assert done.returncode == 0 and "Other work took" in warned(saved_result())


@pytest.mark.full
@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({"cache": True, "service": 0.04}, "response cache"),
        ({"limiter": (20, 15)}, "rate limiter"),
        ({"stalls": (1, 0.4)}, "stalled"),
        ({"faster_nodes": (10,), "service": 0.015}, "The node node-1 took"),
    ],
    ids=["cache", "limiter", "stall", "slow node"],
)
def test_a_servers_traits_are_warned_of(traits, words):
    assert words in warned(
        sweep_on(System(**{"name": "", "service": 0.001, "bound": 0, **traits}), qps=60, requests=100)
    )


def test_a_cache_in_a_local_model_is_warned_of():
    (result,) = loadstone.run(synthetic(model=plugin("Caching"))).results
    assert "response cache" in warned(result)


@pytest.mark.parametrize("ragged", [True, False])
def test_samples_that_cannot_be_batched_are_warned_of(ragged):
    lengths = range(1, 101) if ragged else [5] * 100
    Path("d.jsonl").write_text("\n".join(json.dumps({"x": [0.5] * length}) for length in lengths))
    config = synthetic("2ms", dataset={"kind": "jsonl", "path": "d.jsonl"}, engine={"instances": 1, "max_batch": 32})
    (result,) = loadstone.run(config).results
    assert ("100 different shapes" in warned(result)) == ragged
