"""Turns the bytes that arrive on one HTTP/1.1 connection into replies. It does no I/O."""

from collections.abc import Callable
from typing import TypeAlias

import httptools

from loadstone.trial.fault import Status

# Takes the status, the headers under lower-case names, the body, and whether the connection may be used again.
OnWholeReply: TypeAlias = Callable[[int, dict[bytes, bytes], bytes, bool], None]
# After it, the connection is of no more use.
OnBrokenReply: TypeAlias = Callable[[Status, str], None]

_EVENT_STREAM = b"text/event-stream"
LENGTH_HEADERS = {b"content-length", b"transfer-encoding"}


class HeadCache:
    """Remembers how one node's last head parsed. Most servers repeat a head byte for byte for a second."""

    def __init__(self) -> None:
        # The head's bytes, the size of its whole reply, its status and its headers.
        self.last: tuple[bytes, int, int, dict[bytes, bytes]] = b"", -1, 0, {}


class ReplyReader:
    """Calls back once for each request. Set `expecting` as a request is sent, then `feed` it whatever arrives."""

    def __init__(self, most_bytes: int, heads: HeadCache, on_reply: OnWholeReply, on_broken: OnBrokenReply) -> None:
        self.expecting = False
        # The bytes that have come of the expected reply.
        self.received = 0
        self._most_bytes = most_bytes
        self._heads = heads
        self._on_reply = on_reply
        self._on_broken = on_broken
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._complete = False
        self._keep_alive = False
        # The parser calls this, `on_header` and `on_message_complete`.
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        if not self.expecting:
            # Such as the 408 with which some servers close an idle connection.
            self._refuse(f"it sent {data[:40]!r} before being asked", Status.CONNECTION)
            return
        head, size, status, headers = self._heads.last
        if len(data) == size and not self.received and data.startswith(head):
            self.expecting = False
            self._on_reply(status, headers, data[len(head) :], True)
            return
        self.received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._refuse(f"the reply is not one HTTP response ({error}); it holds {data[:40]!r}")
            return
        if self.received > self._most_bytes:
            self._refuse(f"the reply is over the {self._most_bytes:,} bytes of nodes.max_message")
        elif not self._takes_stream() and self._complete:
            came_at_once = len(data) == self.received
            status, headers, body = self._take_reply()
            head_size = data.find(b"\r\n\r\n") + 4
            if (
                came_at_once
                and head_size + len(body) == len(data)
                and self._keep_alive
                and b"content-length" in headers
            ):
                self._heads.last = data[:head_size], len(data), status, headers
            self._on_reply(status, headers, body, self._keep_alive)

    def feed_end(self, *, clean: bool) -> None:
        """Ends a reply that had begun when the connection closed, cleanly or with an error."""
        if clean and self._chunks and LENGTH_HEADERS.isdisjoint(self._headers):
            # With no stated length, the close is what ends the reply.
            self._on_reply(*self._take_reply(), False)
        else:
            self._refuse(f"the reply was cut short after {self.received:,} bytes")

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        # A repeated header means the same as one with its values joined.
        self._headers[name] = self._headers[name] + b", " + value if name in self._headers else value

    def on_message_complete(self) -> None:
        if self._complete:
            raise ValueError("two replies to one request")
        if self._parser.get_status_code() < 200:
            # An interim reply, such as 100 Continue. The real one follows.
            self._headers = {}
        else:
            self._complete, self._keep_alive = True, self._parser.should_keep_alive()

    def _takes_stream(self) -> bool:
        """Deals with what has come so far if the reply is a stream, and says whether it is."""
        if not self._headers.get(b"content-type", b"").startswith(_EVENT_STREAM):
            return False
        self._refuse(
            "the reply is an event stream, which only openai-chat and openai-completions read, with nodes.stream"
        )
        return True

    def _take_reply(self) -> tuple[int, dict[bytes, bytes], bytes]:
        """Gives the parsed status, headers and body, and gets ready for the next request."""
        headers, body = self._headers, b"".join(self._chunks)
        self._chunks.clear()
        self._headers, self._complete = {}, False
        self.expecting, self.received = False, 0
        return self._parser.get_status_code(), headers, body

    def _refuse(self, message: str, status: Status = Status.BAD_REPLY) -> None:
        self.expecting = False
        self._on_broken(status, message)
