"""Whole commands against a scripted language model server."""

import json
import ssl
import threading
import time
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import loadstone
from loadstone import InputError, RunError
from loadstone.store.saved import read_records, read_saved
from support.nodes import certificates, response
from support.runs import cli, codes, loadgen_log, saved_records
from support.streams import CUT, DONE, TEMPLATE_TOKENS, delta, event, finish, llm_server, paced, prompt_tokens, usage

full, alone = pytest.mark.full, pytest.mark.alone
SHORT = {"input_tokens": 20, "output_tokens": 6}


def sweep(server, **arguments):
    summary = loadstone.sweep(nodes=[server.chat], **{"warmup": 0, **SHORT, **arguments})
    return summary.results[0], read_records(read_saved(summary.folder).folders[0])


def serve(server, queries=30, **arguments):
    overrides = {
        "scenarios.Server.min_queries": queries,
        "scenarios.Server.percentile": 50,
        **arguments.pop("overrides", {}),
    }
    defaults = {"qps": 100, "duration": "0s", "out": "out", "scenarios": ["Server"]}
    return loadstone.run(nodes=[server.chat], overrides=overrides, **{**defaults, **SHORT, **arguments}).results[0]


def after(healthy, broken):
    """A stream that is sound for the first few requests."""
    numbers = count()
    return lambda body: paced()(body) if next(numbers) < healthy else broken(body)


def with_slots(slots, stream):
    free = threading.Semaphore(slots)

    def queued(body):
        with free:
            yield from stream(body)

    return queued


def test_a_url_is_enough_and_every_figure_is_the_servers():
    with llm_server(paced(0.03, 0.01, per_chunk=2)) as server:
        done = cli("sweep", "--node", server.chat, "--concurrency=3", "--requests=9", "--output-tokens=6", "--out=out")
    saved = read_saved(Path("out"))
    (point,), records = saved.summary.results, read_records(saved.folders[0])
    assert done.returncode == 0 and (point.tokens.input, point.tokens.output) == (9 * (512 + TEMPLATE_TOKENS), 54)
    assert (point.tokens.source, point.tokens.per_chunk) == ("server", 2)
    assert point.ttft_ms["p50"] == np.median(records["first_token"] - records["scheduled"]) / 1e6 >= 30
    assert point.tpot_ms["max"] == pytest.approx((records["last_token"] - records["first_token"]).max() / 5e6)
    assert point.chunk_gap_ms["mean"] == pytest.approx(2.5 * point.tpot_ms["mean"])
    assert {body["model"] for body in server.bodies} == {"tiny"}
    assert len({body["messages"][0]["content"][:40] for body in server.bodies}) == len(server.bodies)
    assert f"calibrate: {len(server.probes) + len(server.bodies) - 9}." in done.stderr


def stalls(body):
    yield delta(content="a")
    while True:
        time.sleep(0.1)
        yield b": ping\n\n"


BROKEN = {
    "cut": (lambda body: [delta(content="a"), finish(), CUT], "bad_reply", "cut short"),
    "error": (lambda body: [delta(content="a"), event({"error": "no memory"}), DONE], "bad_reply", "no memory"),
    "empty": (lambda body: [delta(role="assistant"), finish(), DONE], "bad_reply", "no tokens"),
    "garbled": (lambda body: [b"data: {\n\n", finish()], "bad_reply", "not JSON"),
    "stalled": (stalls, "timeout", "stalled"),
    "refused": (lambda body: response(b"busy", 429), "overloaded", "busy"),
}


@pytest.mark.parametrize("kind", [kind if kind == "error" else pytest.param(kind, marks=full) for kind in BROKEN])
def test_a_broken_stream_voids_a_run_on_loadgen(kind):
    stream, cause, said = BROKEN[kind]
    with llm_server(after(10, stream)) as server:
        result = serve(server, ttft_bound="20s", tpot_bound="20s", overrides={"nodes.timeout": "3s"})
    assert not result.valid and codes(result) == ["failed_samples"] and said in result.reasons[0].message
    assert result.errors[cause] and result.tokens.output == 6 * result.counts.ok > 0


