"""Holds one request until it has its reply, and turns that reply into bytes."""

from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

import orjson

from loadstone.node.buffers import Uploads
from loadstone.node.request_parser import ReplyHeaders, RequestHeaders
from loadstone.sdk.protocol import JSON_HEADERS

if TYPE_CHECKING:
    from loadstone.node.connection import Connection


class Exchange:
    """Pairs a request with its reply. Whoever handles it calls `respond`, `refuse` or `end_stream`, once."""

    __slots__ = (
        "body",
        "connection",
        "headers",
        "keep_alive",
        "method",
        "reply",
        "streaming",
        "ticket",
        "unsent",
        "uploads",
        "url",
    )

    def __init__(
        self,
        connection: "Connection",
        method: bytes,
        url: bytes,
        headers: RequestHeaders,
        body: bytes | memoryview,
        keep_alive: bool,
    ) -> None:
        self.connection = connection
        self.method = method
        self.url = url
        self.headers = headers
        self.body = body
        self.keep_alive = keep_alive
        # The reply, if it has to wait for its turn.
        self.reply: bytes | None = None
        self.ticket = -1
        # Whether a stream's head has been made, and what of the stream has had to wait.
        self.streaming = False
        self.unsent: bytearray | None = None
        # The share that counts the body, unless it is too small to count.
        self.uploads: Uploads | None = None

    def drop_body(self) -> None:
        size, self.body = len(self.body), b""
        if uploads := self.uploads:
            self.uploads = None
            uploads.whole_bodies -= 1
            uploads.release(size)

    def respond(self, status: int, headers: ReplyHeaders, body: bytes, lines: bytes = b"") -> None:
        """Send the reply. `lines` are further headers, already rendered."""
        connection = self.connection
        if connection.draining:
            self._close_if_last()
        head = render_head(status, headers, len(body), self.keep_alive)
        connection.send(self, b"".join((head, lines, b"\r\n", b"" if self.method == b"HEAD" else body)))

    def begin_stream(self, headers: ReplyHeaders, lines: bytes, piece: bytes) -> None:
        """Send the head of a reply whose length is not known, and its first piece."""
        self.streaming = True
        # An HTTP/1.0 client knows no chunks, and keeps no connection. For it, the close ends the body.
        framing = (("Transfer-Encoding", "chunked"),) if self.keep_alive else ()
        head = render_head(200, (*headers, *framing), None, self.keep_alive)
        self.connection.stream(self, b"".join((head, lines, b"\r\n", self._framed(piece))))

    def stream(self, piece: bytes) -> None:
        self.connection.stream(self, self._framed(piece))

    def end_stream(self, piece: bytes) -> None:
        ending = b"0\r\n\r\n" if self.keep_alive else b""
        rest = b"".join((self.unsent or b"", self._framed(piece), ending))
        if self.connection.draining:
            self._close_if_last()
        self.connection.send(self, rest)

    def _close_if_last(self) -> None:
        if (pending := self.connection.pending) and self is pending[-1]:
            self.keep_alive = False

    def _framed(self, piece: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(piece), piece) if self.keep_alive else piece

    def refuse(self, status: int, message: str, headers: ReplyHeaders = ()) -> None:
        self.drop_body()
        self.connection.handler.count_refusal(status)
        self.respond(status, JSON_HEADERS + headers, orjson.dumps({"error": message.encode(errors="replace").decode()}))


@lru_cache(1024)
def render_head(status: int, headers: ReplyHeaders, length: int | None, keep_alive: bool) -> bytes:
    fields = [*headers, ("Content-Length", length), ("Connection", "keep-alive" if keep_alive else "close")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields if value is not None)
    return f"HTTP/1.1 {int(status)} {HTTPStatus(status).phrase}\r\n{lines}".encode("latin-1")
