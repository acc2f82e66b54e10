"""`loadstone serve`, over real sockets."""

import gzip
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families

from support.nodes import Wire, exchange, get, node, post
from support.runs import LOADSTONE, cli, plugin, wait_until, write_config

INFER = "/v2/models/m/infer"
NAME = '<b>"rack" & \\ 7</b>'


def request(*values, **changes):
    return {"inputs": [{"name": "x", "shape": [len(values), 1], "datatype": "INT32", "data": values, **changes}]}


def doubled(reply):
    assert reply.status == 200, reply.body
    return reply.json()["outputs"][0]["data"]


def metric(url, name):
    families = text_string_to_metric_families(get(url, "/metrics").body.decode())
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    serve = {"model": "m", "max_body": "1MiB"}
    sections = {
        "serve": serve,
        "engine": {"max_batch": 8},
        "dataset": {"kind": "ignored"},
        "nodes": {"also": "ignored"},
    }
    with node(plugin("Doubler"), "--name", NAME, folder=tmp_path_factory.mktemp("node"), **sections) as process:
        assert process.url.startswith("http://127.0.0.1:")
        yield process.url


@pytest.mark.parametrize(("binary_in", "binary_out"), [(True, True), (True, False), (False, True), (False, False)])
def test_tritonclient(url, binary_in, binary_out):
    with triton.InferenceServerClient(url.removeprefix("http://")) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m", "1")
        assert not client.is_model_ready("other")
        assert client.get_model_metadata("m")["inputs"] == [{"name": "x", "datatype": "INT32", "shape": [-1, 1]}]
        values = np.arange(20, dtype=np.int32)[:, None]
        inputs = [triton.InferInput("x", [20, 1], "INT32").set_data_from_numpy(values, binary_in)]
        outputs = [triton.InferRequestedOutput("twice", binary_out)]
        result = client.infer("m", inputs, outputs=outputs, request_id="r1")
        assert (result.as_numpy("twice") == 2 * values).all() and result.get_response()["id"] == "r1"
        assert ("data" in result.get_output("twice")) != binary_out
        assert (client.infer("m", inputs, request_compression_algorithm="gzip").as_numpy("twice") == 2 * values).all()


@pytest.mark.parametrize("options", [[], ["-H", "Transfer-Encoding: chunked"], ["-H", "Expect: 100-continue"], ["-0"]])
def test_curl(url, options):
    command = ["curl", "-sSi", "--noproxy", "*", *options, "-d", json.dumps(request(3, 4)), url + INFER]
    output = subprocess.check_output(command, text=True, timeout=20)
    assert '"data":[6,8]' in output and "batch;desc=2" in output and "compute;dur=" in output
    assert ("100 Continue" in output) == ("Expect: 100-continue" in options)