def test_loadgen_times_the_tokens():
    with llm_server(paced(0.02, 0.002)) as server:
        result = serve(server, ttft_bound="20s", tpot_bound="20s")
    log, records = loadgen_log("Server"), saved_records("Server")
    assert log["requested_use_token_latencies"] and log["requested_server_ttft_latency"] == 20e9
    assert log["result_validity"] == "VALID" and set(codes(result)) <= {"overloaded"}
    assert result.ttft_ms["p99"] == log["result_first_token_99.00_percentile_latency_ns"] / 1e6 >= 20
    tokens_a_sample = log["result_completed_tokens_per_second"] / log["result_completed_samples_per_sec"]
    assert tokens_a_sample == pytest.approx(6, rel=0.04) and set(records["tokens_out"]) == {6}


@full
@pytest.mark.parametrize(
    ("bounds", "code"),
    [
        ({"ttft_bound": "20ms"}, "ttft_bound"),
        ({"ttft_bound": "20s", "tpot_bound": "2ms"}, "tpot_bound"),
        ({"ttft_bound": "20s", "overrides": {"scenarios.Server.latency_bound": "100ms"}}, "latency_bound"),
    ],
)
def test_the_verdict_names_the_bound_that_broke(bounds, code):
    with llm_server(paced(0.05, 0.02)) as server:
        result = serve(server, **bounds)
    assert (codes(result), result.goodput) == ([code], 0)


@full
def test_replies_of_one_token_do_not_trouble_loadgen():
    with llm_server() as server:
        result = serve(server, ttft_bound="20s", output_tokens=1)
    assert set(codes(result)) <= {"overloaded"} and (result.tpot_ms, result.tokens.output) == (None, result.counts.ok)


@full
def test_neither_a_long_generation_nor_the_wait_behind_it_is_a_timeout():
    overrides = {"nodes.timeout": "1s", "watchdog.no_progress": "1s"}
    with llm_server(with_slots(1, paced(0, 0.1))) as server:
        point, _ = sweep(server, concurrency=2, requests=2, output_tokens=45, overrides=overrides)
    assert point.valid and point.ttft_ms["max"] > 4000


@full
def test_the_wait_behind_a_request_sent_just_after_is_no_timeout():
    numbers, second_ended = count(), threading.Event()

    def second_goes_first(body):
        if next(numbers) == 0:
            second_ended.wait(20)
            yield from paced()(body)
        else:
            yield from paced(0, 0.1)(body)
            second_ended.set()

    load = {"qps": 20, "arrivals": "uniform", "requests": 2}
    with llm_server(after(2, second_goes_first)) as server:
        point, records = sweep(server, output_tokens=45, overrides={"nodes.timeout": "2s"}, **load)
    assert point.counts.ok == 2 and records["first_token"][0] - records["sent"][0] > 4e9


@full
def test_later_streams_do_not_keep_a_lost_request_alive():
    numbers, over = count(), threading.Event()

    def loses_the_first(body):
        if next(numbers) == 0:
            over.wait(30)
        yield from paced(0, 0.05)(body)

    load = {"qps": 10, "arrivals": "uniform", "requests": 60}
    with llm_server(after(2, loses_the_first)) as server:
        point, records = sweep(server, overrides={"nodes.timeout": "1s"}, **load)
        over.set()
    assert point.errors == {"timeout": 1} and records["done"][0] < records["sent"].max()


@full
def test_no_stream_of_a_stated_rate_is_held_back():
    together = threading.Barrier(300)

    def slows_without_queueing(body):
        yield delta(content="a")
        together.wait(20)
        yield finish()

    with llm_server(after(2, slows_without_queueing)) as server:
        point, _ = sweep(server, qps=300, requests=300)
    assert point.counts.ok == 300


def numbered_replies():
    numbers = count()
    return lambda body: [delta(reasoning="hm"), delta(content=f"reply-{next(numbers)}"), finish(), usage(body, 6)]


