"""A node that serves a language model, as raw HTTP and the official client see it."""

import json
import os
import socket
import subprocess
import sys

import pytest
import urllib3

import loadstone
from peer_servers import ENVIRONMENTS
from support.nodes import Wire, exchange, get, node, post
from support.runs import plugin, wait_until
from support.servers import needs

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    model = plugin("Counting", slots=1, context=100_000)
    with node(model, folder=tmp_path_factory.mktemp("node"), serve={"queue_limit": 3}) as process:
        yield process.url


def chat(text, **keys):
    return {"messages": [{"role": "user", "content": text}], **keys}


def events(body):
    *chunks, last = (event.removeprefix("data: ") for event in body.decode().strip().split("\n\n"))
    return [json.loads(chunk) for chunk in chunks], last


def in_flight(url):
    return next(line for line in get(url, "/metrics").body.decode().splitlines() if line.startswith("loadstone_in_f"))[
        -3:
    ]


@pytest.mark.parametrize(
    ("keys", "text", "ending", "tokens"),
    [
        ({}, "one two three", "stop", 4),
        ({"max_completion_tokens": 2}, "one two", "length", 2),
        ({"stop": ["o th"]}, "one tw", "stop", 3),
    ],
)
def test_a_stream_and_a_whole_reply_say_the_same(url, keys, text, ending, tokens):
    request, usage = chat("one two three", **keys), {"prompt_tokens": 3, "completion_tokens": tokens}
    usage["total_tokens"] = 3 + tokens
    whole = urllib3.request("POST", url + CHAT, json=request)
    (choice,) = whole.json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"], whole.json()["usage"]) == (text, ending, usage)
    assert "compute;dur=" in whole.headers["Server-Timing"]

    streamed = urllib3.request(
        "POST", url + CHAT, json=request | {"stream": True, "stream_options": {"include_usage": True}}
    )
    (*chunks, counts), last = events(streamed.data)
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == text
    assert (chunks[-1]["choices"][0]["finish_reason"], counts["usage"], last) == (ending, usage, "[DONE]")
    assert streamed.headers["Server-Timing"].startswith("queue;dur=")


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (CHAT, b"{", "cannot be read"),
        (CHAT, {"messages": []}, "no `messages`"),
        (CHAT, {"messages": [{"content": 3}]}, "needs a `role`"),
        (CHAT, chat([{"type": "image_url"}]), "only text"),
        (CHAT, chat("one", n=2), "`n`"),
        (CHAT, chat("one", max_tokens=0), "max_tokens"),
        (CHAT, chat("one", max_tokens=100_000), "context of 100,000"),
        (CHAT, chat("one", model="other"), "serves the model 'Counting'"),
        (COMPLETIONS, {"prompt": ""}, "no tokens"),
        (COMPLETIONS, {"prompt": ["one", "two"]}, "one text"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(url, path, body, words):
    reply = exchange(url, post(path, body))
    assert reply.status == 400 and words in reply.json()["error"]


def test_a_model_that_fails_in_mid_stream_sends_an_error_and_no_end(url):
    _, last = events(urllib3.request("POST", url + CHAT, json=chat("crash one", stream=True)).data)
    assert "cache is corrupt" in json.loads(last)["error"]["message"]
    assert exchange(url, post(CHAT, chat("crash one"))).status == 500


@pytest.mark.parametrize("stream", [True, False])
def test_a_full_queue_refuses_and_clients_that_leave_free_their_slot(url, stream):
    with Wire(url) as running, Wire(url) as second, Wire(url) as third:
        for wire in (running, second, third):
            wire.send(post(CHAT, chat("endless", stream=stream)))
        wait_until(lambda: in_flight(url) == "3.0")
        assert exchange(url, post(CHAT, chat("one"))).status == 503
    wait_until(lambda: in_flight(url) == "0.0", 10)
    assert exchange(url, post(COMPLETIONS, {"prompt": "two"})).json()["choices"][0]["text"] == "two"


def test_pipelined_streams_come_whole_and_in_order_to_a_client_that_has_closed_its_half(url):
    requests = [chat("endless", max_tokens=20), chat("endless", stream=True, max_tokens=9), chat("four", stream=True)]
    with Wire(url) as wire:
        wire.send(b"".join(post(CHAT, request) for request in requests))
        wire.socket.shutdown(socket.SHUT_WR)
        before, *replies = wire.file.read().split(b"HTTP/1.1 200 OK\r\n")
    assert not before and [reply.count(b"one") for reply in replies] == [19, 8, 0]
    assert replies[1].endswith(b"[DONE]\n\n\r\n0\r\n\r\n") and b"four" in replies[2]


def test_a_stream_to_a_client_of_http_1_0_has_no_chunks(url):
    with Wire(url) as wire:
        wire.send(post(CHAT, chat("one", stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0"))
        assert events(wire.file.read().partition(b"\r\n\r\n")[2])[1] == "[DONE]"


def test_a_client_for_tensors_is_told_which_protocol_to_use(url):
    with pytest.raises(loadstone.InputError, match="--protocol openai-chat"):
        loadstone.run(nodes=[url])


OFFICIAL_CLIENT = """
import openai, sys
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="sesame", max_retries=0)
(model,) = [each.id for each in client.models.list()]
messages = [{"role": "user", "content": "Zähle 🐈"}]
assert client.chat.completions.create(model=model, messages=messages).choices[0].message.content == "Zähle 🐈"
with client.chat.completions.stream(model=model, messages=messages, stream_options={"include_usage": True}) as stream:
    final = stream.get_final_completion()
assert (final.choices[0].message.content, final.usage.completion_tokens) == ("Zähle 🐈", 12), final
assert client.completions.create(model=model, prompt="abc").choices[0].text == "abc"
chunks = client.completions.create(model=model, prompt="abc", stream=True)
assert "".join(chunk.choices[0].text for chunk in chunks) == "abc"
try:
    client.with_options(api_key="wrong").chat.completions.create(model=model, messages=messages)
except openai.AuthenticationError:
    print(model)
"""


@pytest.mark.full
def test_the_official_client(monkeypatch):
    needs("transformers-serve")
    monkeypatch.setenv("NODE_TOKEN", "sesame")
    environment = os.environ | {"PYTHONPATH": str(ENVIRONMENTS / "transformers-serve/packages")}
    with node("synthetic-llm", serve={"token": {"env": "NODE_TOKEN"}}) as process:
        command = [sys.executable, "-c", OFFICIAL_CLIENT, process.url]
        assert subprocess.check_output(command, env=environment, text=True) == "synthetic-llm\n"
