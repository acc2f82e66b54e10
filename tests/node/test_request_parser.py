"""The node's request parser, given bytes alone."""

import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone.node.buffers import SMALL_READ
from loadstone.node.request_parser import MAX_HEAD_BYTES, MAX_HEADERS, RefusedError, RequestParser

CONTINUE = "continue"
HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
HEALTH_PARSED = (b"GET", b"/health", {}, b"", True)
CHUNKED_HEAD = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"

# Where to cut a stream, as shares of its length.
cuts = st.lists(st.floats(0, 1), max_size=12)


def split(stream, shares):
    places = sorted({0, len(stream), *(round(share * len(stream)) for share in shares)})
    return [stream[start:stop] for start, stop in pairwise(places)]


def parse(pieces, max_body=1 << 20, on_large_body=lambda size, declared: None, check_head=None):
    """List the requests and the calls to continue, in order, and then the status of any refusal."""
    events = []
    parser = RequestParser(
        max_body,
        on_request=lambda *request: events.append(request),
        on_expect_continue=lambda: events.append(CONTINUE),
        on_large_body=on_large_body,
        check_head=check_head,
    )
    try:
        for piece in pieces:
            # As in the node, the memory is used again once it has been parsed.
            buffer = bytearray(piece)
            parser.feed(memoryview(buffer))
            buffer[:] = bytes(len(piece))
    except RefusedError as refusal:
        events.append(refusal.status)
    return events


def chunked(parts):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts) + b"0\r\n\r\n"


@st.composite
def requests(draw):
    """Draw a request's bytes, and the events that they should give."""
    method = draw(st.sampled_from([b"GET", b"HEAD", b"POST"]))
    url = b"/" + draw(st.text("ab/?=%20", max_size=12)).encode()
    names = st.sampled_from([b"Host", b"X-One", b"x-two", b"ACCEPT"])
    headers = draw(st.dictionaries(names, st.text("ab;=,", max_size=8).map(str.encode), max_size=3))
    parts = draw(st.lists(st.binary(min_size=1, max_size=20) | st.sampled_from([HEALTH, b"0\r\n\r\n"]), max_size=3))
    sent = body = b"".join(parts)
    if draw(st.booleans()):
        headers[b"Transfer-Encoding"], sent = b"chunked", chunked(parts)
    elif body:
        headers[b"Content-Length"] = b"%d" % len(body)
    if expects := draw(st.booleans()):
        headers[b"Expect"] = draw(st.sampled_from([b"100-continue", b"100-Continue"]))
    head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, url, b"".join(b"%b: %b\r\n" % pair for pair in headers.items()))
    parsed = method, url, {name.lower(): value for name, value in headers.items()}, body, True
    return head + sent, [CONTINUE, parsed] if expects else [parsed]


@given(st.lists(requests(), min_size=1, max_size=4), cuts)
def test_pipelined_requests_come_out_the_same_however_they_are_split(pipeline, shares):
    stream = b"".join(sent for sent, _ in pipeline)
    expected = [event for _, events in pipeline for event in events]
    assert parse(split(stream, shares)) == expected
    assert parse(bytes([byte]) for byte in stream) == expected


@given(requests(), st.integers(0, 200), st.integers(0, 3), st.binary(max_size=3), cuts)
def test_a_damaged_request_raises_only_refusals_and_spares_the_one_before(request, place, removed, added, shares):
    sent, _ = request
    stream = HEALTH + sent[:place] + added + sent[place + removed :]
    assert parse(split(stream, shares))[0] == HEALTH_PARSED


def test_a_client_is_told_to_continue_only_if_its_head_is_accepted():
    head = b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 10\r\n\r\n"
    assert parse([head[:-1]]) == []
    assert parse([head], max_body=10) == [CONTINUE]
    assert parse([head], max_body=9) == [413]
    assert parse([head.replace(b"100-continue", b"other")]) == []


def test_the_head_is_checked_before_the_body_and_its_size():
    def check_head(method, url, headers):
        assert (method, url, headers) == (b"POST", b"/a", {b"content-length": b"10"})
        raise RefusedError(401, "no")

    assert parse([b"POST /a HTTP/1.1\r\nContent-Length: 10\r\n\r\n"], max_body=9, check_head=check_head) == [401]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(-2, 2), st.booleans(), cuts)
