"""One HTTP/1.1 connection to a node: parsing, limits, and replies in the order of their requests."""

import asyncio
from collections import deque
from functools import lru_cache
from http import HTTPStatus
from time import monotonic
from typing import Any, Protocol

import httptools
import orjson

from loadstone.config.serve import Serve
from loadstone.errors import InputError
from loadstone.protocols.http_fields import TooLargeError, decompress

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 100
# Reading pauses while this many pipelined requests await their replies.
MAX_PIPELINED = 64
# After a refusal we keep reading this long, because closing on unread data would destroy the reply.
_LINGER_SECONDS = 2.0
_JSON = (("Content-Type", "application/json"),)


class Exchange:
    """A request, and the place for its reply."""

    __slots__ = ("body", "connection", "headers", "keep_alive", "method", "reply", "url")

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.method = self.url = self.body = b""
        self.headers: dict[bytes, bytes] = {}
        self.keep_alive = False
        self.reply: bytes | None = None

    def respond(self, status: int, headers: tuple[tuple[str, str], ...], body: bytes, lines: bytes = b"") -> None:
        """`lines` are further headers, already rendered."""
        connection = self.connection
        if connection.draining and self is connection.pending[-1]:
            self.keep_alive = False
        head = _render_head(status, headers, len(body), self.keep_alive)
        self.reply = b"".join((head, lines, b"\r\n", b"" if self.method == b"HEAD" else body))
        connection.write_replies()

    def refuse(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        self.connection.front.count_refusal(status)
        self.respond(status, _JSON + headers, orjson.dumps({"error": message.encode(errors="replace").decode()}))


class RefusedError(Exception):
    def __init__(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        self.refusal = status, message, headers


class Front(Protocol):
    settings: Serve
    connections: set["Connection"]

    def admit(self, exchange: Exchange) -> None:
        """Sees a request before its body is read, and may raise RefusedError."""

    def handle(self, exchange: Exchange) -> None: ...

    def count_refusal(self, status: int) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, front: Front) -> None:
        self.front = front
        self.pending: deque[Exchange] = deque()
        self.draining = False
        self._max_body = front.settings.max_body
        self._parser = httptools.HttpRequestParser(self)
        self._arriving: Exchange | None = None
        self._awaits_continue = False
        self._chunks: list[bytes] = []
        self._completed = 0
        self._head_bytes = self._header_count = self._body_bytes = self._stalled_bytes = 0
        # When the request now arriving began, or else when we last wrote.
        self._since = monotonic()
        self._deaf = self._lingering = self._paused = self._blocked = False

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        self.front.connections.add(self)
        if len(self.front.connections) > (most := self.front.settings.max_connections):
            self._give_up(HTTPStatus.SERVICE_UNAVAILABLE, f"the node already has its {most} connections.")

    def connection_lost(self, error: Exception | None) -> None:
        self.front.connections.discard(self)

    def eof_received(self) -> bool:
        """A client may close its half and still wait for the replies."""
        self._deaf = self.draining = True
        self._arriving = None
        return bool(self.pending) and self._transport.can_write_eof()

    def pause_writing(self) -> None:
        self._blocked = True
        self._throttle()

    def resume_writing(self) -> None:
        self._blocked, self._since = False, monotonic()
        self._throttle()

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return
        # The parser hoards an unfinished header in silence, so count the bytes that lead to no callback.
        self._stalled_bytes += len(data)
        completed = self._completed
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, RefusedError):
                self._give_up(*error.__context__.refusal)
            elif isinstance(error, httptools.HttpParserCallbackError):
                raise
            elif not self._deaf:
                self._give_up(HTTPStatus.BAD_REQUEST, f"this is not valid HTTP/1.1 ({error}).")
        if completed == self._completed and self._arriving and not self._arriving.method:
            # All of this read belongs to a head that has not ended.
            self._stalled_bytes = max(self._stalled_bytes, len(data))
        if self._stalled_bytes > MAX_HEAD_BYTES and not self._deaf:
            self._give_up(*_head_too_large().refusal)

    def on_message_begin(self) -> None:
        self._arriving = Exchange(self)
        self._head_bytes = self._header_count = self._body_bytes = self._stalled_bytes = 0
        self._since = monotonic()

    def on_url(self, part: bytes) -> None:
        assert self._arriving is not None
        self._arriving.url += part
        self._head_bytes += len(part)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise _head_too_large()

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._arriving is not None
        self._arriving.headers[name.lower()] = value
        self._head_bytes += len(name) + len(value)
        self._header_count += 1
        if self._head_bytes > MAX_HEAD_BYTES or self._header_count > MAX_HEADERS:
            raise _head_too_large()

    def on_headers_complete(self) -> None:
        exchange, parser = self._arriving, self._parser
        assert exchange is not None
        self._stalled_bytes = 0
        exchange.method, exchange.keep_alive = parser.get_method(), parser.should_keep_alive()
        self.front.admit(exchange)
        if parser.should_upgrade():
            raise RefusedError(HTTPStatus.BAD_REQUEST, "this node speaks HTTP/1.1 only. Send no Upgrade header.")
        if int(exchange.headers.get(b"content-length", 0)) > self._max_body:
            raise self._body_too_large()
        if b"expect" in exchange.headers:
            self._awaits_continue = exchange.headers[b"expect"].lower() == b"100-continue"
            self.write_replies()

    def on_body(self, part: bytes) -> None:
        self._chunks.append(part)
        self._body_bytes += len(part)
        self._stalled_bytes = 0
        if self._body_bytes > self._max_body:
            raise self._body_too_large()
        if len(self._chunks) > 4096 and len(self._chunks[-4096]) < 4096:
            # A body of one-byte chunks would otherwise cost forty times its size.
            self._chunks[-4096:] = [b"".join(self._chunks[-4096:])]

    def on_message_complete(self) -> None:
        exchange, self._arriving = self._arriving, None
        assert exchange is not None
        exchange.body = b"".join(self._chunks)
        self._chunks.clear()
        self._awaits_continue, self._stalled_bytes = False, 0
        self._completed += 1
        self._deaf = not exchange.keep_alive
        self.pending.append(exchange)
        if len(self.pending) >= MAX_PIPELINED:
            self._throttle()
        if encoding := exchange.headers.get(b"content-encoding"):
            try:
                exchange.body = decompress(encoding, exchange.body, self._max_body)
            except InputError as error:
                exchange.refuse(413 if isinstance(error, TooLargeError) else 400, str(error))
                return
        self.front.handle(exchange)

    def write_replies(self) -> None:
        pending, transport = self.pending, self._transport
        while pending and (reply := pending[0].reply) is not None:
            exchange = pending.popleft()
            if self._lingering or transport.is_closing():
                continue
            transport.write(reply)
            if self._arriving is None:
                self._since = monotonic()
            if not exchange.keep_alive:
                self._finish()
        if self._awaits_continue and not pending and not self._deaf and not transport.is_closing():
            self._awaits_continue = False
            transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._paused:
            self._throttle()

    def check_clock(self, now: float) -> None:
        settings, waited = self.front.settings, now - self._since
        if self._lingering:
            if waited > (settings.idle_timeout if self._transport.get_write_buffer_size() else _LINGER_SECONDS):
                self._transport.abort()
        elif self._arriving and not self._paused and not self._deaf:
            if waited > settings.request_timeout:
                self._give_up(
                    HTTPStatus.REQUEST_TIMEOUT, f"the request took over {settings.request_timeout:g} s to arrive."
                )
        elif not self.pending and waited > settings.idle_timeout:
            self._transport.abort()

    def drain(self) -> None:
        """Close once the requests that have begun are answered."""
        self.draining = True
        if not self.pending and (self._arriving is None or self._lingering):
            self._transport.close()

    def _give_up(self, status: int, message: str, headers: tuple[tuple[str, str], ...] = ()) -> None:
        exchange = self._arriving or Exchange(self)
        self._arriving, self._deaf, exchange.keep_alive = None, True, False
        self._chunks.clear()
        self.pending.append(exchange)
        exchange.refuse(status, message, headers)

    def _finish(self) -> None:
        self._deaf = self._lingering = True
        self._since = monotonic()
        if self.draining:
            self._transport.close()
        elif self._transport.can_write_eof():
            self._transport.write_eof()

    def _throttle(self) -> None:
        pause = self._blocked or len(self.pending) >= MAX_PIPELINED
        if pause != self._paused and not self._transport.is_closing():
            self._paused, self._since = pause, monotonic()
            (self._transport.pause_reading if pause else self._transport.resume_reading)()

    def _body_too_large(self) -> RefusedError:
        return RefusedError(413, f"the body is over this node's serve.max_body of {self._max_body:,} bytes.")


def _head_too_large() -> RefusedError:
    return RefusedError(431, f"a request may have at most {MAX_HEADERS} headers and {MAX_HEAD_BYTES:,} bytes of them.")


@lru_cache(1024)
def _render_head(status: int, headers: tuple[tuple[str, str], ...], length: int, keep_alive: bool) -> bytes:
    fields = [*headers, ("Content-Length", length), ("Connection", "keep-alive" if keep_alive else "close")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields)
    return f"HTTP/1.1 {int(status)} {HTTPStatus(status).phrase}\r\n{lines}".encode("latin-1")
