"""Each fault ends the run promptly, and names the node and the cause."""

import itertools
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest

import loadstone
from loadstone.machine.resources import core_groups
from support.nodes import GOOD, get, node, response, scripted
from support.runs import (
    assert_all_gone,
    cli,
    codes,
    descendants,
    plugin,
    saved_records,
    saved_result,
    started,
    synthetic,
    wait_until,
    write_config,
)

PROMPTLY = 20
# Left alone, this would run for over an hour.
LONG = {"Server": {"min_duration": "0s", "min_queries": 200_000, "qps": 50}}
timing = Path("out/Server").exists


def config(*servers, scenarios=LONG, **nodes):
    urls = [server.url for server in servers]
    return {"dataset": "synthetic", "nodes": {"urls": urls, "protocol": "mlperf-json", **nodes}, "scenarios": scenarios}


def timeout_for(cause):
    """It is short only where the test has to wait it out."""
    return "1s" if cause == "timeout" else "10s"


def answered_by(server):
    (count,) = re.findall(rb"(?m)^loadstone_answered_total (\S+)", get(server.url, "/metrics").body)
    return float(count)


def assert_blamed(cause, detail, url):
    result = saved_result("Server")
    assert (result["valid"], result["score"], set(codes(result))) == (False, None, {"failed_samples"})
    message = result["reasons"][0]["message"]
    assert f"node sick at {url} ({cause})" in message and detail in message, message
    well, sick = result["nodes"]
    assert well["failed"] == 0 < well["ok"] and sick["errors"][cause] == sick["failed"] > 0
    records = saved_records("Server")
    assert set(records["node"][1::2]) <= {1, -1}, "no sample fails over to the other node"


def test_a_node_that_is_down_at_the_start():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cli("run", "synthetic", "--node", address)
    assert done.returncode == 3 and f"node http://{address}: it cannot be reached (Connection refused)" in done.stderr


@pytest.mark.parametrize(
    ("reply", "close", "cause", "detail"),
    [
        (response({"error": "out of memory"}, 500), False, "http_error", 'HTTP 500: {"error": "out of memory"}'),
        (response(b"", 503), False, "overloaded", "HTTP 503"),
        (response(b"<html>Sign in</html>"), False, "bad_reply", "not JSON"),
        (response(b""), False, "bad_reply", "the body is empty"),
        (response({"result": []}), False, "bad_reply", "has shape [1, 0]"),
        (response({"result": [1.5]}), False, "bad_reply", "a like request was answered with"),
        # These two repeat a good reply's head, which the client remembers.
        (GOOD.replace(b"1.5, 2.5", b"1.234567"), False, "bad_reply", "a like request was answered with"),
        (GOOD.replace(b"{", b"<"), False, "bad_reply", "not JSON"),
        (GOOD[:-4], True, "bad_reply", "cut short"),
        (b"SSH-2.0\r\n", False, "bad_reply", "not one HTTP response"),
        (b"", True, "connection", "closed with no reply"),
        (b"", False, "timeout", "no reply within 1 s"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_node_that_goes_wrong_mid_run(reply, close, cause, detail):
    def answer(request):
        request.close = close and timing()
        return reply if timing() else GOOD

    with scripted(name="well") as well, scripted(answer, name="sick") as sick:
        settings = config(well, sick, timeout=timeout_for(cause), max_in_flight=4)
        with started("run", write_config(settings), "--out", "out") as process:
            assert process.wait(PROMPTLY) == 1
        assert_blamed(cause, detail, sick.url)


@pytest.mark.full
@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "connection"), (signal.SIGSTOP, "timeout")])
def test_a_real_node_killed_or_frozen_mid_run(number, cause):
    with node("synthetic", "--name", "well") as well, node("synthetic", "--name", "sick") as sick:
        settings = config(well, sick, protocol="kserve-http", timeout=timeout_for(cause)) | {
            "watchdog": {"no_progress": "500ms"}
        }
        with started("run", write_config(settings), "--out", "out") as process:
            wait_until(timing)
            before = answered_by(well)
            wait_until(lambda: answered_by(well) >= before + 5)
            sick.send_signal(number)
            assert process.wait(PROMPTLY) == 1
    assert_blamed(cause, "", sick.url)


def test_a_node_that_is_wrong_from_its_first_sample_times_nothing():
    with scripted(lambda request: response(b"")) as server, pytest.raises(loadstone.RunError) as caught:
        loadstone.run(config(server), out="out")
    assert f"node {server.url}: a first sample failed (bad_reply: the body is empty)" in str(caught.value)
    assert len(server.requests) == 1


STREAM = {"SingleStream": {"min_duration": "0s", "min_queries": 64}}


def test_a_connection_closed_just_as_it_is_reused_costs_one_counted_retry_with_the_clock_running():
    timed = itertools.count()

    def answer(request):
        request.close = Path("out/SingleStream").exists() and next(timed) == 40
        return time.sleep(0.02) or b"" if request.close else GOOD

    with scripted(answer) as server:
        (result,) = loadstone.run(config(server, scenarios=STREAM, max_in_flight=1), out="out").results
    records = saved_records("SingleStream")
    assert result.valid and result.nodes[0].retries == records["retries"].sum() == 1
    assert (records["done"] - records["sent"])[records["retries"] == 1] >= 20e6


def test_a_server_that_drops_every_fifth_request_is_invalid():
    def answer(request):
        request.close = request.served == 4
        return b"" if request.close else GOOD

    with scripted(answer) as server:
        (result,) = loadstone.run(config(server, scenarios=STREAM, max_in_flight=1)).results
    assert codes(result) == ["retries"] and "16 of 64 requests were sent twice" in result.reasons[0].message


@pytest.mark.full
@pytest.mark.alone
def test_a_node_that_closes_idle_connections():
    scenarios = {
        "Server": {"min_duration": "0s", "min_queries": 44, "percentile": 90, "qps": 20, "latency_bound": "5s"}
    }
    with node("synthetic", serve={"idle_timeout": "20ms"}) as server:
        assert loadstone.run(config(server, scenarios=scenarios, max_in_flight=2), out="out").valid


def test_proxy_variables_divert_nothing(monkeypatch):
    with scripted() as server, socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert loadstone.run(config(server, scenarios=STREAM), out="out").valid
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_local_nodes_get_their_own_cores_and_go_whatever_happens(number, exit_code):
    with started("run", write_config(synthetic(nodes={"local": 2}, scenarios=LONG)), "--out", "out") as process:
        wait_until(timing)
        family = descendants(process)
        nodes = [child for child in family if "loadstone.node" in child.cmdline()]
        if core_groups(2):
            assert not set(nodes[0].cpu_affinity()) & set(nodes[1].cpu_affinity())
        os.killpg(process.pid, number)
        assert (process.wait(PROMPTLY), len(nodes)) == (exit_code, 2)
    assert_all_gone(family)


def test_local_nodes_get_a_gpu_each(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with started("run", write_config(synthetic(nodes={"local": 2}, scenarios=LONG)), "--out", "out") as process:
        wait_until(timing)
        nodes = [child for child in descendants(process) if "loadstone.node" in child.cmdline()]
        assert sorted(child.environ()["CUDA_VISIBLE_DEVICES"] for child in nodes) == ["3", "5"]


def test_a_local_node_that_cannot_load():
    done = cli("run", write_config(synthetic(model=plugin("Faulty", fault="load"), nodes={"local": 2})))
    assert done.returncode == 3 and "node local-1: the model could not be loaded: RuntimeError" in done.stderr
