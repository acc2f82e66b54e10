"""OpenAI's streams, requests and addresses, with no sockets."""

import base64
import json
from array import array

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadstone import InputError, Turn
from loadstone.config.loading import Flags, load_run_config
from loadstone.config.network import Nodes
from loadstone.dispatch.reply_reader import HeadCache
from loadstone.dispatch.stream_reader import StreamReader
from loadstone.protocols.event_stream import EventSplitter
from loadstone.protocols.openai_embeddings import OpenAiEmbeddings
from loadstone.protocols.openai_generation import GenerationOptions, OpenAiChat, OpenAiCompletions
from loadstone.protocols.openai_replies import Generation
from loadstone.protocols.openai_server import OpenAiOptions
from loadstone.sdk.signature import Signature
from loadstone.trial.chunk_gaps import ChunkGaps
from support.streams import DONE, STREAM_HEAD, delta, event, finish, usage

HELLO = {"messages": [{"role": "user", "content": "say hello"}]}
TURN = Turn(HELLO["messages"], 7, exact=True)


@st.composite
def healthy_replies(draw):
    """A whole HTTP reply in any of the spellings that the standards allow, and its pieces of text."""
    texts = draw(st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=4))
    events = [delta(role="assistant"), *(delta(content=text) for text in texts), finish(), usage(HELLO, 9), DONE]
    spellings = [
        lambda plain: plain,
        lambda plain: plain.replace(b"data: ", b"data:", 1),
        lambda plain: b": ping\n\n" + plain,
        lambda plain: b"event: message\nid: 3\n" + plain + b"\n",
        lambda plain: plain.replace(b'{"choices":', b'{\ndata: "choices":', 1),
    ]
    body = b"".join(draw(st.sampled_from(spellings))(plain) for plain in events)
    body = draw(st.sampled_from([b"", b"\xef\xbb\xbf"])) + body.replace(
        b"\n", draw(st.sampled_from([b"\n", b"\r\n", b"\r"]))
    )
    size = draw(st.integers(20, len(body)))
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    return STREAM_HEAD + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""]), texts


def received(*reads, closes=False):
    """What the client makes of these reads: the generation, and how the reply ended."""
    generation, ends = Generation(100), []
    reader = StreamReader(1 << 20, HeadCache(), lambda *reply: ends.append("whole"), lambda _, why: ends.append(why))
    reader.expecting, reader.on_piece = True, lambda piece: generation.feed(piece, 0)
    for data in filter(None, reads):
        reader.feed(data)
    if closes:
        reader.feed_end(clean=True)
    return generation, ends


@settings(max_examples=40)
@given(healthy_replies())
def test_a_stream_reads_the_same_wherever_it_is_split(reply):
    data, texts = reply
    bytewise = [data[position : position + 1] for position in range(len(data))]
    for reads in [bytewise, *((data[:cut], data[cut:]) for cut in range(len(data)))]:
        generation, ends = received(*reads)
        generation.check_end()
        assert (generation.answer.decode(), generation.chunks) == ("".join(texts), len(texts))
        assert (ends, generation.counts()) == (["whole"], (7, 9, -1))


@settings(max_examples=40)
@given(healthy_replies())
def test_a_stream_that_ends_at_any_earlier_byte_is_broken(reply):
    data, _ = reply
    for cut in range(1, len(data)):
        (end,) = received(data[:cut], closes=True)[1]
        assert "cut short" in end


def test_a_stream_that_only_the_close_ends_needs_its_finish_reason():
    head, words = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n", delta(content="a") + finish()
    for cut in range(1, len(words)):
        with pytest.raises(InputError, match="without a finish reason"):
            received(head, words[:cut], closes=True)[0].check_end()
    generation, ends = received(head, words, closes=True)
    generation.check_end()
    assert ends == ["whole"]


def call(**function):
    return delta(tool_calls=[{"index": 0, "id": "call_1", "function": function}])


