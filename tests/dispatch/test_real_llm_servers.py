"""Real llama-server and `transformers serve`, with Loadstone's counts checked against theirs."""

import json
import re
from pathlib import Path

import numpy as np
import psutil
import pytest
import urllib3

import loadstone
from loadstone.store.saved import read_records, read_saved
from loadstone.supervisor.progress import WATCHER, Progress
from smollm import MODEL, checkpoint, gguf_file
from support import llm_servers
from support.llm_servers import CONTEXT
from support.runs import cli

pytestmark = pytest.mark.full

# The model answers the first in four tokens, so only a server that is held to a length gives more.
QUESTIONS = ["Capital of France? One word.", "Zähle bis drei, s'il vous plaît.", "What is 1234 + 56?", "Name a 🐈."]
servers = pytest.mark.parametrize("server", ["llama", "transformers"], indirect=True)
routes = pytest.mark.parametrize("route", ["chat/completions", "completions"])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with llm_servers.llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def transformers(tmp_path_factory):
    with llm_servers.transformers_server(tmp_path_factory.mktemp("transformers")) as url:
        yield url


@pytest.fixture
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(checkpoint())


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    """Plots would take as long as the requests."""
    monkeypatch.setattr("loadstone.reports.page.write_report", lambda *arguments, **options: None)


def post(url, **body):
    reply = urllib3.request("POST", url, json=body, timeout=120)
    assert reply.status == 200
    return reply.json()


def user(text):
    return {"role": "user", "content": text}


def templated_length(tokenizer, messages):
    return len(tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)))