@pytest.mark.parametrize(
    "load", [{"concurrency": 2}, pytest.param({"qps": 6, "arrivals": "uniform", "workers": 2}, marks=full)], ids=str
)
def test_a_turn_carries_the_real_replies_and_waits(load):
    with llm_server(numbered_replies()) as server:
        _, records = sweep(server, requests=12, overrides={"dataset.turns": 3, "dataset.think_time": "80ms"}, **load)
    longest = [body["messages"] for body in server.bodies if len(body["messages"]) == 5]
    assert longest
    for messages in longest:
        for turn in (1, 3):
            (earlier,) = [number for number, body in enumerate(server.bodies) if body["messages"] == messages[:turn]]
            assert messages[turn]["role"] == "assistant" and messages[turn]["content"].startswith("reply-")
            assert earlier < server.bodies.index(next(body for body in server.bodies if body["messages"] == messages))
    assert len({message["content"] for messages in longest for message in messages}) == 5 * len(longest)
    for conversation in set(records["conversation"]):
        rows = np.flatnonzero(records["conversation"] == conversation)
        assert records["turn"][rows].tolist() == list(range(len(rows))) and len(set(records["index"][rows])) == 1
        assert records["tokens_in"][rows].tolist() == [25, 46, 67][: len(rows)]
        assert all(records["sent"][later] - records["last_token"][row] >= 80e6 for row, later in pairwise(rows))
    if "concurrency" in load:
        assert len(set(records["conversation"])) <= 5


