"""Runs over healthy nodes."""

import gzip
import json
import threading
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from werkzeug.serving import make_server

import loadstone
import reference_pair
from support.nodes import GOOD, certificates, exchange, needs_ipv6, node, post, response, scripted
from support.runs import (
    DISTILBERT,
    SCENARIOS,
    cli,
    loadgen_log,
    plugin,
    read_json,
    saved_records,
    saved_result,
    started,
    synthetic,
    wait_until,
    write_config,
)
from support.servers import also_timed

FAST = {"kind": "synthetic", "latency": "0ms"}
timing = Path("out/Offline").exists


def over(*servers, samples=40, protocol="mlperf-json", **nodes):
    return {
        "dataset": {"kind": "synthetic", "count": 20},
        "nodes": {"urls": [server.url for server in servers], "protocol": protocol, **nodes},
        "scenarios": {"Offline": {"min_duration": "0s", "min_queries": samples}},
    }


def only(config, **options):
    (result,) = loadstone.run(config, out="out", overwrite=True, **options).results
    return result


@also_timed
def test_every_scenario_over_local_nodes_in_strict_rotation(timed):
    short = {"min_duration": "200ms", "percentile": 90}
    scenarios = {"Offline": {"min_duration": "200ms"}, "SingleStream": short, "MultiStream": short}
    scenarios["Server"] = {**short, "latency_bound": "2s"}
    earlier = set(psutil.Process().children())
    summary = loadstone.run(synthetic("2ms", nodes={"local": 3}, scenarios=scenarios), out="out")
    assert not any(result.errors for result in summary.results)
    assert set(psutil.Process().children()) <= earlier
    for name in SCENARIOS:
        result, records = saved_result(name), saved_records(name)
        assert (records["node"] == np.arange(len(records["node"])) % 3).all()
        assert [node["ok"] for node in result["nodes"]] == np.bincount(records["node"]).tolist()
        assert (records["issued"] <= records["sent"]).all()
        assert (records["done"] - records["sent"] >= records["queue"] + records["compute"]).all()
        parts = result["breakdown_ms"]
        assert parts["compute"] >= 2 and parts["network"] > 0 and parts["send_wait"] > 0
        if timed:
            assert summary.valid
            assert sum(parts.values()) == pytest.approx(loadgen_log(name)["result_mean_latency_ns"] / 1e6, rel=0.02)
    assert loadgen_log()["sut_name"] == "Multi-node Network SUT: local-1, local-2, local-3"
    assert "local: 3" in Path("out/config.yaml").read_text() and "127.0.0.1:" not in Path("out/config.yaml").read_text()


def test_samples_of_several_items_are_scored_through_a_node():
    config = {"dataset": plugin("Numbers"), "model": plugin("Doubler"), "bind": {"outputs": {"y": "twice"}}}
    result = only(config | {"nodes": {"local": 1}, "engine": {"max_batch": 2}}, mode="accuracy")
    assert result.accuracy == {"right": 100, "coverage": 100}


@pytest.mark.full
def test_bert_through_two_nodes_equals_the_local_run_and_the_client_loads_no_model(monkeypatch):
    local = only(
        {"dataset": {"kind": "squad", "limit": 15}, "model": {"kind": "bert", "name": DISTILBERT}}, mode="accuracy"
    )
    predictions = read_json("out/Offline/accuracy/predictions.json")
    model = {"kind": "bert", "name": DISTILBERT}
    with node(model) as first, node(model) as second:
        Path("sitecustomize.py").write_text("import sys\nsys.modules.update(torch=None, onnxruntime=None)\n")
        monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
        for protocol, sections in [("kserve-http", {}), ("mlperf-json", {"model": model})]:
            config = over(first, second, protocol=protocol) | {"dataset": {"kind": "squad", "limit": 15}, **sections}
            result = only(config, mode="accuracy")
            assert (result.accuracy, result.fingerprints["model"]) == (local.accuracy, local.fingerprints["model"])
            assert read_json("out/Offline/accuracy/predictions.json") == predictions
            assert abs(result.nodes[0].ok - result.nodes[1].ok) <= 1

        sample = {name: np.zeros(384, np.int64) for name in reference_pair.INPUTS}
        sample["input_ids"][:5], sample["input_mask"][:5] = [101, 2054, 102, 2023, 102], 1
        logits = reference_pair.ask(first.url, sample)
        assert logits.shape == (384, 2) and (logits[:5] > -100).all() and (logits[5:] == -10000).all()
        refused = exchange(first.url, post("/predict/", {"query": {"input_ids": [101, 99999], "input_mask": [1, 1]}}))
        assert (refused.status, "99999, outside the vocabulary" in refused.json()["error"]) == (400, True)