def prompt_file(rows, **options):
    Path("prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"kind": "prompts", "path": "prompts.jsonl", **options}


def synthetic_prompts(input_tokens=16, output_tokens=4, **options):
    return {"kind": "synthetic-prompts", "input_tokens": input_tokens, "output_tokens": output_tokens, **options}


def measure(url, dataset, requests, route="chat/completions", **nodes):
    """The result and the records of so many requests, sent one at a time."""
    config = {"dataset": dataset, "nodes": {"urls": f"{url}/v1/{route}", "body": {"temperature": 0}, **nodes}}
    return only_point(loadstone.sweep(config, concurrency=1, requests=requests))


def only_point(summary):
    ((result, folder),) = read_saved(summary.folder).each()
    return result, read_records(folder)


def warnings_about(words, result):
    return [warning for warning in result.warnings if words in warning]


def llama_counters(url):
    """The prompt tokens that llama-server has worked on, which leaves out cached ones, and those that it has made."""
    text = urllib3.request("GET", f"{url}/metrics").data.decode()
    names = ["prompt_tokens_total", "tokens_predicted_total"]
    return np.array([int(re.search(rf"^llamacpp:{name} (\d+)$", text, re.MULTILINE)[1]) for name in names])


@servers
@routes
@pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
def test_counts_are_the_tokenizers_and_outputs_have_the_asked_length(server, route, stream, tokenizer):
    dataset = prompt_file([{"prompt": text} for text in QUESTIONS], output_tokens=9)
    result, records = measure(server, dataset, len(QUESTIONS), route, stream=stream)
    if route == "completions":
        lengths = [len(tokenizer.encode(text)) for text in QUESTIONS]
    else:
        lengths = [templated_length(tokenizer, [user(text)]) for text in QUESTIONS]
    assert sorted(records["index"]) == [0, 1, 2, 3]
    assert records["tokens_in"].tolist() == [lengths[index] for index in records["index"]]
    assert records["tokens_out"].tolist() == [9] * 4
    assert (result.tokens.input, result.tokens.output, result.tokens.source) == (sum(lengths), 36, "server")
    assert (result.ttft_ms is not None, result.tpot_ms is not None) == (stream, stream)
    assert result.reasons == [] and not warnings_about("length", result)


@servers
def test_generated_prompts_have_the_asked_length_under_the_template(server, tokenizer):
    result, records = measure(server, synthetic_prompts(input_tokens=21), 3)
    assert records["tokens_in"].tolist() == [21 + templated_length(tokenizer, [user("")])] * 3
    assert result.settings["dispatch"]["generation"]["model"] == MODEL


def test_prompt_counts_equal_llama_servers_own_tokens(llama):
    _, records = measure(llama, prompt_file([{"prompt": text} for text in QUESTIONS], output_tokens=9), 4)
    for index, counted in zip(records["index"], records["tokens_in"], strict=True):
        prompt = post(f"{llama}/apply-template", messages=[user(QUESTIONS[index])])["prompt"]
        assert counted == len(post(f"{llama}/tokenize", content=prompt)["tokens"])


@routes
def test_totals_equal_llama_servers_counters(llama, route):
    # Its counters take in the untimed requests too, so they are read as the timed trial begins.
    class ReadsCounters(Progress):
        def begin(self, title, seconds):
            self.before = llama_counters(llama)

    progress = ReadsCounters()
    dataset = synthetic_prompts({"min": 8, "max": 40}, {"min": 2, "max": 9})
    config = {"dataset": dataset, "nodes": {"urls": f"{llama}/v1/{route}"}}
    watching = WATCHER.set(progress)
    try:
        (result,) = loadstone.sweep(config, concurrency=3, requests=9).results
    finally:
        WATCHER.reset(watching)
    worked_on, made = llama_counters(llama) - progress.before
    assert (result.tokens.input - result.tokens.cached, result.tokens.output) == (worked_on, made)


def test_the_role_chunk_before_prefill_is_not_the_first_token(transformers):
    body = {"model": MODEL, "messages": [user("Hello")], "max_tokens": 1, "stream": True}
    first_event = urllib3.request("POST", f"{transformers}/v1/chat/completions", json=body, timeout=120).data
    assert json.loads(first_event.splitlines()[0].removeprefix(b"data:"))["choices"][0]["delta"] == {
        "role": "assistant"
    }
    _, records = measure(transformers, synthetic_prompts(input_tokens=200, output_tokens=1), 2)
    # The reply's only token comes after the prefill, which is nearly all of its time.
    assert records["chunks"].tolist() == [1, 1]
    assert (records["first_token"] == records["last_token"]).all()
    assert (records["first_token"] - records["sent"] > records["done"] - records["first_token"]).all()


@servers
def test_a_later_turn_carries_the_servers_own_reply(server, tokenizer):
    first, second = user("Capital of France? One word."), user("And of Italy?")
    recorded = {
        "role": "assistant",
        "content": "A reply that the file holds, and that is far longer than the real one.",
    }
    _, records = measure(server, prompt_file([{"messages": [first, recorded, second]}], output_tokens=3), 2)
    reply = post(f"{server}/v1/chat/completions", model=MODEL, messages=[first], max_tokens=3, temperature=0)
    history = [first, reply["choices"][0]["message"], second]
    assert records["turn"].tolist() == [0, 1] and len(set(records["conversation"])) == 1
    assert records["tokens_in"].tolist() == [templated_length(tokenizer, turn) for turn in ([first], history)]


def test_only_repeated_prompts_get_a_cache_warning(llama, tokenizer):
    unique, records = measure(llama, synthetic_prompts(input_tokens=40), 6)
    assert not warnings_about("prefix cache", unique)
    assert records["tokens_cached"].max() <= templated_length(tokenizer, [user("")])
    repeated, records = measure(llama, prompt_file([{"prompt": " ".join(QUESTIONS)}], output_tokens=2), 6)
    assert warnings_about("prefix cache", repeated)
    # It works the last token out again, to have something to sample from.
    assert (records["tokens_cached"] == records["tokens_in"] - 1).all()


@pytest.mark.parametrize(
    ("server", "length", "words"),
    [("llama", CONTEXT, "exceeds the available context"), ("transformers", 9000, "takes at most 8192")],
    indirect=["server"],
)
def test_a_prompt_past_the_context_fails_in_the_servers_words(server, length, words):
    flags = ["--input-tokens", length, "--output-tokens", 2, "--concurrency", 1, "--requests", 2]
    done = cli("sweep", "--node", f"{server}/v1/chat/completions", *flags)
    assert done.returncode != 0 and words in done.stdout + done.stderr


def test_replies_that_the_context_cuts_short_are_counted_and_pointed_out(llama):
    dataset = prompt_file([{"prompt": "one" + " word" * (CONTEXT - 6)}], output_tokens=20)
    result, records = measure(llama, dataset, 2, "completions")
    assert (records["tokens_in"] + records["tokens_out"]).tolist() == [CONTEXT] * 2
    assert warnings_about("did not have the length", result)


def test_embeddings_are_the_servers_own(tmp_path):
    with llm_servers.llama_server(tmp_path, "--embeddings", "--pooling", "mean") as url:
        vectors = [post(f"{url}/v1/embeddings", input=text)["data"][0]["embedding"] for text in QUESTIONS]
        # One row has another text's vector, which must not match.
        rows = [{"text": text, "vector": [vector]} for text, vector in zip(QUESTIONS, vectors, strict=True)]
        rows[3]["vector"] = rows[0]["vector"]
        dataset = prompt_file(rows, kind="jsonl", expected={"embedding": "vector"})
        config = {"dataset": dataset, "nodes": {"urls": f"{url}/v1/embeddings", "max_in_flight": 1}}
        (result,) = loadstone.run(config, mode="accuracy").results
    assert result.accuracy["match"] == 75


def test_llama_server_is_started_measured_and_stopped():
    command = llm_servers.llama_command("{port}")
    others = set(psutil.pids())
    config = {"dataset": synthetic_prompts(), "nodes": {"command": command, "protocol": "openai-chat"}}
    summary = loadstone.sweep(config, concurrency=4, requests=16)
    result, _ = only_point(summary)
    # It closes the connection after each stream without saying so, which must not count as dropping requests.
    assert result.reasons == []
    assert result.tokens.output == 16 * 4 and result.managed_server.ready_s > 0
    assert result.managed_server.peak_memory_bytes > gguf_file().stat().st_size
    # Four clients share its two slots.
    (metrics,) = result.server_metrics
    assert max(metrics.running) == 2 and 1 <= max(metrics.waiting) <= 4
    port = result.nodes[0].url.rpartition(":")[2]
    assert f"127.0.0.1:{port}" in (summary.folder / "server.log").read_text()
    started = [process for process in psutil.process_iter(["cmdline"]) if process.pid not in others]
    assert not [process for process in started if port in (process.info["cmdline"] or ())]