@full
def test_a_trace_is_replayed_with_its_times_lengths_and_blocks():
    rows = [(0, 600, 3, [1, 2]), (100, 700, 5, [1, 3]), (400, 30, 2, [4])]
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    Path("t.jsonl").write_text("\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in rows))
    with llm_server() as server:
        _, records = sweep(
            server, workers=2, input_tokens=None, output_tokens=None, overrides={"dataset.path": "t.jsonl"}
        )
    assert (records["scheduled"] // 10**6).tolist() == [0, 100, 400]
    assert (records["tokens_in"].tolist(), records["tokens_out"].tolist()) == ([605, 705, 35], [3, 5, 2])
    first, second = (body["messages"][0]["content"].split() for body in server.bodies[-3:] if body["max_tokens"] > 2)
    assert first[:512] == second[:512] and first[512:520] != second[512:520]


@full
def test_a_file_is_used_up_before_a_prompt_is_sent_again():
    Path("p.txt").write_text("".join(f"prompt {number}\n" for number in range(10, 22)))
    with llm_server() as server:
        sweep(server, concurrency=[1, 2], requests=6, input_tokens=None, overrides={"dataset.path": "p.txt"})
    assert len({body["messages"][0]["content"] for body in server.bodies[-12:]}) == 12


@full
def test_without_a_count_tokens_are_unknown_until_there_is_a_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "word": 1}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    Path("p.txt").write_text("hello\n")
    given = {"concurrency": 1, "requests": 2, "input_tokens": None}
    with llm_server(paced(0, 0.002, per_chunk=3, counts=False)) as server:
        unknown, _ = sweep(server, overrides={"dataset.path": "p.txt"}, **given)
        counted, _ = sweep(server, overrides={"dataset.path": "p.txt", "dataset.tokenizer": "tokenizer.json"}, **given)
        with pytest.raises(InputError, match=r"dataset\.tokenizer"):
            sweep(server, tpot_bound="1s", concurrency=1)
    assert (unknown.tokens.output, unknown.tpot_ms, unknown.tokens.source) == (None, None, None)
    assert (counted.tokens.output, counted.tokens.source) == (12, "tokenizer")


@full
def test_a_whole_reply_has_tokens_but_no_time_to_the_first():
    def whole(body):
        choice = {"message": {"content": "a b"}, "finish_reason": "length"}
        counts = {"prompt_tokens": prompt_tokens(body), "completion_tokens": 6}
        return response({"choices": [choice], "usage": counts}, 200, "Content-Type: application/json")

    with llm_server(whole) as server:
        point, _ = sweep(server, concurrency=1, requests=3, overrides={"nodes.stream": False})
        with pytest.raises(InputError, match="needs a stream"):
            sweep(server, concurrency=1, ttft_bound="1s", overrides={"nodes.stream": False})
        with pytest.raises(RunError, match=r"nodes\.stream: false"):
            serve(server)
    assert point.valid and (point.tokens.output, point.ttft_ms, point.tpot_ms) == (18, None, None)


@full
def test_a_server_that_closes_after_each_stream_gets_each_request_once():
    with llm_server(closes=True) as server:
        point, records = sweep(server, concurrency=4, requests=40)
    assert point.valid and records["retries"].sum() == 0


@full
def test_two_nodes_over_tls_with_a_token(monkeypatch):
    certificates("127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("node.pem")
    monkeypatch.setenv("KEY", "sk-0123456789")
    overrides = {"nodes.tls.ca": "ca.pem", "nodes.token": {"env": "KEY"}}
    with llm_server(tls=context) as one, llm_server(tls=context) as other:
        summary = loadstone.sweep(nodes=[one.chat, other.chat], qps=50, requests=10, overrides=overrides, **SHORT)
    assert [node.ok for node in summary.results[0].nodes] == [5, 5]
    assert one.headers["Authorization"] == "Bearer sk-0123456789"


@full
@pytest.mark.parametrize(("listed", "said"), [((), "names no model"), (("a", "b"), "It lists a, b")])
def test_the_model_is_never_guessed(listed, said):
    with llm_server(models=listed) as server, pytest.raises(InputError, match=said):
        sweep(server, concurrency=1)


@full
def test_a_prompt_past_the_context_is_refused_before_timing():
    def limited(body):
        return response(b"too long", 400) if prompt_tokens(body) > 400 else paced()(body)

    with llm_server(limited) as server, pytest.raises(RunError, match=r"too long.*dataset\.input_tokens"):
        sweep(server, concurrency=1, input_tokens={"min": 10, "max": 410})
    assert len(server.bodies) == 1


def test_a_bound_on_tokens_needs_tokens_and_server():
    with pytest.raises(InputError, match="needs tokens to time"):
        loadstone.search("synthetic", ttft_bound="1s")
    with pytest.raises(InputError, match="Add --scenario Server"):
        loadstone.run("synthetic", scenarios=["Offline"], tpot_bound="1s")


@full
def test_every_scenario_and_mode_runs():
    scenarios = {name: {"min_queries": 16} for name in ("Offline", "SingleStream", "MultiStream")}
    config = {"scenarios": scenarios, "dataset": {"count": 16, "turns": 2}, "mode": "both"}
    with llm_server(with_slots(4, paced(0.002, 0.001))) as server:
        results = loadstone.run(config, nodes=[server.chat], duration="0s", **SHORT).results
    assert [result.tokens.output / result.counts.issued for result in results] == [6] * 6
    assert [result.accuracy["coverage"] for result in results if result.mode == "accuracy"] == [100] * 3


@full
@alone
def test_search_and_scale_find_the_peak_within_the_bounds():
    # A request holds one of a node's two slots for 10 ms.
    overrides = {"scenarios.Server.percentile": 90, "search.precision": 15}
    given = {"ttft_bound": "40ms", "tpot_bound": "20ms", "duration": "2s", "overrides": overrides, **SHORT}
    with llm_server(with_slots(2, paced(0.005, 0.001))) as one, llm_server(with_slots(2, paced(0.005, 0.001))) as other:
        found = loadstone.search(nodes=[one.chat], **given)
        scaled = loadstone.scale(nodes=[one.chat, other.chat], **given)
    assert 80 < found.peak_qps < 200 and "p90 TTFT within 40 ms" in found.conclusion
    first, second = (row["throughput"] for row in scaled.scaling)
    assert 80 < first < 200 and first < second < 400
