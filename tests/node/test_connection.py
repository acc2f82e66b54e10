"""A node's connection, with a made-up transport and clock in place of a socket and time."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadstone.config.serve import Serve
from loadstone.node.buffers import PATIENCE_SECONDS, SMALL_READ, Buffers
from loadstone.node.connection import MAX_PIPELINED, Connection

GET = b"GET / HTTP/1.1\r\n\r\n"


class Node:
    """Keeps the requests, for the test to answer."""

    check_head = None

    def __init__(self, **settings):
        self.settings = Serve().model_copy(update=settings)
        self.buffers = Buffers(self.settings.max_buffered)
        self.connections, self.exchanges = set(), []
        self.handle = self.exchanges.append

    def abandon(self, exchange):
        exchange.drop_body()

    def count_refusal(self, status):
        pass


class Client:
    """Plays the transport, and keeps what the node writes."""

    def __init__(self, node):
        self.written, self.unread = b"", b""
        self.paused = self.ended = self.aborted = False
        self.connection = Connection(node)
        self.connection.connection_made(self)

    def send(self, data=b""):
        self.unread += data
        while self.unread and not self.paused:
            buffer = self.connection.get_buffer(-1)
            piece, self.unread = self.unread[: len(buffer)], self.unread[len(buffer) :]
            buffer[: len(piece)] = piece
            self.connection.buffer_updated(len(piece))

    def statuses(self):
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", self.written)]

    def write(self, data):
        self.written += data

    def is_closing(self):
        return self.aborted

    def can_write_eof(self):
        return True

    def write_eof(self):
        self.ended = True

    def abort(self):
        self.aborted = True

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


@pytest.fixture
def at(monkeypatch):
    """Start the clock at 0. Call this to move it, and to have some clients' connections look at it."""

    def move(now, *clients):
        for module in ("connection", "incoming"):
            monkeypatch.setattr(f"loadstone.node.{module}.monotonic", lambda: now)
        for client in clients:
            client.connection.check_clock(now)

    move(0)
    return move


def upload(size, *headers):
    return b"\r\n".join([b"POST / HTTP/1.1", *headers, b"Content-Length: %d" % size, b"", b""])


@given(st.permutations(range(6)))
def test_replies_go_out_in_the_order_of_their_requests(order):
    client = Client(node := Node())
    client.send(GET * 6)
    for number in order:
        node.exchanges[number].respond(200, (), b"<%d>" % number)
    assert re.findall(rb"<(\d)>", client.written) == [b"%d" % number for number in range(6)]
    assert node.buffers.replies.used == 0


@pytest.mark.parametrize(("sent", "status"), [(upload(1, b"Expect: 100-continue"), 100), (b"not HTTP", 400)])
def test_leave_to_continue_and_a_refusal_wait_for_earlier_replies(sent, status):
    client = Client(node := Node())
    client.send(GET + sent)
    assert client.statuses() == []
    node.exchanges[0].respond(200, (), b"")
    assert (client.statuses(), client.ended) == ([200, status], status == 400)


def test_what_follows_a_closing_request_gets_no_reply():
    client = Client(node := Node())
    client.send(b"GET / HTTP/1.0\r\n\r\nnot HTTP")
    assert len(client.connection.pending) == 1
    node.exchanges[0].respond(200, (), b"")
    assert (client.statuses(), client.ended) == ([200], True)


def test_a_refused_head_request_gets_no_body():
    client = Client(Node(max_body=1))
    client.send(upload(2).replace(b"POST", b"HEAD"))
    assert client.statuses() == [413] and client.written.endswith(b"\r\n\r\n")


def test_reading_pauses_while_many_requests_await_replies():
    client = Client(node := Node())
    client.send(GET * (MAX_PIPELINED - 1))
    assert not client.paused
    client.send(GET)
    assert client.paused
    node.exchanges[0].respond(200, (), b"")
    assert not client.paused


def test_each_request_is_timed_from_its_own_first_byte(at):
    client = Client(node := Node(request_timeout=30))
    client.send(GET[:5])
    at(20, client)
    client.send(GET[5:] + GET[:5])
    at(40, client)
    client.send(GET[5:7])
    node.exchanges[0].respond(200, (), b"")
    at(50, client)
    assert client.statuses() == [200]
    at(51, client)
    assert (client.statuses(), client.ended) == ([200, 408], True)


def test_a_connection_is_idle_only_from_its_last_reply(at):
    client = Client(node := Node(idle_timeout=120))
    client.send(GET)
    at(500, client)
    node.exchanges[0].respond(200, (), b"")
    at(620, client)
    assert not client.aborted
    at(621, client)
    assert client.aborted


def test_a_stalled_upload_makes_way_only_for_one_that_waits(at):
    node, size = Node(max_buffered=8 * SMALL_READ), 4 * SMALL_READ
    stalled, waiting = Client(node), Client(node)
    stalled.send(upload(size) + bytes(size - 1))
    at(PATIENCE_SECONDS + 1, stalled)
    assert stalled.statuses() == []
    waiting.send(upload(size) + bytes(size))
    assert waiting.paused and not node.exchanges
    at(PATIENCE_SECONDS + 2, stalled)
    assert stalled.statuses() == [503]
    waiting.send()
    (exchange,) = node.exchanges
    assert node.buffers.small_uploads.used == len(exchange.body) == size
    waiting.connection.connection_lost(None)
    assert node.buffers.small_uploads.used == node.buffers.small_uploads.whole_bodies == 0