def test_our_client_against_a_flask_server_in_the_references_manner():
    def point_at_the_first_context_word(query):
        assert {name: len(values) for name, values in query.items()} == dict.fromkeys(reference_pair.INPUTS, 384)
        return [[float(position == query["segment_ids"].index(1))] * 2 for position in range(384)]

    server = make_server("127.0.0.1", 0, reference_pair.make_app(point_at_the_first_context_word), threaded=True)
    server.url = f"localhost:{server.port}"
    threading.Thread(target=server.serve_forever).start()
    try:
        result = only(over(server) | {"dataset": {"kind": "squad", "tokenizer": DISTILBERT}}, mode="accuracy")
    finally:
        server.shutdown()
    assert result.valid and result.nodes[0].name == "Demo SUT (Network SUT) node 1"
    assert read_json("out/Offline/accuracy/predictions.json")["tides-1"] == "Tides"
    assert result.breakdown_ms["network"] is result.breakdown_ms["compute"] is None


def test_least_outstanding_favours_the_faster_node():
    answered, fast_is_far_ahead = [], threading.Event()

    def at_once(request):
        if timing():
            answered.append(request)
        if len(answered) >= 80:
            fast_is_far_ahead.set()
        return GOOD

    def afterwards(request):
        if timing() and not fast_is_far_ahead.wait(20):
            fast_is_far_ahead.set()
        return GOOD

    with scripted(at_once, name="a") as fast, scripted(afterwards, name="b") as slow:
        result = only(over(fast, slow, samples=100, balance="least-outstanding", max_in_flight=2))
    assert result.nodes[0].ok > 3 * result.nodes[1].ok > 0


def test_requests_in_flight_are_bounded_and_connections_reused():
    lock, active, most, connections = threading.Lock(), [], [0], set()
    window_filled = threading.Event()

    def answer(request):
        with lock:
            active.append(request)
            most[0] = max(most[0], len(active))
            connections.add(request.client_address)
        if most[0] >= 5 or (timing() and not window_filled.wait(20)):
            window_filled.set()
        # Gives a sixth request the time to arrive, if one was sent.
        time.sleep(0.01)
        active.remove(request)
        return GOOD

    with scripted(answer) as server:
        assert only(over(server, samples=100, max_in_flight=5)).valid
    assert most[0] == len(connections) == 5


BODY = b'{"result": [1.5, 2.5]}'


@pytest.mark.parametrize(
    ("reply", "close"),
    [
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n%b\r\n14\r\n%b\r\n0\r\n\r\n"
            % (BODY[:2], BODY[2:]),
            False,
        ),
        (response(gzip.compress(BODY, mtime=0), 200, "Content-Encoding: gzip"), False),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + response(zlib.compress(BODY), 200, "Content-Encoding: deflate"), False),
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True),
    ],
    ids=["chunked", "gzip", "deflate after 100", "ended by close"],
)
def test_every_framing_gives_the_same_answer(reply, close):
    with scripted(lambda request: setattr(request, "close", close) or reply) as server:
        assert only(over(server), mode="accuracy").valid
    logged = {entry["data"] for entry in read_json("out/Offline/accuracy/mlperf_log_accuracy.json")}
    assert logged == {np.array([1.5, 2.5], "<f4").tobytes().hex().upper()}


def test_tls_a_token_and_a_client_certificate(monkeypatch):
    certificates("node.test")
    monkeypatch.setenv("NODE_TOKEN", "s3cret-token")
    token, trust = {"env": "NODE_TOKEN"}, {"ca": "ca.pem", "server_name": "node.test", "cert": "client.pem"}
    with node(FAST, serve={"token": token, "tls": {"cert": "node.pem", "ca": "ca.pem"}}) as server:

        def run(**nodes):
            return only(over(server, protocol="kserve-http", **nodes))

        assert run(token=token, tls=trust).valid
        assert run(token=token, tls={"verify": False, "cert": "client.pem"}).valid
        with pytest.raises(loadstone.InputError, match=r"HTTP 401.*nodes\.token"):
            run(tls=trust)
        with pytest.raises(loadstone.RunError, match="TLS failed"):
            run(token=token, tls=trust | {"server_name": "other.test"})
        with pytest.raises(loadstone.RunError, match=r"TLS failed|client certificate"):
            run(token=token, tls=trust | {"cert": None})


