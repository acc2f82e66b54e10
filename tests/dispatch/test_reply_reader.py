"""The HTTP client reads the same replies from the same bytes, however they are split."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone.dispatch.reply_reader import HeadCache, ReplyReader
from loadstone.trial.fault import Status

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


class Listener:
    """Feeds a reader as a connection does, and keeps what it calls back with."""

    def __init__(self, heads=None, most_bytes=10_000):
        self.heard = []
        self.reader = ReplyReader(most_bytes, heads or HeadCache(), self._note, self._note)

    def _note(self, *event):
        self.heard.append(event)

    def read(self, *pieces):
        self.heard, self.reader.expecting = [], True
        for piece in pieces:
            # A connection is dropped at its first fault.
            if not (self.heard and isinstance(self.heard[0][0], Status)):
                self.reader.feed(piece)
        return self.heard


@st.composite
def splits(draw, data):
    cuts = draw(st.sets(st.integers(0, len(data)), max_size=6))
    return [data[start:end] for start, end in pairwise(sorted({0, *cuts, len(data)}))]


@st.composite
def replies(draw):
    """Gives a reply's bytes, and what they mean. The choices are few, so that heads often repeat."""
    status = draw(st.sampled_from([200, 503]))
    body = draw(st.sampled_from([b"", b"1234", b"\r\n\r\n", OK]) | st.binary(max_size=20))
    if draw(st.booleans()):
        fields, framed = {b"content-length": b"%d" % len(body)}, body
    else:
        chunks = [*draw(splits(body)), b""]
        fields = {b"transfer-encoding": b"chunked"}
        framed = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
    interim = draw(st.sampled_from([b"", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"]))
    head = b"".join(b"%b: %b\r\n" % (name.title(), value) for name, value in fields.items())
    return b"%bHTTP/1.1 %d X\r\n%b\r\n%b" % (interim, status, head, framed), (status, fields, body, True)


@given(st.lists(replies(), min_size=1, max_size=4), st.data())
def test_any_split_gives_the_same_replies_on_connections_that_share_their_heads(sent, data):
    heads = HeadCache()
    connections = st.sampled_from([Listener(heads), Listener(heads)])
    for raw, meaning in sent * 2:
        assert data.draw(connections).read(*data.draw(splits(raw))) == [meaning]


@given(replies(), st.data())
def test_a_reply_that_is_cut_anywhere_is_never_a_success(reply, data):
    raw, listener = reply[0], Listener()
    listener.read(raw)
    length = data.draw(st.integers(1, len(raw) - 1))
    assert listener.read(*data.draw(splits(raw[:length]))) == []
    listener.reader.feed_end(clean=True)
    assert listener.heard == [(Status.BAD_REPLY, f"the reply was cut short after {length} bytes")]


@given(replies(), st.data())
def test_the_size_limit_is_exact_under_any_split(reply, data):
    raw, meaning = reply
    pieces = data.draw(splits(raw))
    assert Listener(most_bytes=len(raw)).read(*pieces) == [meaning]
    too_long = (Status.BAD_REPLY, f"the reply is over the {len(raw) - 1} bytes of nodes.max_message")
    assert Listener(most_bytes=len(raw) - 1).read(*pieces) == [too_long]


@given(splits(b"HTTP/1.0 200 OK\r\nVia: a\r\nVIA: b\r\n\r\nall of it"), st.booleans())
def test_only_a_clean_close_ends_a_reply_of_no_stated_length(pieces, clean):
    listener = Listener()
    assert listener.read(*pieces) == []
    listener.reader.feed_end(clean=clean)
    cut_short = (Status.BAD_REPLY, "the reply was cut short after 44 bytes")
    assert listener.heard == [(200, {b"via": b"a, b"}, b"all of it", False) if clean else cut_short]


def test_a_repeated_head_is_not_parsed_again_but_its_body_is_new():
    heads = HeadCache()
    ((_, first_headers, _, _),) = Listener(heads).read(OK)
    ((_, headers, body, _),) = Listener(heads).read(OK.replace(b"hi", b"ho"))
    assert headers is first_headers and body == b"ho"


def test_a_body_that_looks_like_the_last_reply_is_still_a_body():
    listener, length = Listener(), b"%d" % len(OK)
    listener.read(OK)
    heard = listener.read(b"HTTP/1.1 500 X\r\nContent-Length: %b\r\n\r\n" % length, OK)
    assert heard == [(500, {b"content-length": length}, OK, True)]


def test_a_head_that_closes_the_connection_does_so_each_time():
    heads, closing = HeadCache(), OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")
    assert [Listener(heads).read(closing)[0][3] for _ in range(2)] == [False, False]


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (b"SSH-2.0\r\n", "not one HTTP response"),
        (OK + OK, "not one HTTP response"),
        (b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n", "event stream"),
    ],
    ids=["not HTTP", "two replies", "stream"],
)
def test_what_is_not_one_reply_is_refused(raw, words):
    ((status, message),) = Listener().read(raw)
    assert status is Status.BAD_REPLY and words in message


@pytest.mark.parametrize("asked", [0, 1, 2])
def test_a_reply_that_nobody_asked_for_is_a_fault_of_the_connection(asked):
    listener = Listener()
    for _ in range(asked):
        listener.read(OK)
    listener.reader.feed(OK)
    assert listener.heard[-1] == (Status.CONNECTION, f"it sent {OK[:40]!r} before being asked")
