"""Holds one request until it has its reply, and turns that reply into bytes."""

from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

import orjson

from loadstone.node.buffers import Uploads
from loadstone.node.request_parser import ReplyHeaders, RequestHeaders

if TYPE_CHECKING:
    from loadstone.node.connection import Connection

_JSON = (("Content-Type", "application/json"),)


class Exchange:
    """Pairs a request with its reply. Whoever handles it calls `respond` or `refuse`, once."""

    __slots__ = ("body", "connection", "headers", "keep_alive", "method", "reply", "ticket", "uploads", "url")

    def __init__(
        self,
        connection: "Connection",
        method: bytes,
        url: bytes,
        headers: RequestHeaders,
        body: bytes,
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
        if connection.draining and connection.pending and self is connection.pending[-1]:
            self.keep_alive = False
        head = _render_head(status, headers, len(body), self.keep_alive)
        connection.send(self, b"".join((head, lines, b"\r\n", b"" if self.method == b"HEAD" else body)))

    def refuse(self, status: int, message: str, headers: ReplyHeaders = ()) -> None:
        self.drop_body()
        self.connection.handler.count_refusal(status)
        self.respond(status, _JSON + headers, orjson.dumps({"error": message.encode(errors="replace").decode()}))


@lru_cache(1024)
def _render_head(status: int, headers: ReplyHeaders, length: int, keep_alive: bool) -> bytes:
    fields = [*headers, ("Content-Length", length), ("Connection", "keep-alive" if keep_alive else "close")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    return f"HTTP/1.1 {int(status)} {HTTPStatus(status).phrase}\r\n{lines}".encode("latin-1")