def test_a_body_is_refused_exactly_when_it_is_over_the_limit(sizes, spare, in_chunks, shares):
    parts = [bytes(size) for size in sizes]
    body = b"".join(parts)
    plain = b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
    stream = CHUNKED_HEAD + chunked(parts) if in_chunks else plain
    first, second = parse(split(HEALTH + stream, shares), max_body=max(0, len(body) + spare))
    assert first == HEALTH_PARSED
    assert second == 413 if spare < 0 else second[3] == body


@pytest.mark.parametrize(
    "start",
    [b"GET /", b"GET / HTTP/1.1\r\n", b"GET / HTTP/1.1\r\nX: ", CHUNKED_HEAD + b"1;", CHUNKED_HEAD + b"0\r\nX: "],
    ids=["url", "name", "value", "chunk extension", "trailer"],
)
@given(size=st.integers(500, SMALL_READ))
def test_a_line_that_never_ends_is_refused_within_a_read_of_the_limit(start, size):
    assert parse([HEALTH + start, *[b"a" * size] * (MAX_HEAD_BYTES // size + 1)]) == [HEALTH_PARSED, 431]


def test_one_large_read_of_an_unfinished_head_is_refused():
    assert parse([b"GET / HTTP/1.1\r\nX: " + b"a" * MAX_HEAD_BYTES]) == [431]


def test_a_large_read_is_not_held_against_the_head_that_begins_at_its_end():
    stream = CHUNKED_HEAD + chunked([bytes(2 * MAX_HEAD_BYTES)]) + HEALTH
    assert parse([stream[:-5], stream[-5:]])[1:] == [HEALTH_PARSED]


@pytest.mark.parametrize(
    "head",
    [
        lambda extra: b"GET / HTTP/1.1\r\n" + b"X: a\r\n" * (MAX_HEADERS + extra) + b"\r\n",
        lambda extra: b"GET / HTTP/1.1\r\nX: " + b"a" * (MAX_HEAD_BYTES - 2 + extra) + b"\r\n\r\n",
        lambda extra: b"GET /" + b"a" * (MAX_HEAD_BYTES - 1 + extra) + b" HTTP/1.1\r\n\r\n",
    ],
    ids=["count", "value", "url"],
)
def test_each_head_may_reach_the_limits_but_not_pass_them(head):
    first, second, refusal = parse([head(0), head(0), head(1)])
    assert (first, refusal) == (second, 431)


@pytest.mark.parametrize(
    "sent",
    [
        b"\x16\x03\x01 not HTTP",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        CHUNKED_HEAD + b"zz\r\n",
    ],
)
def test_what_is_not_plain_http_is_refused(sent):
    assert parse([HEALTH + sent + HEALTH]) == [HEALTH_PARSED, 400]


@pytest.mark.parametrize("sent", [b"GET / HTTP/1.0\r\n\r\n", b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"])
def test_no_request_follows_one_that_closes_the_connection(sent):
    (*_, keep_alive), *rest = parse([sent + HEALTH])
    assert not keep_alive and HEALTH_PARSED not in rest


@pytest.mark.parametrize("in_chunks", [False, True])
def test_only_a_large_body_is_reported_as_it_grows(in_chunks):
    parts, reports = [bytes(SMALL_READ), b"a", b"bc"], []
    if in_chunks:
        pieces, declared = [CHUNKED_HEAD + chunked(parts)], None
    else:
        declared = SMALL_READ + 3
        pieces = [b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % declared, *parts]
    parse(pieces, on_large_body=lambda *report: reports.append(report))
    assert reports == [(SMALL_READ + 1, declared), (SMALL_READ + 3, declared)]


def test_a_body_of_tiny_chunks_costs_little_more_than_its_size():
    parts = [b"%02d" % (number % 100) for number in range(60_000)]
    pieces = split(CHUNKED_HEAD + chunked(parts), [share / 50 for share in range(50)])
    tracemalloc.start()
    try:
        ((*_, body, _),) = parse(pieces)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert body == b"".join(parts) and peak < 10 * len(body)