def test_secrets_reach_the_node_but_no_file_or_log_even_when_it_echoes_them(monkeypatch):
    monkeypatch.setenv("NODE_TOKEN", "s3cret-token")

    def echo(request):
        return response(str(request.headers).encode(), 500) if Path("out/Offline").exists() else GOOD

    with scripted(echo) as server:
        config = over(server, token={"env": "NODE_TOKEN"}, headers={"x-api-key": "s3cret-literal"})
        done = cli("run", write_config(config), "--out", "out")
    assert {(seen["Authorization"], seen["X-Api-Key"]) for seen in server.requests} == {
        ("Bearer s3cret-token", "s3cret-literal")
    }
    assert done.returncode == 1 and "[hidden]" in done.stdout and "s3cret" not in done.stdout + done.stderr
    assert not [path for path in Path("out").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"urls": ["a:1"], "token": "s3cret"}, "not the secret itself"),
        ({"urls": ["http://me:s3cret@a:1"]}, "neither credentials"),
        ({"urls": ["ftp://a"]}, "not a node's address"),
        ({"urls": ["a:1", "http://A:1/"]}, "listed twice"),
        ({"urls": ["a:1"], "local": 2}, "Remove one"),
        ({"urls": ["a:1"], "protocol": "kserve"}, "Did you mean 'kserve-http'"),
        ({"urls": ["a:1"], "headers": {"X": "s3cret\r\nY: 1"}}, "one line"),
        ({"urls": ["127.0.0.1:1"], "token": {"env": "NO_SUCH_TOKEN"}}, "NO_SUCH_TOKEN"),
    ],
)
def test_a_bad_nodes_section(nodes, expected):
    with pytest.raises(loadstone.InputError, match=expected) as caught:
        loadstone.run(synthetic(nodes=nodes))
    assert "s3cret" not in str(caught.value)


@needs_ipv6
def test_ipv6_with_no_scheme_and_no_config():
    with node(FAST, "--host", "::1") as server:
        done = cli("run", "--node", server.url.removeprefix("http://"), "--duration", "100ms", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["nodes"][0]["url"].startswith("http://[::1]:")


def test_a_run_waits_for_a_node_that_is_still_loading():
    with node(plugin("Gated", load_gate="go"), until="Listening") as server:
        with pytest.raises(loadstone.RunError, match="still not ready"):
            only(over(server, ready_timeout="300ms"))
        with started("run", "--node", server.url, "--duration", "100ms") as process:
            assert "Waiting" in process.stderr.readline()
            Path("go").touch()
            assert process.wait(60) == 0


def test_nodes_must_hold_the_same_model():
    with node(FAST) as first, node(FAST | {"latency": "1ms"}) as second:
        with pytest.raises(loadstone.InputError, match="hold different models"):
            only(over(first, second))
        with pytest.raises(loadstone.InputError, match="serves the model 'synthetic', not 'bert'"):
            only(over(first, model="bert"))


def test_duplicate_names_warn_and_are_refused_under_rules():
    with scripted() as first, scripted() as second:
        assert any("both named 'mock'" in warning for warning in only(over(first, second)).warnings)
        rules = {"rules": {"round": "v6.1", "benchmark": "bert-99"}, "scenarios": ["Offline"]}
        with pytest.raises(loadstone.InputError, match="unique name"):
            only(over(first, second) | rules)


def test_a_hostile_name_corrupts_neither_log_nor_table():
    name = 'say "hi" \\ [/bold] <i>\n\x1b[2J'
    with scripted(name=name) as server:
        done = cli("run", write_config(over(server)), "--out", "out")
    assert done.returncode == 0 and "[/bold] <i>" in done.stdout and "\x1b" not in done.stdout
    assert loadgen_log()["sut_name"].startswith("Network SUT: say _hi_ _ [/bold] <i>")
    assert saved_result()["nodes"][0]["name"].startswith('say "hi" \\')


@pytest.mark.full
@pytest.mark.alone
def test_a_node_that_answers_once_a_second_trips_no_timeout():
    with node({"kind": "synthetic", "latency": "1s"}) as server:
        result = only(over(server, samples=4, protocol="kserve-http", timeout="2500ms"))
    assert result.valid and result.settings["dispatch"]["max_in_flight"] == [1]


@pytest.mark.full
def test_half_a_million_samples_keep_connections_and_memory_bounded():
    inputs = {"x": {"shape": [1024], "dtype": "float32"}}
    with node(FAST, engine={"max_batch": 64}) as server:
        config = over(server, samples=500_000, protocol="kserve-http") | {
            "dataset": {"kind": "synthetic", "inputs": inputs}
        }
        with started("run", write_config(config), "--out", "out") as process:
            wait_until(Path("out/Offline").exists)
            (worker,), serving, seen = psutil.Process(process.pid).children(), psutil.Process(server.pid), []
            while not Path("out/Offline/performance/queries.npz").exists() and process.poll() is None:
                with suppress(psutil.Error):
                    seen.append(
                        [worker.num_fds(), worker.num_threads(), worker.memory_info().rss, serving.memory_info().rss]
                    )
                time.sleep(0.2)
            assert process.wait(60) == 0
    files, threads, client_memory, node_memory = np.max(seen, axis=0)
    assert saved_result()["counts"]["ok"] == 500_000
    # The requests alone come to 2 GB.
    assert files < 300 and threads < 20 + psutil.cpu_count() and client_memory < 500e6 and node_memory < 200e6


def test_a_model_section_that_the_node_does_not_serve_is_pointed_out():
    with node({"kind": "synthetic", "latency": "2ms"}) as server:
        (result,) = loadstone.run(synthetic("1ms"), nodes=[server.url]).results
    assert any("has another latency" in warning for warning in result.warnings)