@pytest.mark.parametrize(
    ("generated", "answer", "aside"),
    [
        (delta(content="\n"), b"\n", b""),
        (delta(reasoning="hm", content=None), b"", b"hm"),
        (delta(reasoning="hm", reasoning_content="hm"), b"", b"hm"),
        (delta(reasoning_content="hm", content="so"), b"so", b"hm"),
        (call(name="look", arguments=""), b"", b"look"),
        (call(arguments='{"a'), b"", b'{"a'),
        (event({"choices": [{"text": "plain"}]}), b"plain", b""),
    ],
)
def test_only_generated_text_is_timed(generated, answer, aside):
    generation = Generation(9)
    empty = [delta(role="assistant"), delta(content=""), delta(content=None, tool_calls=[]), call(), b": ping\n\n"]
    for now, piece in enumerate([*empty, generated, *empty, generated, finish(), usage(HELLO, 5), DONE]):
        generation.feed(piece, now)
    assert (generation.first, generation.last, list(generation.gaps)) == (5, 11, [6])
    assert (generation.answer, generation.aside) == (2 * answer, 2 * aside)


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (event({"error": {"message": "out of memory"}}) + DONE, "out of memory"),
        (event({"error": "out of memory"}), "out of memory"),
        (finish() + event({"object": "error", "message": "out of memory"}), "out of memory"),
        (b'error: {"message": "out of memory"}\n\n' + finish(), "out of memory"),
        (b"event: error\ndata: out of memory\n\n" + finish(), "out of memory"),
        (finish("abort"), "abort"),
        (finish("content_filter"), "content_filter"),
        (DONE, "without a finish reason"),
        (b'data: {"choices": [\n\n' + finish(), "not JSON"),
        (b'data: {"choices": [{"delta": {"content": "\xff"}}]}\n\n' + finish(), "not JSON"),
        (delta(content=7) + finish(), "not in OpenAI's form"),
        (event({"choices": [{"index": 1, "delta": {"content": "b"}}]}) + finish(), "several choices"),
        (delta(content="a") * 5000, "still going"),
        (delta(content="a" * 300_000), "still going"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_stream_says_how(ending, said):
    generation = Generation(9)
    with pytest.raises(InputError, match=said):
        generation.feed(delta(content="a") + ending, 0)
        generation.check_end()


@pytest.mark.parametrize(("before", "unseen"), [(b"", 30), (delta(reasoning="hm"), 0)])
def test_reasoning_is_unseen_only_if_none_was_streamed(before, unseen):
    generation, counts = (
        Generation(40),
        {"completion_tokens": 40, "completion_tokens_details": {"reasoning_tokens": 30}},
    )
    generation.feed(before + delta(content="a") + event({"choices": [], "usage": counts}), 0)
    assert generation.unseen_tokens() == unseen


def test_a_finished_reply_needs_a_token():
    generation = Generation(9)
    generation.feed(delta(role="assistant") + finish("stop") + usage(HELLO, 1) + DONE, 0)
    with pytest.raises(InputError, match="no tokens"):
        generation.check_end()


def test_an_event_without_end_is_not_kept():
    splitter = EventSplitter()
    with pytest.raises(InputError, match="an event is over"):
        for _ in range(5):
            splitter.feed(b"x" * 2**20)


@given(st.lists(st.lists(st.integers(0, 10**11), min_size=1, max_size=50), min_size=1, max_size=4))
def test_pooled_gaps_keep_their_percentiles(streams):
    pooled = ChunkGaps()
    for gaps in streams:
        worker = ChunkGaps()
        worker.add(array("q", gaps))
        pooled.merge(worker)
    ordered = sorted(gap / 1e6 for gaps in streams for gap in gaps)
    expected = {"mean": np.mean(ordered), "p50": ordered[len(ordered) // 2], "max": ordered[-1]}
    assert pooled.milliseconds((50,)) == pytest.approx(expected, rel=0.0006, abs=1e-8)


def sent_to(refuses, kind=OpenAiChat, turn=TURN, **options):
    """The body that a server gets which answers 422 to these keys."""
    protocol = kind(GenerationOptions(model="m", **options))
    protocol.signature(lambda method, path, body: (422 if json.loads(body).keys() & refuses else 200, b""), Signature())
    return json.loads(protocol.request(turn.messages, protocol.limited(turn))[2])


@pytest.mark.parametrize(
    ("refuses", "keys"),
    [
        (set(), {"max_tokens": 7, "ignore_eos": True, "min_tokens": 7}),
        ({"min_tokens"}, {"max_tokens": 7, "ignore_eos": True}),
        ({"ignore_eos"}, {"max_tokens": 7, "generation_config": '{"min_new_tokens": 7, "max_new_tokens": 7}'}),
        ({"ignore_eos", "generation_config", "max_tokens"}, {"max_completion_tokens": 7}),
    ],
)
def test_each_server_is_held_to_a_length_in_its_own_way(refuses, keys):
    assert sent_to(refuses) == {
        "model": "m",
        **HELLO,
        "stream": True,
        "stream_options": {"include_usage": True},
        **keys,
    }


def test_the_users_keys_come_last():
    body = sent_to({"stream_options"}, OpenAiCompletions, body={"max_completion_tokens": 3, "ignore_eos": False})
    assert body == {
        "model": "m",
        "prompt": "say hello",
        "stream": True,
        "max_completion_tokens": 3,
        "ignore_eos": False,
    }


def test_a_ceiling_is_not_forced():
    assert "ignore_eos" not in sent_to(set(), turn=Turn(HELLO["messages"], 7))


def test_a_server_that_refuses_every_dialect_is_quoted():
    with pytest.raises(InputError, match=r"refused a request to /v1/chat/completions for 'm' \(HTTP 422"):
        sent_to({"model"})


def test_completions_take_no_image():
    turn = Turn([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}], 7)
    assert sent_to(set(), turn=turn)["messages"] == turn.messages
    with pytest.raises(InputError, match="openai-chat"):
        sent_to(set(), OpenAiCompletions, turn)


def test_embeddings_come_in_the_order_of_their_texts():
    protocol = OpenAiEmbeddings(OpenAiOptions(model="m"))
    assert json.loads(protocol.encode({"text": np.array([b"a", b"b"], object)})[2]) == {
        "model": "m",
        "input": ["a", "b"],
    }
    packed = base64.b64encode(np.array([3, 4], "<f4").tobytes()).decode()
    body = json.dumps({"data": [{"index": 1, "embedding": packed}, {"index": 0, "embedding": [1, 2]}]}).encode()
    assert protocol.decode({}, body)["embedding"].tolist() == [[1, 2], [3, 4]]
    for broken in (b'{"data": []}', b'{"data": [{"embedding": [NaN]}]}', b'{"data": [{"embedding": null}]}', b"{}"):
        with pytest.raises(InputError):
            protocol.decode({}, broken)


@pytest.mark.parametrize(
    ("url", "protocol", "found"),
    [
        ("h:1/v1/chat/completions", None, ("openai-chat", "http://h:1", None)),
        ("h:1/gate/v1/completions/", None, ("openai-completions", "http://h:1/gate", None)),
        ("h:1/v1/embeddings", None, ("openai-embeddings", "http://h:1", None)),
        ("h:1/v1", "openai-chat", ("openai-chat", "http://h:1", None)),
        ("h:1/v3/chat/completions?version=2", None, ("openai-chat", "http://h:1", "/v3/chat/completions?version=2")),
        ("h:1/v1/chat/completions", "http", ("http", "http://h:1", "/v1/chat/completions")),
    ],
)
def test_a_routes_url_implies_its_protocol(url, protocol, found):
    nodes = Nodes.model_validate({"urls": url, "body": {"seed": 1}} | ({"protocol": protocol} if protocol else {}))
    assert (nodes.protocol, *nodes.urls, nodes.path) == found


def loaded(config=None, **overrides):
    return load_run_config(config, Flags(nodes=["h:1/v1/chat/completions"], overrides=overrides)).config


def test_the_data_set_is_one_of_prompts(tmp_path):
    (tmp_path / "p.csv").write_text("prompt\nhello\n")
    assert loaded().dataset.kind == "synthetic-prompts"
    assert loaded(**{"dataset.path": "p.csv"}).dataset.kind == "prompts"
    assert loaded({"dataset": "synthetic"}).dataset.kind == "synthetic"


@pytest.mark.parametrize(
    ("server", "figures"),
    [
        ({}, ["latency"]),
        ({"ttft_bound": "1s"}, ["ttft"]),
        ({"tpot_bound": "1s", "latency_bound": "9s"}, ["latency", "tpot"]),
    ],
)
def test_the_latency_bound_yields_to_one_on_tokens_and_a_saved_config_agrees(server, figures):
    config = loaded({"scenarios": {"Server": server}, "nodes": {"body": {"stop": None, "temperature": 0}}})
    for each in (config, load_run_config(config.document(), Flags()).config):
        assert [bound.figure for bound in each.scenarios.Server.bounds_at(99)] == figures
        assert each.nodes.protocol_options().body == {"stop": None, "temperature": 0}


@pytest.mark.parametrize("body", [{"n": 2}, {"messages": []}, {"max_tokens": "many"}, {"api_key": "sk-12345678"}])
def test_a_body_that_would_mislead_or_leak_is_refused(body):
    with pytest.raises(InputError, match=r"nodes\.body") as refusal:
        loaded(**{"nodes.body": body})
    assert "sk-1" not in str(refusal.value)