@pytest.mark.parametrize(
    ("sent", "status", "expected"),
    [
        (post(INFER, request(1, datatype="FP32")), 400, "input 'x' is float32, but the model takes int32"),
        (post(INFER, request(1, 2, shape=[1, 2])), 400, "has shape [1, 2], but the model takes [-1, 1]"),
        (post(INFER, request(1, shape=[5, 1])), 400, "has 1 values, but the shape [5, 1] needs 5"),
        (post(INFER, request(1, shape=[2**60, 1])), 400, "needs a `shape`"),
        (post(INFER, request(1, name="y")), 400, "takes the inputs ['x'], but got ['y']"),
        (post(INFER, request(1.5)), 400, "holds 1.5, which int32 cannot hold"),
        (post(INFER, request("one")), 400, "must hold only numbers"),
        (post(INFER, request()), 400, "one or more items"),
        (post(INFER, request(*[1] * 70_000)), 400, "at most 65,536"),
        (post(INFER, request(1) | {"outputs": [{"name": "thrice"}]}), 400, "no output 'thrice'"),
        (post(INFER, b"[" * 100_000), 400, "not JSON"),
        (post(INFER, b""), 400, "the body is empty"),
        (post(INFER, b"{}", "Inference-Header-Content-Length: 99"), 400, "the body has 2 bytes"),
        (post(INFER, gzip.compress(bytes(2 << 20)), "Content-Encoding: gzip"), 413, "once decompressed"),
        (post("/predict/", {"query": {"x": [[1], [2, 3]]}}), 400, "ragged"),
        (post("/v2/models/other/infer", request(1)), 404, "serves the model 'm', not 'other'"),
        (f"GET {INFER} HTTP/1.1\r\n\r\n".encode(), 405, "takes a POST"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_named_and_spoils_nothing_else(url, sent, status, expected):
    with Wire(url) as wire:
        wire.send(post(INFER, request(5)) + sent + post(INFER, request(7)))
        before, bad, after = wire.reply(), wire.reply(), wire.reply()
    assert (bad.status, expected in bad.json()["error"]) == (status, True), bad.body
    assert (doubled(before), doubled(after)) == ([10], [14])


def test_an_input_that_breaks_the_model_fails_alone(url):
    with Wire(url) as wire:
        wire.send(b"".join(post(INFER, request(value)) for value in (1, 666, 3)))
        first, bad, last = wire.reply(), wire.reply(), wire.reply()
    assert (doubled(first), bad.status, doubled(last)) == ([2], 500, [6])
    assert "an unlucky number" in bad.json()["error"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (post(INFER, bytes(2 << 20)), 413),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + (b"1000\r\n" + bytes(4096) + b"\r\n") * 300, 413),
        (b"GET / HTTP/1.1\r\nX: " + b"a" * 100_000, 431),
        (b"GET / HTTP/1.1\r\n" + b"X: a\r\n" * 102, 431),
        (b"GET /" + b"a" * 100_000, 431),
        (b"\x16\x03\x01 not HTTP", 400),
        (b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    ],
    ids=["body", "chunks", "header", "headers", "url", "garbage", "two lengths"],
)
def test_a_limit_is_enforced_and_the_connection_closed(url, sent, status):
    with Wire(url) as wire:
        wire.send(sent)
        assert (wire.reply().status, wire.file.read()) == (status, b"")
    assert doubled(exchange(url, post(INFER, request(1)))) == [2]


def test_a_slow_request_is_refused_and_the_connection_closed():
    with node(plugin("Doubler"), serve={"model": "m", "request_timeout": "100ms"}) as process:
        with Wire(process.url) as wire:
            wire.send(b"POST / HTTP/1.1\r\nContent-Length: 10\r\n\r\nslow")
            assert (wire.reply().status, wire.file.read()) == (408, b"")
        assert doubled(exchange(process.url, post(INFER, request(1)))) == [2]


def test_an_idle_connection_is_closed():
    with node("synthetic", serve={"idle_timeout": "100ms"}) as process, Wire(process.url) as wire:
        assert wire.file.read() == b""


def test_pipelined_replies_keep_their_order_across_pages_and_a_half_close(url):
    with Wire(url) as wire:
        wire.send(b"".join(b"GET /v2 HTTP/1.1\r\n\r\n" + post(INFER, request(number)) for number in range(100)))
        wire.socket.shutdown(socket.SHUT_WR)
        for number in range(100):
            assert (wire.reply().json()["name"], doubled(wire.reply())) == ("loadstone", [2 * number])
        assert wire.file.read() == b""


def test_a_request_may_arrive_a_byte_at_a_time(url):
    with Wire(url) as wire:
        wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in post("/predict/", {"query": {"x": [21]}}):
            wire.send(bytes([byte]))
        assert wire.reply().json() == {"result": [42]}


def test_pages_and_metrics(url):
    before = metric(url, "loadstone_answered_total"), metric(url, "loadstone_refused_total")
    for values in ([1], [2], ["bad"]):
        exchange(url, post(INFER, request(*values)))
    assert metric(url, "loadstone_answered_total") == metric(url, "loadstone_compute_seconds_count") == before[0] + 2
    assert metric(url, "loadstone_refused_total") == before[1] + 1
    page = get(url, "/").body.decode()
    assert "<b>" not in page and "&lt;b&gt;&#34;rack&#34; &amp;" in page
    assert exchange(url, post("/getname/", b"")).json() == {"name": f"Loadstone (Network SUT) node {NAME}"}
    assert get(url, "/loadstone/v1/info").json()["name"] == NAME


def test_it_is_live_while_loading_and_ready_only_afterwards():
    with node(plugin("Gated", load_gate="go"), serve={"model": "m"}, until="Listening") as process:
        statuses = [get(process.url, path).status for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/m")]
        assert [*statuses, exchange(process.url, post(INFER, request(2))).status] == [200, 503, 503, 503]
        Path("go").touch()
        wait_until(lambda: get(process.url, "/v2/models/m/ready").status == 200)


def test_a_model_that_fails_its_warm_up_is_never_served():
    done = cli("serve", write_config({"model": plugin("Gated", modulus=1)}), "--port", 0)
    assert (done.returncode, "unknown key 'modulus'" in done.stderr) == (2, True)
    Path("cold.py").write_text(
        "import loadstone, numpy\nclass Cold(loadstone.Model):\n def example(self): return {'x': numpy.ones(1)}"
    )
    done = cli("serve", write_config({"model": "cold.py:Cold"}), "--port", 0)
    assert (done.returncode, "warm-up failed" in done.stderr, "Ready" in done.stderr) == (3, True, False)


def test_a_full_queue_answers_503_at_once_and_sigterm_drains_it():
    with node(plugin("Gated", gate="go"), serve={"model": "m", "queue_limit": 2}) as process, Wire(process.url) as wire:
        wire.send(post(INFER, request(2)) + post(INFER, request(3)))
        wait_until(lambda: metric(process.url, "loadstone_in_flight") == 2)
        assert exchange(process.url, post(INFER, request(4))).status == 503
        process.send_signal(signal.SIGTERM)
        assert "Finishing" in process.stderr.readline()
        with pytest.raises(ConnectionRefusedError):
            Wire(process.url)
        Path("go").touch()
        assert (doubled(wire.reply()), doubled(wire.reply()), wire.file.read()) == ([4], [6], b"")
        assert process.wait(20) == 0


def test_connections_are_limited_and_a_taken_port_is_explained():
    with node("synthetic", serve={"max_connections": 1}) as process, Wire(process.url), Wire(process.url) as second:
        assert second.reply().status == 503
        done = cli("serve", "synthetic", "--port", process.url.rpartition(":")[2])
        assert (done.returncode, "Choose another --port" in done.stderr) == (2, True)


def test_a_token_guards_all_but_the_health_routes():
    Path("token").write_text("s3cret-token\n")
    with node("synthetic", serve={"token": {"file": "token"}}) as process:
        for path in ("/", "/metrics", "/loadstone/v1/info", "/getname/", "/predict/"):
            assert get(process.url, path).status == get(process.url, path, "Authorization: Bearer no").status == 401
        assert get(process.url, "/v2/health/ready").status == 200
        info = get(process.url, "/loadstone/v1/info", "Authorization: Bearer s3cret-token")
        assert info.status == 200 and b"s3cret" not in info.body


def test_it_warns_when_exposed_without_a_token():
    if subprocess.run(["sh", "-c", "unshare -rn true"], capture_output=True).returncode:
        pytest.skip("listening on every address is done only in a private network namespace")

    command = ["unshare", "-rn", LOADSTONE, "serve", "synthetic", "--host", "0.0.0.0", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        os.kill(process.pid, signal.SIGKILL)
    assert line.startswith("warning:") and "no token" in line
